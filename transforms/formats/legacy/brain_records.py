"""The older brain records: one case a file, as float lists `x` and `y`, flattened from (i, j, k, c)."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from math import prod

import numpy as np

from voxelbeam.errors import BadFile, plural
from voxelbeam.geometry import Grid, shape_text
from voxelbeam.recipe import Recipe
from voxelbeam.records import encode_record
from voxelbeam.storage import Buffer
from voxelbeam.transforms.case import Source
from voxelbeam.transforms.formats.legacy.examples import read_examples
from voxelbeam.transforms.formats.legacy.prepro import PREPRO, Prepro
from voxelbeam.transforms.formats.scan import Format, Scan
from voxelbeam.transforms.voxels.arrays import Array


class BrainRecordScan(Scan):
    """The record is read at once, as it has no header. Its shape is in the source's companion."""

    def __init__(self, source: Source, files: ExitStack, recipe: Recipe) -> None:
        super().__init__(source, files, recipe)
        self._example, *others = islice(read_examples(source.file), 2)
        if others:
            raise BadFile(self.path, "It holds more than one record.", "Give each case a file of its own.")
        if not source.others:
            cause = f"There is no {PREPRO}, which holds its shape, in its folder or the one above."
            raise BadFile(self.path, cause, "Put the one that was written with it there.")
        prepro = Prepro.read(source.others[0])
        self.grid, self.channels = Grid(prepro.shape), len(prepro.mean)

    def read_channels(self, take: Sequence[int]) -> list[Array]:
        return self._volumes("x", self.channels, take)

    def read_label(self) -> Array:
        return self._volumes("y", 1, [0])[0]

    def _volumes(self, feature: str, count: int, take: Sequence[int]) -> list[Array]:
        values, shape = self._example.floats(feature), (*self.grid.shape[::-1], count)
        if values.size != prod(shape):
            cause = (
                f"Its {feature} has {plural(values.size, 'value')}, and {PREPRO} says {shape_text(shape)}."
            )
            raise BadFile(self.path, cause, f"Keep records with the {PREPRO} that was written with them.")
        return [np.array(values.reshape(shape).T[index], order="C") for index in take]


def encode_brain(image: Array, label: Array) -> Iterator[Buffer]:
    """The record of an image `[D, H, W, C]` and its label `[D, H, W]`."""
    x, y = image.transpose(2, 1, 0, 3), label.T
    return encode_record({"x": np.ascontiguousarray(x, np.float32), "y": np.ascontiguousarray(y, np.float32)})


FORMAT = Format("brain_record", BrainRecordScan)
