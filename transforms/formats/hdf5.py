"""HDF5: an image `(H, W, slices)`, or a label of indices or of masks on a 4th axis, in one file or two.

The file does not say where its slices lie. With `--slice-axis 0` a volume is `(slices, H, W)`.
"""

import io
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from math import prod
from typing import Any

import numpy as np

from voxelbeam import storage
from voxelbeam.errors import BadFile, some
from voxelbeam.geometry import Grid, triple
from voxelbeam.recipe import MAX_CLASS, Recipe
from voxelbeam.transforms.case import Source
from voxelbeam.transforms.formats.scan import FETCH_AGAIN, Format, Scan, check_download, decoding
from voxelbeam.transforms.formats.writer import RestoredLabel, Writer
from voxelbeam.transforms.voxels.arrays import Array
from voxelbeam.transforms.voxels.labels import marked_voxels

_SLAB_BYTES = 1 << 21
_MOST_VALUES = 1 << 34
_FILE_ORDERS = {0: (0, 1, 2), 2: (1, 2, 0)}  # By the slices' axis: which of D, H, W each axis of the file is.
_SMALL_SLICE = 16
_ROWS_PER_CHUNK = 8
_USER_BLOCK_BYTES = 512
_SELF_CONTAINED = "Save the data inside the file itself: other files are never followed."


