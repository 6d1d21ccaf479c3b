"""Sums and counts that merge exactly, in any order."""
