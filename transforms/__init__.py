"""Reading, measuring and writing cases. Nothing here is public, and only `steps.wiring` knows of Beam."""
