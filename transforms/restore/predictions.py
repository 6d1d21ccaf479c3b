"""Predictions as they arrive: finding the files, reading them without pickles, and checking the arrays."""

import posixpath
import unicodedata
from collections.abc import Mapping, Sequence
from math import prod
from urllib.parse import quote

import numpy as np
from numpy.lib import format as npy

from voxelbeam import storage
from voxelbeam.errors import BadFile, plural
from voxelbeam.geometry import Shape, shape_text
from voxelbeam.recipe import MAX_CLASS
from voxelbeam.transforms.formats.scan import decoding
from voxelbeam.transforms.voxels.arrays import Array, slabs

_SUFFIXES = (".npy", ".nii.gz", ".nii", ".nrrd", ".mha")
_ROUNDING = 0.01  # A blend of bfloat16 probabilities may pass 1 by this much.
_SAVE_AGAIN = "Save it again with numpy.save, as an array of integers, float16 or float32."


def composed(name: str) -> str:
    """With each accent joined to its letter, as in a case id. macOS keeps them apart in file names."""
    return unicodedata.normalize("NFC", name)


def file_stem(case_id: str) -> str:
    """A case's path below a folder. An id that would lead elsewhere is percent-encoded as a whole."""
    if "\0" in case_id or {"", ".", ".."} & set(case_id.split("/")):
        return quote(case_id, safe="").replace(".", "%2E")
    return case_id


def find_files(path: str) -> list[storage.Entry]:
    """The file at `path`, or the `.npy` files and the label files below it."""
    root = storage.resolve(path)
    if file := storage.stat(root):
        # A link is named for its case, and what it points at need not be.
        return [file if storage.is_remote(root) else storage.stat(path) or file]
    files = [file for file in storage.walk(root, lambda name: name.startswith("._")) if _suffix(file.path)]
    if not files:
        raise BadFile(path, "There is no .npy file or label file at or below this path.", "Check the path.")
    return sorted(files, key=lambda file: file.path)


def chosen_among(files: Sequence[storage.Entry], path: str) -> list[storage.Entry]:
    """Of the files below `path`: the arrays, or else its own label files. Others may be results, or other versions."""
    root = storage.resolve(path)
    own = [file for file in files if posixpath.dirname(file.path) == root]
    return [file for file in files if is_npy(file.path)] or own or list(files)


def case_of_file(path: str, cases: Mapping[str, str]) -> str:
    """The case whose file stem is the longest tail of `path`, as an id may hold slashes; else the bare name."""
    if not (suffix := _suffix(path)):
        remedy = f"Save each prediction with numpy.save, or as a label file: {', '.join(_SUFFIXES[1:])}."
        raise BadFile(path, "It is not called <case>.npy.", remedy)
    parts = composed(path[: -len(suffix)]).split("/")
    tails = ("/".join(parts[start:]) for start in range(len(parts)))
    return next((cases[tail] for tail in tails if tail in cases), parts[-1])


def load(file: storage.Entry) -> Array:
    with storage.open(file) as stream, decoding(file.path, "a .npy file"):
        if stream.read(len(npy.MAGIC_PREFIX)) != npy.MAGIC_PREFIX:
            raise BadFile(file.path, "It does not begin as a .npy file does.", _SAVE_AGAIN)
        stream.seek(0)
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(stream)[0] == 1 else npy.read_array_header_2_0
        )
        shape, _, dtype = read_header(stream)
        if dtype.hasobject:
            raise BadFile(file.path, "It holds pickled objects, which are never loaded.", _SAVE_AGAIN)
        if prod(shape) * dtype.itemsize > file.size - stream.tell():
            raise BadFile(file.path, f"It is truncated: its header claims the shape {shape}.", _SAVE_AGAIN)
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)


def check(
    array: Array,
    place: str,
    shape: Shape,
    classes: int,
    regions: Sequence[int] | None,
    ignore_index: int | None,
) -> None:
    """Refuse what is neither classes nor probabilities of `shape`. `classes` is 0 where none are known."""
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise BadFile(place, f"Its values are of the type {array.dtype}, not numbers.", _SAVE_AGAIN)
    _check_shape(array.shape, place, shape)
    with np.errstate(invalid="ignore"):
        low, high = float(array.min()), float(array.max())
    if not np.isfinite([low, high]).all():
        count = sum(int(np.count_nonzero(~np.isfinite(plane))) for plane in array)
        cause = f"It has {plural(count, 'value')} of NaN or infinity."
        raise BadFile(place, cause, "Check the model, whose training may have diverged, and predict again.")
    if regions:
        _check_regions(array, place, len(regions), low, high)
    elif array.ndim == 4:
        _check_channels(array.shape[-1], place, classes)
    else:
        if high == ignore_index:  # As in a stored label that is given back.
            high = max(float(np.max(plane[plane != ignore_index], initial=0)) for plane in array)
        _check_classes(array, place, classes or MAX_CLASS + 1, low, high)


def _check_shape(found: tuple[int, ...], place: str, shape: Shape) -> None:
    if found[:3] == shape and len(found) <= 4 and 0 not in found:
        return
    remedy = "Give [D, H, W] or [D, H, W, K] for the whole stored case, as loaders.predict does."
    if found[1:] == shape:
        remedy = "Move the channels to the last axis, or drop the batch axis."
    elif found[2::-1] == shape:
        remedy = "Reverse its three axes: D, H, W are NIfTI's k, j, i."
    raise BadFile(place, f"It has the shape {found}, and the case is stored as {shape_text(shape)}.", remedy)


def _check_regions(array: Array, place: str, regions: int, low: float, high: float) -> None:
    if array.shape[3:] != (regions,):
        found = plural(array.shape[3], "channel") if array.ndim == 4 else "no channel axis"
        cause = f"It has {found}, and --regions names {regions}."
        raise BadFile(place, cause, "Give one class for each channel, or leave --regions out.")
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        cause = f"It spans {low:.3g} to {high:.3g}, and --regions needs probabilities."
        raise BadFile(place, cause, 'Apply the sigmoid, as loaders.predict does with activation="sigmoid".')


def _check_channels(channels: int, place: str, classes: int) -> None:
    if channels == classes or (not classes and 1 < channels <= MAX_CLASS + 1):
        return
    wanted = f"the dataset has {classes} classes" if classes else "there must be one for each class"
    cause = f"It has {plural(channels, 'channel')}, and {wanted}, the background among them."
    raise BadFile(
        place, cause, "For sigmoid outputs, give the class that each channel paints with --regions."
    )


def _check_classes(array: Array, place: str, classes: int, low: float, high: float) -> None:
    if array.dtype.kind not in "biu" and any((array[run] % 1).any() for run in slabs(array.shape)):
        remedy = "Give classes, or give one probability as [D, H, W, 1] with --regions 1."
        raise BadFile(place, "It has no channel axis, but its values are not whole numbers.", remedy)
    if low < 0 or high >= classes:
        cause = f"It has the class {low if low < 0 else high:.0f}, outside 0 to {classes - 1}."
        raise BadFile(place, cause, "Give class indices, as the loaders do, and not the source's values.")


def is_npy(path: str) -> bool:
    return _suffix(path) == ".npy"


def _suffix(path: str) -> str | None:
    return next((suffix for suffix in _SUFFIXES if path.lower().endswith(suffix)), None)
