"""Where the channels and the label lie, when a layout has found one file for each image."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from voxelbeam.errors import BadFile, Fault, UsageError, some
from voxelbeam.recipe import Recipe
from voxelbeam.sources.collection import Collection, missing_label, wants_labels
from voxelbeam.sources.listing import Listing, ScanFile
from voxelbeam.sources.names import CHANNEL_FILE
from voxelbeam.transforms.case import Case, Source
from voxelbeam.transforms.formats import FORMATS, parts_of

_FILES_TRIED = 8


def first_with_parts(listing: Listing, recipe: Recipe) -> ScanFile | None:
    """A file that holds each channel as a named part, as HDF5 may, if the first few of its kind do."""

    def search() -> ScanFile | None:
        wanted = {name.lower() for name in recipe.modalities or ("image",)}
        holders = (scan for scan in listing.volumes if FORMATS[scan.source.format].parts)
        return next((scan for scan in islice(holders, _FILES_TRIED) if wanted <= _parts(scan.source)), None)

    return listing.once(("parts", recipe.modalities), search)


def with_channels(collection: Collection, listing: Listing, recipe: Recipe, are_numbered: bool) -> Collection:
    """`collection`, whose cases have one file each, with a source for each of its channels.

    They are the parts of a file, nnU-Net's files `x_0000`, `x_0001`, …, or the volumes of one file.
    `are_numbered` says that the labels' names show the second.
    """
    cases, channels = collection.cases, collection.channels
    if first_with_parts(listing, recipe):
        cases = [_of_parts(case, channels, recipe) for case in cases]
    elif are_numbered or _are_numbered(cases, len(channels)):
        _check_numbers(cases, len(channels))
        cases = _joined(cases, channels)
    take = tuple(range(len(channels)))
    if len(channels) > 1:
        cases = [
            replace(case, images=(replace(case.images[0], channels=len(take), take=take),))
            if len(case.images) == 1 and not case.faults
            else case
            for case in cases
        ]
    return replace(collection, cases=cases)


def _parts(source: Source) -> set[str]:
    with suppress(BadFile):  # The survey reports it.
        return {part.lower() for part in parts_of(source)}
    return set()


def _of_parts(case: Case, channels: Sequence[str], recipe: Recipe) -> Case:
    if not case.images or not FORMATS[case.images[0].format].parts:
        return case
    file = case.images[0]
    case = replace(case, images=tuple(replace(file, part=name) for name in channels))
    if case.labels or not wants_labels(recipe):
        return case
    truth = (recipe.truth or "label").strip()
    # Only a file that may go without a label is opened here. The survey finds any other that lacks one.
    may_lack = case.split == "test" or recipe.unlabelled == "test" or recipe.fit_from
    if may_lack and truth.lower() not in _parts(file):
        return replace(case, no_label=missing_label(file.file.path, f"It has no dataset called {truth}."))
    return replace(case, labels=(replace(file, part=truth),), no_label=None)


def _are_numbered(cases: Sequence[Case], channels: int) -> bool:
    matches = [CHANNEL_FILE.fullmatch(case.case_id) for case in cases]
    return not any(case.labels for case in cases) and all(m and int(m[2]) < channels for m in matches)


def _check_numbers(cases: Sequence[Case], channels: int) -> None:
    for case in cases:
        if not (match := CHANNEL_FILE.fullmatch(case.case_id)):
            cause = "Its name does not end in a channel's number, although other images' names do."
            raise BadFile(case.place, cause, "Add _0000 to it, or list the cases in a table.")
        if int(match[2]) >= channels:
            raise UsageError(
                f"{case.place} is a further channel of {match[1]}. Name all channels with --modalities, "
                "in the order of their numbers."
            )


def _joined(cases: Sequence[Case], channels: Sequence[str]) -> list[Case]:
    groups: dict[str, dict[int, Case]] = defaultdict(dict)
    for case in cases:
        name, _, number = case.case_id.rpartition("_")
        groups[name][int(number)] = case
    # One RGB picture may hold all channels.
    is_one_file = all(len(group) == 1 and 0 in group for group in groups.values()) and all(
        FORMATS[source.format].is_picture for case in cases for source in case.images
    )
    joined = []
    for name, group in groups.items():
        first, members = group[min(group)], [group[number] for number in sorted(group)]
        faults = [fault for case in members for fault in case.faults]
        if not is_one_file and (lacking := [n for n in range(len(channels)) if n not in group]):
            cause = f"The image {some(f'{name}_{n:04} ({channels[n]})' for n in lacking)} is missing."
            faults.append(Fault(posixpath.dirname(first.place), cause, "Add it."))
        images = tuple(source for case in members for source in case.images)
        joined.append(replace(first, case_id=name, images=images, faults=tuple(faults)))
    return joined
