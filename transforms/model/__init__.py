"""The small values that Beam moves: references to files, summaries and tasks."""
