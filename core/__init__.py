"""Medical volumes and image collections to normalised TFRecords, and back as batches.

`open`, and the names in `__all__` here, in `voxelbeam.pipelines` and in `voxelbeam.loaders`, are the public API.
Every other module and name is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from voxelbeam.errors import DataError, UsageError, VoxelbeamError

if TYPE_CHECKING:
    from voxelbeam.dataset.dataset import open as open
    from voxelbeam.dataset.prediction import predict
    from voxelbeam.manifest import Manifest
    from voxelbeam.pipelines.preprocessor import Preprocessor
    from voxelbeam.recipe import Recipe
    from voxelbeam.transforms.restore.restorer import restore

# Without `open`, or `from voxelbeam import *` would hide Python's own.
__all__ = [
    "DataError",
    "Manifest",
    "Preprocessor",
    "Recipe",
    "UsageError",
    "VoxelbeamError",
    "predict",
    "restore",
]

# Imported on first use, so that `voxelbeam --help` starts at once.
_HOMES = {
    "Manifest": "manifest",
    "Preprocessor": "pipelines.preprocessor",
    "Recipe": "recipe",
    "open": "dataset.dataset",
    "predict": "dataset.prediction",
    "restore": "transforms.restore.restorer",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'voxelbeam' has no attribute {name!r}")
    return getattr(import_module(f"voxelbeam.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*__all__, *_HOMES, *(name for name in globals() if name.startswith("__"))})
