"""Stored cases with the values that they had before normalising, as far as their records still hold those."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from voxelbeam.dataset.cases import checked_records, each_case
from voxelbeam.dataset.selection import CaseEntry, Selection
from voxelbeam.dataset.tiled_record import TiledRecord
from voxelbeam.errors import some
from voxelbeam.manifest import CaseRow, Manifest
from voxelbeam.normalising import Normaliser
from voxelbeam.transforms.formats.scan import AIR
from voxelbeam.transforms.voxels.arrays import Array, narrowed, slabs


def source_arrays(
    selection: Selection, entries: Sequence[CaseEntry], rows: Mapping[str, CaseRow]
) -> Iterator[tuple[CaseRow, Iterator[Array]]]:
    """Each case's channels `[D, H, W]`, and then its stored label if it has one. Use them before the next case."""
    manifest = selection.manifest
    if manifest.kind != "tiles":
        for entry, case in each_case(selection, entries):
            row = rows[entry.case_id]
            yield row, _of_plain(case.image, case.label, _normalisers(manifest, row))
            del case
        return
    for entry in entries:
        row = rows[entry.case_id]
        with selection.files[entry.shard].records(entry.first_record, 1, entry.tiles) as records:
            (record,) = checked_records(records, entry.case_id, 1)
            assert isinstance(record, TiledRecord)
            fills = _fills(manifest, row, record.background)
            arrays = record.source_arrays(fills)
        for index in row.missing_channels:
            arrays[index] = np.full(arrays[index].shape, fills[index], np.float32)
        yield row, map(_narrowest, arrays)
        del arrays


def losses(manifest: Manifest, rows: Sequence[CaseRow]) -> Iterator[str]:
    """A warning for each way in which the records have lost the source's values."""
    remedy = "For the source's own values, build the dataset with --records tiles and --dtype float32."
    if manifest.kind != "tiles":
        clips = [(one.name, one.scaling.clip) for one in manifest.channels]
        if clipped := [f"{name} to {clip[0]:.6g} and {clip[1]:.6g}" for name, clip in clips if clip]:
            yield f"The records are clipped, and so is the export: {some(clipped)}. {remedy}"
        # Where zeros are kept, the shift is stored as 0 too. A fitted mean is hardly any voxel's value.
        shifts = (own.scaling.shift for row in rows for own in _normalisers(manifest, row) if own.keep_zeros)
        if shift := next((one for one in shifts if one and one == float(np.float32(one))), 0):
            yield f"Under --zero-background the records and the export hold values such as {shift:.6g} as 0. {remedy}"
    # Tiles round only what they store as uint16.
    is_rounded = any(not row.tiles or "uint16" in row.tiles.types[: len(manifest.channels)] for row in rows)
    if manifest.dtype != "float32" and is_rounded:
        yield f"The records are rounded for {manifest.dtype}, and so is the export. {remedy}"


def _normalisers(manifest: Manifest, row: CaseRow) -> list[Normaliser]:
    keeps_zeros = bool(manifest.recipe.resolved.get("zero_background"))
    return [
        Normaliser(scaling, str(manifest.dtype), keeps_zeros and not channel.ct)
        for channel, scaling in zip(manifest.channels, row.scaling, strict=True)
    ]


def _fills(manifest: Manifest, row: CaseRow, background: Array) -> list[float]:
    """What each channel was padded with. A clip hides that, but only older brain records have their own."""
    fills = []
    for channel, normalise, stored in zip(
        manifest.channels, _normalisers(manifest, row), background, strict=True
    ):
        usual = np.array([AIR if channel.ct else 0.0])
        fills.append(
            float((usual if normalise(usual) == stored else _undone(np.array([stored]), normalise))[0])
        )
    return fills


def _of_plain(image: Array, label: Array | None, normalisers: Sequence[Normaliser]) -> Iterator[Array]:
    for index, normalise in enumerate(normalisers):
        values = np.empty(image.shape[:3], np.float32)
        for run in slabs(values.shape):
            values[run] = _undone(image[run, :, :, index], normalise)
        yield _narrowest(values)
    if label is not None:
        yield label


def _narrowest(values: Array) -> Array:
    return narrowed(values, float(values.min()), float(values.max())) if values.dtype.kind == "f" else values


def _undone(stored: Array, normalise: Normaliser) -> Array:
    """A whole number wherever one gives the very stored value, so that rounding leaves no trace in those or in 0."""
    scaling = normalise.scaling
    values = stored.astype(np.float64) * scaling.scale + scaling.shift
    whole = np.rint(values) + 0.0
    values = np.where(normalise(whole) == stored, whole, values).clip(*scaling.clip or (None, None))
    return np.where(stored == 0, 0, values) if normalise.keep_zeros else values
