"""`dataset.json`, as the Decathlon, MONAI and both versions of nnU-Net write it."""

import os
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from voxelbeam.errors import BadFile
from voxelbeam.recipe import MAX_CLASS
from voxelbeam.sources.names import unnamed_channels
from voxelbeam.sources.written_paths import locate
from voxelbeam.text import read_json

_LISTS = {"training": "", "validation": "validation", "test": "test", "testing": "test"}
_COUNTS = {"numtraining": "", "numvalidation": "validation", "numtest": "test"}
_STANDARD_READERS = {
    *("simpleitkio", "simpleitkiowithreorient", "nibabelio", "nibabeliowithreorient"),
    *("naturalimage2dio", "tiff3dio"),
}


@dataclass(frozen=True, slots=True)
class ListedCase:
    split: str
    """Empty for training, from which a validation split may still be drawn."""
    images: tuple[str, ...]
    label: str | None
    name: str = ""
    """Given only under nnU-Net's key `dataset`."""


@dataclass(frozen=True)
class DatasetJson:
    path: str
    channels: tuple[str, ...]
    labels: dict[int, str]
    ignore_label: int | None
    listed: list[ListedCase]
    counts: dict[str, int]
    """How many cases it says that each split has."""
    file_ending: str
    is_nnunet: bool
    unread: tuple[str, ...]
    """A sentence on each key that may change its meaning and cannot be followed."""

    @property
    def root(self) -> str:
        return posixpath.dirname(self.path)


def read_task(path: str) -> DatasetJson:
    """The task that the file at `path` describes. Raises `BadFile` with the key that is wrong."""
    keys = _keys(read_json(path))
    listed = list(_listed_cases(keys, path))
    channels = _channels(keys, listed, path)
    try:
        labels = _labels(keys.get("labels") or {})
    except (ValueError, TypeError, AttributeError, OverflowError):
        cause = f'Its "labels" do not pair names with whole numbers from 0 to {MAX_CLASS}.'
        raise BadFile(path, cause, 'Write them as in {"background": 0} or {"0": "background"}.') from None
    ignored = [value for value, name in labels.items() if name.lower() == "ignore"]
    if len(ignored) > 1:
        raise BadFile(path, 'Its label "ignore" has several values.', "Give it one.")
    counts = {split: str(keys.get(key)).strip() for key, split in _COUNTS.items()}
    ending = str(keys.get("file_ending") or "").strip().lower()
    return DatasetJson(
        path,
        channels,
        labels,
        next(iter(ignored), None),
        listed,
        {split: int(count) for split, count in counts.items() if count.isdecimal() and len(count) < 19},
        ending and "." + ending.lstrip("."),
        "channel_names" in keys,
        tuple(_unread(keys)),
    )


def lists_cases(path: str) -> bool:
    """Whether the file at `path` is JSON that gives the paths of cases."""
    try:
        return next(_listed_cases(_keys(read_json(path)), path), None) is not None
    except BadFile:
        return False


def _keys(value: Any) -> dict[str, Any]:
    return {key.strip().lower(): own for key, own in value.items()} if isinstance(value, dict) else {}


def _channels(keys: dict[str, Any], listed: list[ListedCase], path: str) -> tuple[str, ...]:
    if listed and not keys.keys() & {"channel_names", "modality"}:  # As in MONAI's lists.
        return unnamed_channels(len(listed[0].images))
    try:
        named = keys.get("channel_names") or keys["modality"]
        named = [named] if isinstance(named, str) else named
        numbered = (
            dict(enumerate(named)) if isinstance(named, list) else {int(n): v for n, v in named.items()}
        )
        channels = tuple(numbered[number].strip() for number in range(max(len(numbered), 1)))
        if not all(channels):
            raise ValueError(channels)
    except (KeyError, ValueError, AttributeError):
        cause = 'It does not name the channels, from 0 up, under "modality" or "channel_names".'
        raise BadFile(path, cause, 'Write them as in "channel_names": {"0": "CT"}.') from None
    return channels


def _labels(written: Any) -> dict[int, str]:
    if all(key.strip().isdecimal() and isinstance(name, str) for key, name in written.items()):
        names = {int(key): name.strip() for key, name in written.items()}
    else:
        # nnU-Net's regions list several values under one name. The smallest region names a value.
        regions = {name: value if isinstance(value, list) else [value] for name, value in written.items()}
        widest_first = sorted(regions.items(), key=lambda region: -len(region[1]))
        names = {_whole(value): name.strip() for name, values in widest_first for value in values}
    if not all(0 <= value <= MAX_CLASS for value in names):
        raise ValueError(names)
    return dict(sorted(names.items()))


def _whole(value: Any) -> int:
    if float(value) != int(value):
        raise ValueError(value)
    return int(value)


def _listed_cases(keys: dict[str, Any], path: str) -> Iterator[ListedCase]:
    named = keys.get("dataset")
    if isinstance(named, dict):  # It takes the place of "training".
        for name, item in named.items():
            yield _listed_case(item, "", path, f'"dataset" gives {name}', name.strip())
    for key, split in _LISTS.items():
        items = keys.get(key)
        if isinstance(items, list) and (split or not isinstance(named, dict)):
            for number, item in enumerate(items, start=1):
                if item:
                    case = _listed_case(item, split, path, f'"{key}" gives its item {number}')
                    # The Decathlon's lists hold some of macOS's hidden files.
                    yield from [case] * (not posixpath.basename(case.images[0]).startswith("."))


def _listed_case(item: Any, split: str, path: str, place: str, name: str = "") -> ListedCase:
    keys = _keys(item) if isinstance(item, dict) else {"image": item}
    images, label = keys.get("images") or keys.get("image"), keys.get("label") or None
    images = images if isinstance(images, list) and images else [images]
    if not all(isinstance(one, str) and one.strip() for one in (*images, label or images[0])):
        remedy = 'Write each case as in {"image": "imagesTr/a.nii.gz", "label": "labelsTr/a.nii.gz"}.'
        raise BadFile(path, f"Its {place} no path for an image or the label.", remedy)

    def located(written: str) -> str:
        # nnU-Net fills in environment variables under "dataset".
        return locate(os.path.expandvars(written.strip()) if name else written.strip(), path)

    return ListedCase(split, tuple(map(located, images)), label and located(label), name)


def _unread(keys: dict[str, Any]) -> Iterator[str]:
    reader = str(keys.get("overwrite_image_reader_writer") or "")
    if reader and reader.lower() not in _STANDARD_READERS:
        yield f"It names the reader {reader}, which is not run: the files are read as their format says."
    training = keys.get("training")
    if isinstance(training, list) and any("fold" in _keys(item) for item in training):
        yield 'The "fold" of its cases is not read. To keep those folds, give them with --splits and --folds.'
