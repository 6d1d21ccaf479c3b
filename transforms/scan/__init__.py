"""One scan, from its files to normalised voxels and back. Nothing here knows of a `Job`, of OUT or of other cases.

reader ─ measurement ─ plan ─ normalising ─ (a model) ─ inverse
"""
