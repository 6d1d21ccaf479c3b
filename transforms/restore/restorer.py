"""`restore`: predictions, back on the grids of their source files."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from numpy.typing import ArrayLike

from voxelbeam.errors import BadFile, DataError, Fault, StorageError, UsageError, nearest, plural, some
from voxelbeam.manifest import CaseRow, Manifest, dataset_folder, read_cases
from voxelbeam.storage import Path
from voxelbeam.transforms.export.nnunet import case_names
from voxelbeam.transforms.restore.label_files import load_label
from voxelbeam.transforms.restore.predictions import (
    case_of_file,
    chosen_among,
    composed,
    file_stem,
    find_files,
    is_npy,
    load,
)
from voxelbeam.transforms.restore.writing import Labeller, LabelWriter

Predictions = Path | Mapping[str, ArrayLike] | Iterable[Path | tuple[str, ArrayLike]]
_MOST_HINTS = 20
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
            `[D, H, W, K]`. A path may also name label files on the stored grid, as nnU-Net writes for an export.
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
    format: str | None,
    overwrite: bool,
    warn: Callable[[str], None],
    segments: Path | None,
) -> Iterator[str]:
    """Each file's path, as soon as it is written. The other arguments are those of `restore`."""
    manifest = Manifest.load(out)
    if manifest.kind == "images":
        raise UsageError(f"{out} holds pictures, and restore needs a dataset of volumes or slices.")
    labeller = Labeller(manifest, list(read_cases(dataset_folder(out), manifest)), regions)
    writer = LabelWriter(labeller, to, format, overwrite, segments)
    restorer = _Restorer(labeller, writer, to)
    for warning in writer.segment_warnings():
        warn(warning)
    for item in _items(predictions):
        if isinstance(item, str | os.PathLike):
            yield from restorer.from_path(os.fspath(item))
        else:
            yield from restorer.from_pair(item)
        del item  # Or it would stay in memory while a model makes the next.
    for warning in restorer.warnings():
        warn(warning)
    if restorer.faults:
        raise DataError(restorer.summary())
    if not restorer.restored:
        raise UsageError("There are no predictions. If they come from a generator, it may be used up.")


def _items(predictions: Predictions) -> Iterable[object]:
    if isinstance(predictions, str | os.PathLike):
        return [predictions]
    if isinstance(predictions, Mapping):
        return predictions.items()
    return predictions if isinstance(predictions, Iterable) else [predictions]


class _Restorer:
    """Finds each prediction's case, and keeps its failure from stopping the others."""

    def __init__(self, labeller: Labeller, writer: LabelWriter, to: Path) -> None:
        self._manifest, self._writer, self._to = labeller.manifest, writer, to
        self._rows = {composed(row.case_id): row for row in labeller.rows}
        exported = case_names(row.case_id for row in labeller.rows)
        self._stems = {name: composed(case_id) for case_id, name in exported.items()}
        self._stems |= {file_stem(case_id): case_id for case_id in self._rows}
        self._storage_failures = 0
        self._passed_over: list[str] = []
        self.restored: dict[str, str] = {}
        """Each case that is written, and where its prediction came from."""
        self.faults: list[Fault] = []

    def from_path(self, path: str) -> Iterator[str]:
        files = []
        with self._noting_failure(path):
            files = find_files(path)
        chosen = chosen_among(files, path) if files else []
        self._passed_over += sorted({file.path for file in files} - {file.path for file in chosen})
        for file in chosen:
            written = []
            with self._noting_failure(file.path):
                row = self._row(case_of_file(file.path, self._stems), file.path)
                prediction = load(file) if is_npy(file.path) else load_label(file, row, self._manifest)
                written.append(self._write(row, prediction, file.path))
                del prediction
            yield from written

    def from_pair(self, pair: object) -> list[str]:
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], str)):
            raise UsageError(
                f"A prediction is a path or a (case_id, array) pair, and this is a {type(pair).__name__}. "
                "For one case, give {case_id: array}."
            )
        case_id, array = pair
        with self._noting_failure(case_id):
            return [self._write(self._row(composed(case_id), case_id), array, case_id)]
        return []

    def warnings(self) -> list[str]:
        cases = {path: case_of_file(path, self._stems) for path in self._passed_over}
        lacking = self._rows.keys() - self.restored.keys()
        unread = [path for path, case_id in cases.items() if case_id in lacking]
        message = (
            f"Label files beside .npy files, or in a folder below others, are not read. So some cases have no "
            f"result: {some(unread)}. If those are predictions, name them, or give them a folder of their own."
        )
        return [message] * bool(unread) + self._writer.file_warnings()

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

    def _write(self, row: CaseRow, prediction: ArrayLike, place: str) -> str:
        if row.case_id in self.restored:
            cause = f"Its case has a prediction already, from {self.restored[row.case_id]}."
            raise BadFile(place, cause, "Give one for each case. To combine several, average them first.")
        path = self._writer.write(row, prediction, place)
        self.restored[row.case_id], self._storage_failures = place, 0
        return path
