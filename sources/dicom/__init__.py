"""From the series of a DICOM tree, or the rows that a user has kept of its index, to cases."""
