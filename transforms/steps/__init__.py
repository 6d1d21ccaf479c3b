"""One file for each step of the graph: its plain functions, and the PTransform that maps them."""
