"""A NIfTI or Analyze header: what it says of the voxels, and what a restored label must say again."""

import functools
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from voxelbeam.geometry import Grid, shape_text, triple
from voxelbeam.transforms.formats.affines import checked_grid, unit_of
from voxelbeam.transforms.voxels.arrays import Array
from voxelbeam.transforms.voxels.orientation import grid_of, same_place

NIFTI1_BYTES, NIFTI2_BYTES = 348, 540
_LONGEST_NIFTI1_SIDE = 32767
_MILLIMETRES = {1: 1000.0, 2: 1.0, 3: 0.001}  # By the unit's code: metres, millimetres and microns.
_UNIT_CODES = {length: code for code, length in _MILLIMETRES.items()}
_QUATERNION = ("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z")
_ROUNDING = 1e-3
_ITK_RIGHT_ANGLES = 1e-4
_SILENT_LOGGER = logging.Logger("nibabel", logging.CRITICAL)


@dataclass(frozen=True)
class NiftiHeader:
    grid: Grid
    extra_axes: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int
    slope: float
    intercept: float
    unit_sform: Grid | None
    """The grid by the sform alone, where that has unit lengths and so may state no spacing."""
    geometry: dict[str, Any]
    """The fields that place the voxels, as far as `grid` does not hold them. Each case's row keeps this."""
    warnings: dict[str, str]


@functools.lru_cache(maxsize=64)  # nibabel takes longer over a header than a small scan takes to inflate.
def parse_header(block: bytes, paired: bool) -> NiftiHeader:
    """Of a `.hdr` if `paired`. Raises whatever nibabel raises."""
    import nibabel

    if len(block) == NIFTI2_BYTES:
        kind = nibabel.nifti2.Nifti2PairHeader if paired else nibabel.Nifti2Header
    elif paired and block[344:347] not in (b"ni1", b"n+1"):
        kind = nibabel.Spm2AnalyzeHeader
    else:
        kind = nibabel.nifti1.Nifti1PairHeader if paired else nibabel.Nifti1Header
    header = kind(block, check=False)
    header.check_fix(logger=_SILENT_LOGGER)
    if np.isnan(header.get("scl_inter", 0)):
        header["scl_inter"] = 0

    sides = [int(side) for side in header.get_data_shape()]
    if not sides or min(sides) < 1:
        raise ValueError(f"its header gives the shape {sides}")
    shape = triple(reversed([*sides, 1, 1][:3]))
    unit = _MILLIMETRES.get(int(header.get("xyzt_units", 0)) & 7, 1.0)
    grid = stated = checked_grid(shape, header.get_best_affine(), len(sides), unit)
    affine, warnings = np.array(grid.affine), {}
    has_unit_sform = bool(header.get("sform_code", 0)) and _are_ones(np.linalg.norm(affine[:3, :3], axis=0))
    pixdim = np.array([*header.get_zooms()[:3], 1, 1][:3], np.float64)
    if has_unit_sform and np.isfinite(pixdim).all() and not _are_ones(pixdim):
        grid = checked_grid(shape, affine * (*pixdim, 1), len(sides), unit)
        warnings["pixdim_spacing"] = f"sform 1×1×1, pixdim {shape_text(pixdim[::-1])}"

    slope, intercept = header.get_slope_inter()
    offset = header.get_data_offset()
    return NiftiHeader(
        grid=grid,
        extra_axes=tuple(side for side in sides[3:] if side > 1),
        dtype=header.get_data_dtype(),
        offset=offset if paired else max(offset, len(block) + 4),
        slope=1.0 if slope is None else float(slope),
        intercept=float(intercept or 0),
        unit_sform=stated if has_unit_sform else None,
        geometry=_geometry(header, len(sides), grid),
        warnings=warnings | _form_warnings(header, grid),
    )


def _are_ones(lengths: Array) -> bool:
    return bool((np.abs(lengths - 1) < _ROUNDING).all())


