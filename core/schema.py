"""The names of a record's features, for the writer and every reader. `docs/format.md` describes each."""

# A volume or a slice.
CASE_ID = "case_id"
SHAPE = "shape"
ORIGIN = "origin"
IMAGE = "image"
BACKGROUND = "background"
LABEL = "label"
FOREGROUND_INDEX = "foreground_index"
FOREGROUND_CLASS = "foreground_class"
UNKNOWN_CLASSES = "unknown_classes"
MISSING_CHANNELS = "missing_channels"

# A tiled volume, and what its head has beside the small features above.
TILES = "tiles"
SCANNED = "scanned"
TILE_ORIGIN = "tile_origin"
TILE_SHAPE = "tile_shape"
TILE_COUNTS = "tile_counts"
TYPES = "types"
FRAME_BYTES = "frame_bytes"
CONVERSIONS = "conversions"

# A picture.
FILENAME = "filename"
ENCODED = "bytes"
HEIGHT = "y"
WIDTH = "x"
DUPLICATES = "duplicates"


def target(name: str) -> str:
    """The feature that holds a target: one float for a number, one int64 for a word, or a float for each word."""
    return f"target/{name}"
