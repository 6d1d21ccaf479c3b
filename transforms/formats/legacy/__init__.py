"""The TFRecords of older scripts."""
