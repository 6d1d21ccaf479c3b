"""The older knee records: one case a file, as a record for each slice or as one volume, with one-hot labels."""

from collections.abc import Sequence
from contextlib import ExitStack
from math import prod

import numpy as np

from voxelbeam.errors import BadFile, plural
from voxelbeam.geometry import Grid, Shape, shape_text
from voxelbeam.recipe import MAX_CLASS, Recipe
from voxelbeam.transforms.case import Source
from voxelbeam.transforms.formats.legacy.examples import ONE_KIND, Example, read_examples
from voxelbeam.transforms.formats.scan import Format, Scan, check_case_size
from voxelbeam.transforms.voxels.arrays import Array
from voxelbeam.transforms.voxels.labels import marked_voxels

_FROM_SCANS = "Write the record again, or build from the .im and .seg files."


class KneeRecordScan(Scan):
    """Records have no header, so the file is read at once. Each label shrinks to indices as it passes."""

    channels = 1

    def __init__(self, source: Source, files: ExitStack, recipe: Recipe) -> None:
        super().__init__(source, files, recipe)
        self._images: list[Array] = []
        self._labels: list[Array] = []
        self._label_fault: BadFile | None = None
        for example in read_examples(source.file):
            self._add(example)

    def read_channels(self, take: Sequence[int]) -> list[Array]:
        images, self._images = self._images, []  # They hold on to their records.
        return [np.concatenate(images)] * len(take)

    def read_label(self) -> Array:
        if self._label_fault:  # Only now, as `--truth none` needs no label.
            raise self._label_fault
        if self.overlap_voxels:
            self.warnings["overlap"] = f"{self.overlap_voxels} voxels"
        return np.concatenate(self._labels)

    def _add(self, example: Example) -> None:
        shape, raw = _shape(example), example.data("image_raw")
        if len(raw) != 4 * prod(shape):
            cause = f"Its image_raw has {plural(len(raw), 'byte')}, not {shape_text(shape)} float32 values."
            raise BadFile(self.path, cause, _FROM_SCANS)
        if self._images and "depth" in example.features:
            raise BadFile(self.path, "It holds more than one volume.", "Give each case a file of its own.")
        if self._images and (1, *shape[1:]) != self._images[0].shape:
            cause = (
                f"Its records differ in shape: {shape_text(self._images[0].shape)} and {shape_text(shape)}."
            )
            raise BadFile(self.path, cause, ONE_KIND)
        self._images.append(np.frombuffer(raw, "<f4").reshape(shape))
        self.grid = Grid((len(self._images) * shape[0], shape[1], shape[2]))
        check_case_size(self.path, self.grid.shape, self.channels)
        try:
            self._labels += [self._indices(plane)[None] for plane in self._one_hot(example, shape)]
        except BadFile as error:
            self._label_fault = self._label_fault or error

    def _one_hot(self, example: Example, shape: Shape) -> Array:
        raw, classes = example.data("label_raw"), example.number("num_channels")
        if not 2 <= classes <= MAX_CLASS or self.masks not in (0, classes - 1):
            cause = (
                f"Its num_channels is {classes}. It counts the background and the masks, alike in each slice."
            )
            raise BadFile(self.path, cause, _FROM_SCANS)
        itemsize, rest = divmod(len(raw), prod(shape) * classes)
        if rest or itemsize not in (1, 2):
            sides = shape_text((*shape, classes))
            cause = f"Its label_raw has {plural(len(raw), 'byte')}, not {sides} int16 or int8 values."
            raise BadFile(self.path, cause, _FROM_SCANS)
        self.masks = classes - 1
        return np.frombuffer(raw, f"<i{itemsize}").reshape(*shape, classes)

    def _indices(self, one_hot: Array) -> Array:
        marked = marked_voxels(one_hot[..., 1:], self.path)
        label = np.zeros(one_hot.shape[:2], np.min_scalar_type(self.masks))
        label.flat[marked.voxels] = marked.classes
        if not np.array_equal(one_hot[..., 0], label == 0):
            cause = "Its label's first channel is not the background: 1 just where no other channel is."
            raise BadFile(self.path, cause, _FROM_SCANS)
        self.overlap_voxels += marked.overlaps
        return label


def _shape(example: Example) -> Shape:
    """A volume's sides are misnamed: its height counts the slices."""
    height, width = example.number("height"), example.number("width")
    return (height, width, example.number("depth")) if "depth" in example.features else (1, height, width)


FORMAT = Format("knee_record", KneeRecordScan, restored_as="hdf5")