def _form_warnings(header: Any, grid: Grid) -> dict[str, str]:
    from nibabel.spatialimages import HeaderDataError

    qform, sform = int(header.get("qform_code", 0)), int(header.get("sform_code", 0))
    if not qform and not sform:
        return {"no_affine": "neither qform nor sform is set"}
    try:
        agree = not (qform and sform) or same_place(grid, grid_of(grid.shape, header.get_qform()))
    except (ValueError, HeaderDataError):  # A broken qform, which the sform outranks.
        agree = False
    return {} if agree else {"forms_disagree": "qform and sform disagree"}


def _geometry(header: Any, axes: int, grid: Grid) -> dict[str, Any]:
    if "sform_code" not in header:  # Analyze, whose origin NIfTI has no field for.
        return {}
    geometry = {
        "codes": [int(header[name]) for name in ("qform_code", "sform_code", "xyzt_units")],
        "pixdim": _shortest(header["pixdim"][:4]),
    }
    if header["qform_code"]:
        geometry["qform"] = _shortest(np.array([header[name] for name in _QUATERNION]))
    if header["sform_code"] and not np.array_equal(header.get_sform(), np.array(grid.affine)):
        geometry["sform"] = _shortest(np.array([header[f"srow_{axis}"] for axis in "xyz"]))
    facts = {
        "axes": axes if axes < 3 else None,
        "version": 2 if header["sizeof_hdr"] == NIFTI2_BYTES else None,
    }
    return geometry | {name: value for name, value in facts.items() if value}


def _shortest(numbers: Array) -> list[Any]:
    """Each number in the fewest digits that give its own type the same bits."""
    return [float(str(number)) for number in np.nan_to_num(numbers).flat]


def label_header(grid: Grid, geometry: Mapping[str, Any], dtype: np.dtype[Any]) -> Any:
    """The header of a label on `grid`: with the `geometry` of its source, or else with both forms alike."""
    import nibabel

    is_large = max(grid.shape) > _LONGEST_NIFTI1_SIDE or geometry.get("version") == 2
    header = (nibabel.Nifti2Header if is_large else nibabel.Nifti1Header)(endianness="<")
    header.set_data_shape(grid.shape[::-1][: geometry.get("axes", 3)])
    header.set_data_dtype(dtype)
    header.set_data_offset(header.single_vox_offset)
    affine = np.array(grid.affine) if grid.affine else np.eye(4)
    if "codes" in geometry:
        affine[:3] = np.reshape(geometry.get("sform", affine[:3]), (3, 4))
        header.set_sform(affine)
        # A missing qform's code says to ignore it, but a reader that does not is then right too.
        if "qform" not in geometry:
            header.set_qform(affine)
        header["qform_code"], header["sform_code"], header["xyzt_units"] = geometry["codes"]
        header["pixdim"][:4] = geometry["pixdim"]
        for name, value in zip(_QUATERNION, geometry.get("qform", ()), strict=False):
            header[name] = value
        return header

    if grid.affine and unit_of(grid) not in _UNIT_CODES:
        affine[:3] *= unit_of(grid)
    header.set_qform(affine, "unknown")
    header.set_sform(affine, "scanner" if grid.affine else "aligned")
    if grid.affine:
        header["xyzt_units"] = _UNIT_CODES.get(unit_of(grid), _UNIT_CODES[1.0])
        # Some viewers read the qform alone. It cannot hold a shear, and is then better left unset.
        with suppress(nibabel.spatialimages.HeaderDataError):
            header.copy().set_qform(affine, strip_shears=False)
            header.set_qform(affine, "scanner")
    return header


def is_refused_by_itk(header: Any) -> bool:
    """Whether its only affine has a shear. Where there is a qform too, ITK takes that."""
    if header["qform_code"] or not header["sform_code"]:
        return False
    steps = header.get_sform()[:3, :3]
    directions = steps / np.linalg.norm(steps, axis=0)
    return bool(np.abs(directions @ directions.T - np.eye(3)).max() > _ITK_RIGHT_ANGLES)
