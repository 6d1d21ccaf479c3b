"""Finding again, from what its row records, the DICOM volume on whose grid a case lies."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from voxelbeam import storage
from voxelbeam.errors import BadFile, some
from voxelbeam.geometry import Grid, in_millimetres
from voxelbeam.transforms.formats.dicom.header import is_named_localiser, read_header
from voxelbeam.transforms.formats.dicom.series import Item, sort_into_series
from voxelbeam.transforms.formats.writer import RestoredLabel
from voxelbeam.transforms.voxels.orientation import axes_towards, orient_grid, same_place

OTHER_FORMAT = "Restore it with --format nifti or nrrd."
_FOLDERS_KEPT = 8


class VolumeFinder:
    """It keeps the volumes of the last few folders: where an export is flat, every case's row names it."""

    def __init__(self) -> None:
        self._volumes_in = functools.lru_cache(_FOLDERS_KEPT)(_volumes_in)

    def volume_of(self, label: RestoredLabel) -> Item:
        """Raises `BadFile` if the volume is not at hand, or cannot be told from another."""
        if not label.files:
            remedy = f"Prepare the scan from its DICOM files. Or: {OTHER_FORMAT}"
            raise BadFile(label.case_id, "It was made from arrays, so it has no series to refer to.", remedy)
        found = self._recorded(label) if label.first_slice else self._by_order(label)
        if found and _lies_on(found, label.grid):
            return found
        cause = (
            f"The result refers to a DICOM series, and {some(label.files, 2)} holds none with {label.grid}."
        )
        remedy = f"If the case was built from a series, put that back where it was. Or: {OTHER_FORMAT}"
        raise BadFile(label.files[0], cause, remedy)

    def _recorded(self, label: RestoredLabel) -> Item | None:
        path, name = label.first_slice[0], label.channels[label.leading_channel]
        volumes = self._around(path, label.files)
        begun = (
            item
            for item in volumes.get(path, ())
            if item.stack and item.stack.first_slice(item.files) == label.first_slice
        )
        item = next(begun, None)
        if item and label.leading_channel and not _is_frame(item, label.case_id):
            # A table's cell is recorded by its first frame, also where the others are channels too.
            return next((frame for frame in _with_frames([item], volumes) if _is_frame(frame, name)), item)
        return item

    def _by_order(self, label: RestoredLabel) -> Item | None:
        """Older rows, and those of a label in another format, have only the first file of each channel in turn."""
        name, begun = label.channels[label.leading_channel], list(self._begun_by(label.files))
        if len(begun) == len(label.channels) or not label.leading_channel:
            begun = begun[label.leading_channel :][:1]
        fitting = [item for items in begun for item in items if _lies_on(item, label.grid)]
        of_case = [item for item in fitting if item.id == label.case_id or _is_frame(item, label.case_id)]
        of_channel = [
            item for item in fitting if _is_frame(item, name) or _words(name) <= _words(item.description)
        ]
        found = of_case or of_channel or fitting
        if len({item.scan for item in found}) > 1:
            cause = f"The dataset does not record which of {some(item.title for item in found)} it lies on."
            remedy = f"Build it again in a new folder, with {name} as its first channel. Or: {OTHER_FORMAT}"
            raise BadFile(label.files[0], cause, remedy)
        return found[0] if found else None

    def _begun_by(self, paths: Sequence[str]) -> Iterator[list[Item]]:
        """For each of a row's series in turn, the volumes that its first file may stand for."""
        seen: set[str] = set()
        for path, following in zip(paths, [*paths[1:], ""], strict=True):
            volumes = self._around(path, paths) if path in _files_among(paths) else {}
            own = volumes.get(path, [])
            if not own and following and path.startswith(following + "/"):
                # A table's folder may begin with a file that is no image.
                own = next(iter(volumes.values()), [])
            if own and own[0].id not in seen:
                seen.add(own[0].id)
                yield _with_frames(own, volumes)

    def _around(self, path: str, paths: Sequence[str]) -> dict[str, list[Item]]:
        """A volume of many files is recorded with their folder, and a smaller one with all of them."""
        folder = min((one for one in paths if path.startswith(one + "/")), key=len, default=None)
        return self._volumes_in(folder) if folder else _volumes_in(*_files_among(paths))


def _files_among(paths: Sequence[str]) -> list[str]:
    return [path for path in paths if not any(other.startswith(path + "/") for other in paths)]


def _volumes_in(*paths: str) -> dict[str, list[Item]]:
    """The volumes that each file at or below `paths` is a part of."""
    files = [entry for path in paths for entry in storage.walk(path, lambda name: name.startswith("."))]
    # A table may name a series that only its description makes a localiser.
    headers = (
        replace(header, description="") if is_named_localiser(header) else header
        for header in storage.read_each(read_header, files)
    )
    volumes = defaultdict(list)
    for item in (item for series in sort_into_series(headers) for item in series.items if item.stack):
        for file in item.files:
            volumes[file.path].append(item)
    return volumes


def _with_frames(items: list[Item], volumes: dict[str, list[Item]]) -> list[Item]:
    """The `items`, and the other frames of their scans."""
    scans = {item.scan for item in items if item.frame}
    frames = [item for own in volumes.values() for item in own if item.scan in scans] if scans else []
    return list({item.id: item for item in (*items, *frames)}.values())


def _lies_on(item: Item, grid: Grid) -> bool:
    """A label in another format may have the volume's axes in another order."""
    assert item.stack
    grid, own = in_millimetres(grid), item.stack.grid
    return same_place(own, orient_grid(grid, axes_towards(grid, own)))


def _is_frame(item: Item, name: str) -> bool:
    return bool(item.frame) and name.endswith(item.id.removeprefix(item.scan))


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold()))
