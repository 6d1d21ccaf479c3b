"""Predictions, back on the grids of their source files."""
