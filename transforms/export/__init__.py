"""A dataset's stored cases as nnU-Net's raw folder."""
