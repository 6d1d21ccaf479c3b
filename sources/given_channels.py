"""One case whose caller has said which path or array is which channel, as a row of a table does."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from voxelbeam import storage
from voxelbeam.dataset.checks import is_whole
from voxelbeam.errors import UsageError, nearest, some
from voxelbeam.manifest import Notice, notice
from voxelbeam.recipe import Recipe
from voxelbeam.sources.cases import CaseFiles, Missing, Role, make_cases
from voxelbeam.sources.collection import Collection
from voxelbeam.sources.colours import with_colours, without_colours
from voxelbeam.sources.frames import with_frames
from voxelbeam.sources.listing import Listing, ScanFile
from voxelbeam.sources.names import CHANNEL_FILE, composed, folded
from voxelbeam.sources.written_paths import scan_at
from voxelbeam.transforms.formats import FORMATS
from voxelbeam.transforms.formats.in_memory import ArraySource

_ONE_EACH = (
    "Give each channel its own volume, such as array[..., 0]. A file that holds them all is a source by itself, "
    "outside any dict."
)
_FILES_TRIED = 8


def collect(given: Mapping[Any, Any], channels: Sequence[str], recipe: Recipe) -> Collection:
    """`given` has a path or an `(array, affine)` for each of a dataset's `channels`, by name or by index."""
    keys = _keys_in_order(given, channels, recipe)
    names = [name for _, name in keys]
    images = [
        _image(name, given[key]) if key in given else Missing(name, "It is not given.") for key, name in keys
    ]
    found = {place: image.candidates[0] for place, image in enumerate(images) if isinstance(image, Role)}
    scans = list(found.values())
    sharing = _sharing_a_scan(scans, [names[place] for place in found])
    if sharing and all(FORMATS[scan.source.format].parts for scan in scans):  # As in a table.
        for place, scan in found.items():
            if (name := names[place]) in sharing:
                images[place] = Role(name, [scan.read_as(part=name)])
        sharing = []
    collection = make_cases([CaseFiles(_case_id(scans), images)], names, recipe)
    if collection.cases[0].faults:
        return replace(collection, channels=tuple(channels))
    notices = [notice("same_scan", f"The channels {some(sharing)} are given the same scan.")] * bool(sharing)
    notices += _misnamed(found, names)
    modalities = (_modalities(found[place]) if place in found else frozenset() for place in range(len(names)))
    collection = replace(collection, modalities=tuple(modalities), notices=tuple(notices))
    collection = with_colours(collection, recipe.model_copy(update={"modalities": channels}), channels)
    collection = with_frames(collection, Listing((), ()), recipe)
    held, wanted = (list(map(folded, own)) for own in (collection.channels, channels))
    if held != wanted and (len(held) != len(wanted) or sorted(held) == sorted(wanted)):
        raise UsageError(
            f"The dataset has the channels {some(channels, 20)}, and these scans hold {some(collection.channels, 20)}. "
            f"{_ONE_EACH} So is a DICOM study, whose frames Recipe(modalities={','.join(channels)!r}) picks."
        )
    return collection


def _sharing_a_scan(scans: Sequence[ScanFile], names: Sequence[str]) -> list[str]:
    keys = [scan.source.file.version if isinstance(scan.source, ArraySource) else scan.path for scan in scans]
    return [name for name, key in zip(names, keys, strict=True) if keys.count(key) > 1]


def _modalities(scan: ScanFile) -> frozenset[str]:
    """So that a PET is no more taken for a CT here than in a study's folder."""
    if not scan.is_dicom:
        return frozenset()
    from voxelbeam.transforms.formats.dicom.header import read_header

    headers = map(read_header, scan.source.files[:_FILES_TRIED])
    return frozenset({header.modality for header in headers} & {"CT", "MR", "PT"})


