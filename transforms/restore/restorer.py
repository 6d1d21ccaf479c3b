"""`restore`: predictions, back on the grids of their source files."""

import operator
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from voxelbeam import storage
from voxelbeam.errors import BadFile, DataError, Fault, StorageError, UsageError, nearest, plural, some
from voxelbeam.manifest import CaseRow, Manifest, dataset_folder, read_cases
from voxelbeam.recipe import MAX_CLASS
from voxelbeam.transforms.formats import FORMATS, WRITERS
from voxelbeam.transforms.formats.nifti_header import label_header
from voxelbeam.transforms.formats.segments import Segments, read_segments
from voxelbeam.transforms.formats.writer import RestoredLabel, Writer, dataset_key
from voxelbeam.transforms.restore.destination import Destination
from voxelbeam.transforms.restore.label_values import LabelValues
from voxelbeam.transforms.restore.predictions import (
    case_of_file,
    check,
    composed,
    file_stem,
    find_files,
    load,
)
from voxelbeam.transforms.restore.sources import Sources
from voxelbeam.transforms.scan.inverse import undo
from voxelbeam.transforms.voxels.arrays import Array

Path = str | os.PathLike[str]
Predictions = Path | Mapping[str, ArrayLike] | Iterable[Path | tuple[str, ArrayLike]]
_MOST_HINTS = 20
_ITK_RIGHT_ANGLES = 1e-4
_MOST_STORAGE_FAILURES = 5  # In a row. Then it is the disk, and a model need not predict any further.


def restore(
    out: Path,
    predictions: Predictions,
    *,
    to: Path,
    regions: Sequence[int] | None = None,
    format: str | None = None,
    overwrite: bool = False,
    segments: Path | None = None,
) -> list[str]:
    """Write each prediction as a label file that lies on its source's grid and has its source's values.

    Args:
        out: The dataset that the predictions were made from.
        predictions: A `<case>.npy`, a folder of them, a list of such paths, a mapping from case id to array,
            or the pairs that `loaders.predict` yields. An array holds classes `[D, H, W]` or probabilities
            `[D, H, W, K]`.
        to: The folder to write, local or `gs://`.
        regions: Channel n paints the class `regions[n]` where it passes 0.5, in order.
        format: `nifti`, `nrrd`, `mha`, `png`, `tiff`, `hdf5`, `dicom-seg` or `rtstruct`. By default, that of
            each case's own label, and NIfTI for DICOM.
        overwrite: Also replace files that `restore` did not write. A source of the dataset never is.
        segments: A JSON file in dcmqi's form, with the classes' codes, colours and algorithm. It is for
            `dicom-seg` and `rtstruct`.

    Returns:
        The paths that were written.

    Raises:
        DataError: At the end, with every prediction that could not be restored. None stops the others.
    """
    noted: list[str] = []
    try:
        return list(restore_each(out, predictions, to, regions, format, overwrite, noted.append, segments))
    finally:
        for warning in noted:
            warnings.warn(warning, stacklevel=2)


def restore_each(
    out: Path,
    predictions: Predictions,
    to: Path,
    regions: Sequence[int] | None,
    format: str | None = None,
    overwrite: bool = False,
    warn: Callable[[str], None] = warnings.warn,
    segments: Path | None = None,
) -> Iterator[str]:
    """Each file's path, as soon as it is written. The other arguments are those of `restore`."""
    writer = _writer_called(format)
    if segments is not None and not (writer and writer.segment_keys):
        formats = " or ".join(name for name, one in WRITERS.items() if one.segment_keys)
        raise UsageError(f"--segments needs --format {formats}: no other format holds what it says.")
    restorer = _Restorer(out, to, regions, writer, overwrite, segments)
    for warning in restorer.segments.warnings(writer.segment_keys if writer else ()):
        warn(warning)
    for item in _items(predictions):
        if isinstance(item, str | os.PathLike):
            yield from restorer.from_path(os.fspath(item))
        else:
            yield from restorer.from_pair(item)
        del item  # Or it would stay in memory while a model makes the next.
    if restorer.sheared:
        warn(
            "Some results have a shear, as a tilted CT has, and ITK and the tools built on it refuse such a NIfTI "
            f"file: {plural(len(restorer.sheared), 'case')}, {some(restorer.sheared)}. They read --format nrrd."
        )
    if restorer.faults:
        raise DataError(restorer.summary())
    if not restorer.restored:
        raise UsageError("There are no predictions. If they come from a generator, it may be used up.")


