"""From one case's prediction to its label on the source's grid, and to that label's file."""

import operator
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from voxelbeam import storage
from voxelbeam.errors import BadFile, UsageError, nearest, plural, some
from voxelbeam.manifest import CaseRow, Manifest
from voxelbeam.recipe import MAX_CLASS
from voxelbeam.storage import Path
from voxelbeam.transforms.formats import FORMATS, WRITERS, dicom
from voxelbeam.transforms.formats.nifti_header import is_refused_by_itk, label_header
from voxelbeam.transforms.formats.segments import Segments, read_segments
from voxelbeam.transforms.formats.writer import RestoredLabel, Writer, dataset_key
from voxelbeam.transforms.restore.destination import Destination
from voxelbeam.transforms.restore.label_values import LabelValues
from voxelbeam.transforms.restore.predictions import check
from voxelbeam.transforms.restore.sources import Sources
from voxelbeam.transforms.scan.inverse import undo
from voxelbeam.transforms.voxels.arrays import Array


class Labeller:
    """Makes labels of the predictions for a dataset's `rows`."""

    def __init__(self, manifest: Manifest, rows: Sequence[CaseRow], regions: Sequence[int] | None) -> None:
        self.manifest, self.rows, self.values = manifest, rows, LabelValues(manifest, rows)
        classes = len(manifest.labels) or MAX_CLASS + 1
        self.regions = None if regions is None else _checked_regions(regions, classes)

    def label(self, row: CaseRow, prediction: ArrayLike, place: str) -> tuple[Array, int]:
        """The source's values `[k, j, i]`, and the highest class that the prediction could give."""
        if not (row.box and row.grid and row.source):
            raise BadFile(place, f"The dataset does not record the grid of {row.case_id}.", "Build it again.")
        try:
            array = np.asarray(prediction)
        except (TypeError, ValueError) as error:
            raise BadFile(place, f"It is not an array: {error}", "Give a NumPy array.") from None
        if (1, *array.shape) == row.box.shape:  # A 2-D scan's classes, without the axis of its one slice.
            array = array[None]
        manifest, regions = self.manifest, self.regions
        check(array, place, row.box.shape, len(manifest.labels), regions, manifest.ignore_index)
        classes = undo(array, row.box, row.grid, row.source, regions)
        highest = max(regions or [array.shape[3] - 1]) if array.ndim == 4 else int(classes.max())
        return self.values.applied(classes, row), highest


class LabelWriter:
    """Writes them into one folder. The arguments are those of `restore`, and of `Destination`."""

    def __init__(
        self,
        labeller: Labeller,
        to: Path,
        format: str | None,
        overwrite: bool,
        segments: Path | None,
        keeps_others: bool = False,
    ) -> None:
        self._labeller, self._writer = labeller, _writer_called(format)
        manifest, folder = labeller.manifest, storage.resolve(os.fspath(to))
        self._segments = _read_segments(segments, self._writer, manifest)
        self._dataset = dataset_key(manifest.fingerprint)
        sources = Sources(labeller.rows, labeller.values, storage.is_remote(folder))
        self._destination = Destination(folder, self._dataset, sources, overwrite, keeps_others)
        self._channels = tuple(channel.name for channel in manifest.channels)
        align = str(manifest.recipe.resolved.get("align") or "").lower()
        self._leading_channel = next((n for n, name in enumerate(self._channels) if name.lower() == align), 0)
        self._kept: dict[str, Any] = {}
        self._sheared: list[str] = []

    @property
    def refers_to_images(self) -> bool:
        """Whether it reads the cases' DICOM files again."""
        return self._writer in dicom.FORMAT.writers

    def segment_warnings(self) -> list[str]:
        return self._segments.warnings(self._writer.segment_keys if self._writer else ())

    def file_warnings(self) -> list[str]:
        """Of what has been written so far."""
        message = (
            "Some results have a shear, as a tilted CT has, and ITK and the tools built on it refuse such a NIfTI "
            f"file: {plural(len(self._sheared), 'case')}, {some(self._sheared)}. They read --format nrrd."
        )
        return [message] if self._sheared else []

    def write(self, row: CaseRow, prediction: ArrayLike, place: str) -> str:
        """Returns the path. Raises `BadFile`, for `place`, if the prediction is bad or may not be written."""
        voxels, highest = self._labeller.label(row, prediction, place)
        assert row.source
        format = FORMATS.get(row.source.format)
        writer = self._writer or (format and WRITERS[format.restored_as])
        if not writer:
            cause = f"Its source has the format {row.source.format}, which this voxelbeam does not know."
            raise BadFile(place, cause, "Upgrade voxelbeam, or choose a --format.")
        is_own_format = bool(format and format.restored_as == writer.name)
        known = self._labeller.values
        values = known.of(row)
        label = RestoredLabel(
            row.case_id,
            voxels,
            row.source.grid,
            names=known.names(row),
            has_structures=known.has_structures,
            has_source_format=is_own_format,
            header=row.source.header if is_own_format else {},
            has_source_label=row.source.masks is not None,
            masks=known.masks(row, highest) if is_own_format else 0,
            files=row.files,
            first_slice=tuple(row.source.header.get("first_slice", ())),
            channels=self._channels,
            leading_channel=self._leading_channel,
            dataset=self._dataset,
            kept=self._kept,
            background=values[0] if values else 0,
            ignored=known.ignore_label,
            segments=self._segments.by_value(values),
        )
        path, replacing = self._destination.path_for(row, writer.suffix_for(label), place)
        self._destination.write(path, writer.encode(label), replacing)
        if writer.name == "nifti" and is_refused_by_itk(label_header(label.grid, label.header, voxels.dtype)):
            self._sheared.append(row.case_id)
        return path


def _writer_called(format: str | None) -> Writer | None:
    if format is None:
        return None
    if (name := str(format).lower()) not in WRITERS:
        raise UsageError(f"--format {format}: choose one of {', '.join(WRITERS)}.{nearest(name, WRITERS)}")
    return WRITERS[name]


def _read_segments(path: Path | None, writer: Writer | None, manifest: Manifest) -> Segments:
    if path is None:
        return Segments()
    if not (writer and writer.segment_keys):
        formats = " or ".join(name for name, one in WRITERS.items() if one.segment_keys)
        raise UsageError(f"--segments needs --format {formats}: no other format holds what it says.")
    return read_segments(os.fspath(path), manifest.labels)


def _checked_regions(regions: Sequence[int], classes: int) -> tuple[int, ...]:
    try:
        indices = tuple(map(operator.index, regions))
    except TypeError:
        indices = ()
    if not indices or not all(0 <= index < classes for index in indices):
        raise UsageError(
            f"--regions {regions!r}: give the class that each channel paints, from 0 to {classes - 1}. "
            "These are the dataset's class indices, and not the source's values."
        )
    return indices