def _misnamed(scans: Mapping[int, ScanFile], names: Sequence[str]) -> Iterator[Notice]:
    """A warning where a file's name ends as another channel's would. `scans` are by their place in `names`."""
    endings = [{folded(name), f"{place:04}"} for place, name in enumerate(names)]
    words = {place: re.split(r"[\W_]+", folded(scan.stem))[-1] for place, scan in scans.items()}
    are_alike = len(words) > len(set(words.values())) == 1
    odd = [
        f"{scans[place].name} as {names[place]}"
        for place, word in words.items()
        if not are_alike and word not in endings[place] and any(word in other for other in endings)
    ]
    if odd:
        yield notice("other_channels", f"Some files are named as other channels. Check them: {some(odd)}.")


def _keys_in_order(
    given: Mapping[Any, Any], channels: Sequence[str], recipe: Recipe
) -> list[tuple[Any, str]]:
    """Each key with its name in the dataset. One key may stand for the colours or the frames of a scan."""
    keys: dict[int, Any] = {}
    names = {}
    for key in given:
        name, places = _channels_of(key, channels, recipe)
        if twice := [place for place in places if place in keys]:
            raise UsageError(f"{keys[twice[0]]!r} and {key!r} both stand for {channels[twice[0]]}. Give one.")
        keys |= dict.fromkeys(places, key)
        names[key] = name
    lacking = {place: name for place, name in enumerate(channels) if place not in keys}
    if lacking and (recipe.missing_channel == "error" or not keys):
        raise UsageError(
            f"The dataset has the channels {some(channels, 20)}. Give {some(lacking.values(), 20)} too. {_ONE_EACH}"
        )
    keys |= {place: place for place in lacking}
    names |= lacking
    return [(key, names[key]) for key in dict.fromkeys(keys[place] for place in sorted(keys))]


def _channels_of(key: Any, channels: Sequence[str], recipe: Recipe) -> tuple[str, list[int]]:
    if is_whole(key) and 0 <= key < len(channels):
        return channels[key], [key]
    wanted, names = folded(str(key)), [folded(name) for name in channels]
    if names.count(wanted) > 1:
        raise UsageError(f"The dataset has several channels called {key}. Give each by its index, from 0.")
    if wanted in names:
        return channels[names.index(wanted)], [names.index(wanted)]
    parts = [place for place, name in enumerate(names) if name.startswith(f"{wanted}_")]
    if parts and (recipe.frames == "channels" or wanted in without_colours(names)):
        return channels[parts[0]][: len(wanted)], parts
    hint = nearest(str(key), channels)
    raise UsageError(f"{key!r} is no channel of the dataset, which has {some(channels, 20)}.{hint}")


def _image(name: str, value: Any) -> Role | Missing:
    if isinstance(value, tuple | list) and len(value) == 2 and not isinstance(value[0], str | os.PathLike):
        source = ArraySource.of(f"the array of {name}", *value)
        return Role(name, [ScanFile("", "", source, folder_stem=f"scan-{source.file.version}")])
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"The channel {name} is a {type(value).__name__}. Give a path, or (array, affine).")
    # Only its folder is resolved: a link is named for its format, and what it points at need not be.
    folder, file = posixpath.split(os.fspath(value).rstrip("/"))
    path = storage.join(storage.resolve(folder or "."), file) if file.strip(".~") else storage.resolve(value)
    storage.check_utf8([path])
    cause = "There is neither a scan nor a folder of DICOM files at this path."
    scans = scan_at(path)
    return Role(name, scans) if scans else Missing(path, cause, "Check the path.", is_in_doubt=True)


def _case_id(scans: Sequence[ScanFile]) -> str:
    """What the files' names begin with, or else their folder's name. Arrays are named by their digest."""
    if arrays := [scan for scan in scans if isinstance(scan.source, ArraySource)]:
        return arrays[0].stem
    stems = [match[1] if (match := CHANNEL_FILE.fullmatch(scan.stem)) else scan.stem for scan in scans]
    shared = os.path.commonprefix(stems)  # noqa: RUF071
    if any(stem != shared for stem in stems):  # Up to a whole word: t1 and t2 share none.
        shared = shared[: max(*map(shared.rfind, "_-. "), 0)]
    folder = posixpath.basename(storage.common_folder(f"{scan.folder}/" for scan in scans))
    return composed(shared or folder or "scan")
