"""Reading, measuring and writing cases. Private: only `beam` knows of Beam."""
