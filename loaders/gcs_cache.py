"""TensorFlow's cache for `gs://`, which in `tensorflow-tpu` grows to 160 GiB, in blocks of 512 MiB.

TensorFlow reads these variables once, when it is imported. So this module must not import it.
"""

import os
import sys
from importlib import metadata

# Plain TensorFlow's own values. Each record is read once in an epoch, so a cache has nothing to give.
_PLAIN = {"GCS_READ_CACHE_BLOCK_SIZE_MB": "64", "GCS_READ_CACHE_MAX_SIZE_MB": "0"}


def switch_off() -> None:
    """Set the variables that the user has not set, unless it is too late for that."""
    if "tensorflow" not in sys.modules and _is_for_tpus():
        for name, value in _PLAIN.items():
            os.environ.setdefault(name, value)


def advice() -> str | None:
    """What to tell a user whose TensorFlow started with its large cache, or None."""
    if "GCS_READ_CACHE_MAX_SIZE_MB" in os.environ or not _is_for_tpus():
        return None
    settings = " ".join(f"{name}={value}" for name, value in _PLAIN.items())
    return (
        "tensorflow-tpu keeps up to 160 GiB of what it reads from gs:// in memory. "
        f"Import voxelbeam.loaders before TensorFlow and Keras, or run: export {settings}"
    )


def _is_for_tpus() -> bool:
    return any(True for _ in metadata.distributions(name="tensorflow-tpu"))
