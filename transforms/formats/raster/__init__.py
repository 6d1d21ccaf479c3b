"""PNG, TIFF, BMP and JPEG files as scans and masks."""
