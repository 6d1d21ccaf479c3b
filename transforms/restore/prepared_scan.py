"""What a `Preprocessor` returns: one scan as a model sees it, with its own way back."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray

from voxelbeam import storage
from voxelbeam.dataset.cases import affine_from, present_channels, with_background
from voxelbeam.errors import BadFile, UsageError
from voxelbeam.geometry import Spacing
from voxelbeam.manifest import CaseRow, Manifest, Notice
from voxelbeam.storage import Path
from voxelbeam.transforms.case import Case
from voxelbeam.transforms.formats.in_memory import ArraySource
from voxelbeam.transforms.restore.writing import Labeller, LabelWriter

_HEADER_BYTES = 1 << 14  # A DICOM file's UID stands among its first elements.


class PreparedScan:
    """One scan, oriented, resampled, cropped and normalised as its dataset's cases are.

    Attributes:
        case_id: The name that a build would give it.
        background: float32 `[C]`: what pads each channel.
        spacing: In mm along D, H, W. None where the source does not say.
        affine: From (W, H, D, 1) indices of `image` to NIfTI's world. None where the source does not say.
        present: float32 `[C]`: 0 for a channel that it lacks. None unless `--missing-channel zero` holds.
        warnings: Those of the build, as `Manifest.warnings` has them. Each prints as its cause and its remedy.
    """

    def __init__(
        self,
        image: NDArray[np.float32],
        background: NDArray[np.float32],
        manifest: Manifest,
        row: CaseRow,
        case: Case,
    ) -> None:
        """`manifest` and `row` are those that a build of the `case` alone would write."""
        assert row.grid and row.box and row.source
        # A result's mark then tells it by its voxels: two patients' files may agree in name, size and time.
        self._manifest = manifest.model_copy(update={"fingerprint": f"{row.digest} {row.source.grid}"})
        arrays = {source.file.path for source in case.images if isinstance(source, ArraySource)}
        self._row = row.model_copy(update={"files": tuple(path for path in row.files if path not in arrays)})
        slices = [source.file.path for source in case.images if source.format == "dicom"]
        slices += row.source.header.get("first_slice", [])[:1]
        self._image, self._headers = image, {path: _header_digest(path) for path in dict.fromkeys(slices)}
        self.case_id, self.background = row.case_id, background
        self.spacing: Spacing | None = row.grid.spacing
        self.affine = affine_from(row.grid.affine, row.box.start)
        self.present = present_channels(manifest, row.missing_channels)
        self.warnings: tuple[Notice, ...] = manifest.warnings

    @property
    def image(self) -> NDArray[np.float32]:
        """float32 `[D, H, W, C]`."""
        return with_background(self._image, self.background)

    def restore(self, prediction: ArrayLike, regions: Sequence[int] | None = None) -> NDArray[Any]:
        """Put a prediction for `image` back on the source's grid.

        Args:
            prediction: Classes `[D, H, W]`, or probabilities `[D, H, W, K]`.
            regions: Channel n paints the class `regions[n]` where it passes 0.5, in order.

        Returns:
            The label with the source's values, `[i, j, k]` as nibabel reads it from a restored NIfTI file.

        Raises:
            DataError: The prediction does not suit this scan or the dataset's classes.
        """
        row = self._row
        label, _ = Labeller(self._manifest, [row], regions).label(row, prediction, self.case_id)
        return label[0].T if row.source and row.source.header.get("axes") == 2 else label.T

    def save(
        self,
        prediction: ArrayLike,
        to: Path,
        format: str | None = None,
        *,
        regions: Sequence[int] | None = None,
        overwrite: bool = False,
        segments: Path | None = None,
        name: str | None = None,
    ) -> str:
        """Write a prediction for `image` as `voxelbeam.restore` does, whose arguments these are.

        Args:
            overwrite: Also replace a file that is not this scan's own earlier result. A source never is.
            name: The file's name without its suffix. By default, `case_id`.

        Returns:
            The file's path.

        Raises:
            DataError: The prediction does not suit this scan, or its file cannot or may not be written.
        """
        if name is not None and not str(name).strip():
            raise UsageError("The name is empty. Give one, or leave it out.")
        row = self._row if name is None else self._row.model_copy(update={"case_id": str(name)})
        # Every patient's scan may be called ct.nii.gz, so another scan's result is no stale one of this.
        writer = LabelWriter(
            Labeller(self._manifest, [row], regions), to, format, overwrite, segments, keeps_others=True
        )
        for file, digest in self._headers.items() if writer.refers_to_images else ():
            if _header_digest(file) != digest:
                cause = "It is gone or replaced since the scan was read, so the result would not refer to that scan."
                raise BadFile(
                    file, cause, "Keep a study's files until its result is saved, or choose nifti or nrrd."
                )
        path = writer.write(row, prediction, self.case_id)
        for warning in (*writer.segment_warnings(), *writer.file_warnings()):
            warnings.warn(warning, stacklevel=2)
        return path

    def __repr__(self) -> str:
        return f"<scan {self.case_id} of the shape {self._image.shape}>"


def _header_digest(path: str) -> str | None:
    file = storage.stat(path)
    return xxhash.xxh3_64_hexdigest(storage.read_range(file, 0, _HEADER_BYTES)) if file else None