class Hdf5Scan(Scan):
    def __init__(self, source: Source, files: ExitStack, recipe: Recipe) -> None:
        super().__init__(source, files, recipe)
        file = _open(source.file, files)
        with decoding(self.path, "HDF5"):
            name = self._chosen(_dataset_names(file, self.path))
            self._data = data = file[name]
            if data.external or data.is_virtual:
                raise BadFile(self.path, "Its dataset has external storage.", _SELF_CONTAINED)
            sides, self._dtype = list(data.shape or ()), data.dtype
            stored = data.id.get_storage_size()
        while len(sides) > 4 and sides[-1] == 1:
            sides.pop()
        if not 2 <= len(sides) <= 4 or 0 in sides:
            cause = f"Its dataset has the shape {tuple(sides)}."
            raise BadFile(self.path, cause, "Save it as (H, W, slices), with any masks on a 4th axis.")
        if self._dtype.kind not in "biuf":
            raise BadFile(self.path, f"Its voxels are {self._dtype}.", "Save them as integers or floats.")
        self._sides, self.channels = triple([*sides, 1][:3]), [*sides, 1, 1][3]
        if stored > source.file.size or prod(sides) > _MOST_VALUES or self.channels > MAX_CLASS:
            cause = f"Its header claims the shape {tuple(sides)}, more than the file or a case can hold."
            raise BadFile(self.path, cause, FETCH_AGAIN)

        slice_axis = recipe.slice_axis if len(sides) > 2 else 2
        self._order = _FILE_ORDERS[slice_axis]
        self.grid = Grid(triple(self._sides[self._order.index(axis)] for axis in range(3)))
        self.masks, self.voxel_bytes = self.channels if self.channels > 1 else 0, self._dtype.itemsize
        if len(sides) > 2 and _has_slices_first(self._sides[:: 1 if slice_axis else -1]):
            self.warnings["slice_axis"] = f"{tuple(sides)} suggests --slice-axis {2 - slice_axis}"
        facts = {"slices_first": slice_axis == 0, "dataset": source.part and name}
        self.header |= {key: value for key, value in facts.items() if value}
        if len(sides) == 2:
            self.header["axes"] = 2

    def read_channels(self, take: Sequence[int]) -> list[Array]:
        dtype = np.dtype(np.uint8) if self._dtype.kind == "b" else self._dtype.newbyteorder("=")
        channels = {index: np.empty(self.grid.shape, dtype) for index in take}
        for rows, slab in self._slabs():
            for index, channel in channels.items():
                channel.transpose(self._order)[rows] = slab[..., index]
        return [channels[index] for index in take]

    def read_label(self) -> Array:
        if not self.masks:
            return super().read_label()
        label = np.zeros(self.grid.shape, np.min_scalar_type(self.masks))
        overlaps = 0
        for rows, slab in self._slabs():
            marked = marked_voxels(slab, self.path)
            overlaps += marked.overlaps
            label.transpose(self._order)[rows][np.unravel_index(marked.voxels, slab.shape[:3])] = (
                marked.classes
            )
        self.overlap_voxels = overlaps
        if overlaps:
            self.warnings["overlap"] = f"{overlaps} voxels"
        return label

    def _slabs(self) -> Iterator[tuple[slice, Array]]:
        """Runs along the file's first axis, with channels last, of whole chunks so that each is inflated once."""
        length, *across = self._sides
        chunk = self._data.chunks[0] if self._data.chunks else 1
        step = chunk * max(1, _SLAB_BYTES // (chunk * prod(across) * self.channels * self._dtype.itemsize))
        for start in range(0, length, step):
            rows = slice(start, min(start + step, length))
            with decoding(self.path, "HDF5"):
                slab = self._data[rows]
            yield rows, slab.reshape(-1, *across, self.channels)

    def _chosen(self, names: tuple[str, ...]) -> str:
        part, listed = self.source.part.strip("/"), some(names) or "none at all"
        if part:
            alike = [part] if part in names else [name for name in names if name.lower() == part.lower()]
            if len(alike) != 1:
                cause = f"It has no dataset called {part}; it has {listed}."
                raise BadFile(self.path, cause, "Name its datasets with --modalities and --truth.")
            return alike[0]
        if "data" not in names and len(names) != 1:
            cause = f"It has no dataset called data; it has {listed}."
            raise BadFile(self.path, cause, "Call the volume data, or keep it alone in the file.")
        return "data" if "data" in names else names[0]


def dataset_names(file: storage.Entry) -> tuple[str, ...]:
    """The path of each dataset in a file. Raises `BadFile` if it is damaged."""
    with ExitStack() as files, decoding(file.path, "HDF5"):
        return _dataset_names(_open(file, files), file.path)


def _open(file: storage.Entry, files: ExitStack) -> Any:
    import h5py

    stream = files.enter_context(storage.open(file))
    check_download(file.path, stream.read(64))
    with decoding(file.path, "HDF5"):
        return files.enter_context(h5py.File(stream, "r"))


def _dataset_names(file: Any, path: str) -> tuple[str, ...]:
    import h5py

    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    if any(isinstance(link, h5py.ExternalLink) for link in links.values()):
        raise BadFile(path, "It has external links.", _SELF_CONTAINED)
    return tuple(name for name in links if isinstance(file.get(name), h5py.Dataset))


def _has_slices_first(sides: tuple[int, ...]) -> bool:
    """Slices are commonly square, or else far fewer than their rows and columns."""
    first, second, third = sides
    return first != second and (
        (second == third and third >= _SMALL_SLICE) or 4 * first <= min(second, third)
    )


def _encode(label: RestoredLabel) -> bytes:
    """One dataset in the source's own axes: masks of 0 and 1 on a 4th axis, or else values."""
    import h5py

    volume = label.voxels.transpose(_FILE_ORDERS[0 if label.header.get("slices_first") else 2])
    masks, name = label.masks, label.header.get("dataset", "data")
    if label.header.get("axes") == 2 and not masks:
        volume = volume[..., 0]
    if "dataset" in label.header and not label.has_source_label:
        name = "label"
    shape, dtype = ((*volume.shape, masks), np.dtype(np.uint8)) if masks else (volume.shape, volume.dtype)
    rows, buffer = min(_ROWS_PER_CHUNK, len(volume)), io.BytesIO()
    values = np.arange(1, masks + 1, dtype=np.min_scalar_type(masks))
    with h5py.File(buffer, "w", userblock_size=_USER_BLOCK_BYTES) as file:
        data = file.create_dataset(
            name, shape, dtype, chunks=(rows, *shape[1:]), compression=1, track_times=False
        )
        for start in range(0, len(volume), rows):
            slab = np.ascontiguousarray(volume[start : start + rows])
            data[start : start + rows] = (slab[..., None] == values).view(dtype) if masks else slab
    return label.marked(buffer.getvalue(), _USER_BLOCK_BYTES)


FORMAT = Format(
    "hdf5",
    Hdf5Scan,
    (".h5", ".hdf5", ".hdf", ".im", ".seg"),
    writers=(Writer("hdf5", lambda label: ".h5" if "dataset" in label.header else ".seg", _encode),),
    parts=dataset_names,
    restored_as="hdf5",
)