def _writer_called(format: str | None) -> Writer | None:
    if format is None:
        return None
    if (name := str(format).lower()) not in WRITERS:
        raise UsageError(f"--format {format}: choose one of {', '.join(WRITERS)}.{nearest(name, WRITERS)}")
    return WRITERS[name]


def _items(predictions: Predictions) -> Iterable[object]:
    if isinstance(predictions, str | os.PathLike):
        return [predictions]
    if isinstance(predictions, Mapping):
        return predictions.items()
    return predictions if isinstance(predictions, Iterable) else [predictions]


class _Restorer:
    def __init__(
        self,
        out: Path,
        to: Path,
        regions: Sequence[int] | None,
        writer: Writer | None,
        overwrite: bool,
        segments: Path | None,
    ) -> None:
        self._manifest = manifest = Manifest.load(out)
        if manifest.kind == "images":
            raise UsageError(f"{out} holds pictures, and restore needs a dataset of volumes or slices.")
        self._to, self._writer, self._dataset = to, writer, dataset_key(manifest.fingerprint)
        folder, classes = storage.resolve(os.fspath(to)), len(manifest.labels) or MAX_CLASS + 1
        self._regions = None if regions is None else _checked_regions(regions, classes)
        self.segments = (
            Segments() if segments is None else read_segments(os.fspath(segments), manifest.labels)
        )
        rows = list(read_cases(dataset_folder(out), manifest))
        self._rows = {composed(row.case_id): row for row in rows}
        self._stems = {file_stem(case_id): case_id for case_id in self._rows}
        self._values = LabelValues(manifest, rows)
        sources = Sources(rows, self._values, storage.is_remote(folder))
        self._destination = Destination(folder, self._dataset, sources, overwrite)
        self._channels = tuple(channel.name for channel in manifest.channels)
        align = str(manifest.recipe.resolved.get("align") or "").lower()
        self._leading_channel = next((n for n, name in enumerate(self._channels) if name.lower() == align), 0)
        self._kept: dict[str, Any] = {}
        self._storage_failures = 0
        self.sheared: list[str] = []
        """The cases that are written as NIfTI files that ITK refuses."""
        self.restored: dict[str, str] = {}
        """Each case that is written, and where its prediction came from."""
        self.faults: list[Fault] = []

    def from_path(self, path: str) -> Iterator[str]:
        files = []
        with self._noting_failure(path):
            files = find_files(path)
        for file in files:
            written = []
            with self._noting_failure(file.path):
                row = self._row(case_of_file(file.path, self._stems), file.path)
                written.append(self._write(row, load(file), file.path))
            yield from written

    def from_pair(self, pair: object) -> list[str]:
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], str)):
            raise UsageError(
                f"A prediction is a path or a (case_id, array) pair, and this is a {type(pair).__name__}. "
                "For one case, give {case_id: array}."
            )
        case_id, array = pair
        with self._noting_failure(case_id):
            return [self._write(self._row(composed(case_id), case_id), _as_array(array, case_id), case_id)]
        return []

    def summary(self) -> str:
        heading = f"{plural(len(self.faults), 'prediction')} cannot be restored:"
        outcome = f"{plural(len(self.restored), 'file')} written to {self._to}."
        return "\n".join([heading, *map(str, self.faults), outcome])

    @contextmanager
    def _noting_failure(self, place: str) -> Iterator[None]:
        """Whatever goes wrong with one prediction is its fault alone: the others may have taken hours."""
        try:
            yield
        except BadFile as error:
            self.faults.append(error.fault)
        except StorageError as error:
            self.faults.append(Fault(place, str(error), "Mend that, and restore this case again."))
            self._storage_failures += 1
            if self._storage_failures == _MOST_STORAGE_FAILURES:
                raise StorageError(
                    f"{self.summary()} The rest were not tried, as the storage fails."
                ) from error
        except MemoryError:
            self.faults.append(
                Fault(place, "It does not fit in memory.", "Give classes, or use more memory.")
            )
        except UsageError:
            raise
        except Exception as error:
            cause = f"It failed with {type(error).__name__}: {error}"
            self.faults.append(
                Fault(place, cause, "Check the dataset with verify, or choose another --format.")
            )

    def _row(self, case_id: str, place: str) -> CaseRow:
        if case_id not in self._rows:
            # Each search takes in all cases, and with the wrong dataset every prediction would need one.
            hint = nearest(case_id, self._rows) if len(self.faults) < _MOST_HINTS else ""
            remedy = "Name it after its case_id, or give the dataset that it was made from."
            raise BadFile(place, f"The dataset has no case {case_id}.{hint}", remedy)
        return self._rows[case_id]

    def _write(self, row: CaseRow, prediction: Array, place: str) -> str:
        if not (row.box and row.grid and row.source):
            raise BadFile(place, f"The dataset does not record the grid of {row.case_id}.", "Build it again.")
        if row.case_id in self.restored:
            cause = f"Its case has a prediction already, from {self.restored[row.case_id]}."
            raise BadFile(place, cause, "Give one for each case. To combine several, average them first.")
        manifest, regions = self._manifest, self._regions
        if (
            1,
            *prediction.shape,
        ) == row.box.shape:  # A 2-D scan's classes, without the axis of its one slice.
            prediction = prediction[None]
        check(prediction, place, row.box.shape, len(manifest.labels), regions, manifest.ignore_index)
        format = FORMATS.get(row.source.format)
        writer = self._writer or (format and WRITERS[format.restored_as])
        if not writer:
            cause = f"Its source has the format {row.source.format}, which this voxelbeam does not know."
            raise BadFile(place, cause, "Upgrade voxelbeam, or choose a --format.")

        classes = undo(prediction, row.box, row.grid, row.source, regions)
        highest = max(regions or [prediction.shape[3] - 1]) if prediction.ndim == 4 else int(classes.max())
        is_own_format = bool(format and format.restored_as == writer.name)
        values = self._values.of(row)
        label = RestoredLabel(
            row.case_id,
            self._values.applied(classes, row),
            row.source.grid,
            names=self._values.names(row),
            has_structures=self._values.has_structures,
            has_source_format=is_own_format,
            header=row.source.header if is_own_format else {},
            has_source_label=row.source.masks is not None,
            masks=self._values.masks(row, highest) if is_own_format else 0,
            files=row.files,
            first_slice=tuple(row.source.header.get("first_slice", ())),
            channels=self._channels,
            leading_channel=self._leading_channel,
            dataset=self._dataset,
            kept=self._kept,
            background=values[0] if values else 0,
            ignored=self._values.ignore_label,
            segments=self.segments.by_value(values),
        )
        del classes
        path, replacing = self._destination.path_for(row, writer.suffix_for(label), place)
        self._destination.write(path, writer.encode(label), replacing)
        self.restored[row.case_id], self._storage_failures = place, 0
        if writer.name == "nifti" and _is_sheared_nifti(label):
            self.sheared.append(row.case_id)
        return path


def _is_sheared_nifti(label: RestoredLabel) -> bool:
    """Whether its only affine has a shear. Where there is a qform too, ITK takes that."""
    header = label_header(label.grid, label.header, label.voxels.dtype)
    if header["qform_code"] or not header["sform_code"]:
        return False
    steps = header.get_sform()[:3, :3]
    directions = steps / np.linalg.norm(steps, axis=0)
    return bool(np.abs(directions @ directions.T - np.eye(3)).max() > _ITK_RIGHT_ANGLES)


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


def _as_array(array: ArrayLike, case_id: str) -> Array:
    try:
        return np.asarray(array)
    except (TypeError, ValueError) as error:
        raise BadFile(case_id, f"It is not an array: {error}", "Give a NumPy array.") from None
