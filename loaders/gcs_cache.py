"""TensorFlow's blocks and cache for `gs://`.

It fetches a block of 64 MiB for the smallest read, and `tensorflow-tpu` keeps up to 160 GiB, in blocks of 512 MiB.
It reads these variables once, when it is imported. So this module must not import it.
"""

import os
import sys
from importlib import metadata

_BLOCK, _CACHE = "GCS_READ_CACHE_BLOCK_SIZE_MB", "GCS_READ_CACHE_MAX_SIZE_MB"
REMEDY = f"Import voxelbeam.loaders before TensorFlow and Keras, or run: export {_BLOCK}=0"


def switch_off() -> None:
    """Set the variables that the user has not set, unless it is too late for that, or they asked for a cache."""
    if "tensorflow" not in sys.modules and os.environ.get(_CACHE, "0") == "0":
        os.environ.setdefault(_BLOCK, "0")
        os.environ.setdefault(_CACHE, "0")


def is_off() -> bool:
    """Whether TensorFlow fetches just the bytes that it is asked for."""
    return os.environ.get(_BLOCK) == "0"


def advice() -> str | None:
    """What to tell a user whose TensorFlow started with its large cache, or None."""
    if is_off() or _CACHE in os.environ or not _is_for_tpus():
        return None
    return f"tensorflow-tpu keeps up to 160 GiB of what it reads from gs:// in memory. {REMEDY}"


def _is_for_tpus() -> bool:
    return any(True for _ in metadata.distributions(name="tensorflow-tpu"))
