"""Volumes, as a `Kind`.

`reader` makes a `Volume` of a case's files. The first pass measures it (`measurement`), the plan asks what a
box and a scaling make of it (`outcome`), and the second pass writes it (`encoding`).
"""

from voxelbeam.manifest import Kind
from voxelbeam.recipe import Recipe
from voxelbeam.transforms.kinds.volumes.encoding import encode
from voxelbeam.transforms.kinds.volumes.measurement import summarise
from voxelbeam.transforms.kinds.volumes.outcome import storage_of
from voxelbeam.transforms.kinds.volumes.reader import probe

__all__ = ["encode", "probe", "storage_of", "summarise"]

DEFAULT_VALIDATION = 1 / 11
STORES_ARRAYS = True


def stored_kind(recipe: Recipe) -> Kind:
    return "slices" if recipe.records == "slices" else "volumes"
