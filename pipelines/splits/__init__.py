"""Which split each case is in."""
