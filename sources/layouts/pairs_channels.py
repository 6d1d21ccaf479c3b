"""Where the channels and the label lie, once `pairs` has found one file for each image."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from voxelbeam.errors import BadFile, UsageError
from voxelbeam.recipe import Recipe
from voxelbeam.sources.cases import CaseFiles, Missing, Role, as_label, labels_of, make_cases
from voxelbeam.sources.labels import needs_label, wants_labels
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
        fewest = 1 if recipe.missing_channel == "zero" else len(wanted)
        tried = islice(holders, _FILES_TRIED)
        return next((scan for scan in tried if len(wanted & _parts(scan.source)) >= fewest), None)

    return listing.once(("parts", recipe.modalities), search)


def with_channels(
    found: list[CaseFiles], channels: Sequence[str], listing: Listing, recipe: Recipe, are_numbered: bool
) -> Iterable[CaseFiles]:
    """The cases that were `found` with one image each, with an image for each channel where there are such.

    They are the parts of a file, or nnU-Net's files `x_0000`, `x_0001`, …, which `are_numbered` says that the
    labels' names show. Otherwise one file holds all channels.
    """
    has_parts = first_with_parts(listing, recipe)
    matches = (CHANNEL_FILE.fullmatch(files.case_id) for files in found)
    if not (has_parts or are_numbered or all(match and int(match[2]) < len(channels) for match in matches)):
        return found
    alone = make_cases(found, channels[:1], recipe).cases  # Only the files that would be read can tell.
    if has_parts:
        return (_of_parts(files, case, channels, recipe) for files, case in zip(found, alone, strict=True))
    if not are_numbered and any(case.labels for case in alone):
        return found
    _check_numbers(alone, len(channels))
    return _joined(found, alone, channels, recipe)


def _parts(source: Source) -> set[str]:
    with suppress(BadFile):  # The survey reports it.
        return {part.lower() for part in parts_of(source)}
    return set()


def _of_parts(files: CaseFiles, case: Case, channels: Sequence[str], recipe: Recipe) -> CaseFiles:
    """`case` is what the `files` make as they are."""
    (image,) = files.images
    if not (isinstance(image, Role) and case.images and FORMATS[case.images[0].format].parts):
        return files
    parts = _parts(case.images[0]) if recipe.missing_channel == "zero" else set()
    images = [
        Missing(case.place, f"It has no dataset called {name}.")
        if parts and name.lower() not in parts
        else Role(image.name, [scan.read_as(part=name) for scan in image.candidates])
        for name in channels
    ]
    if case.labels or not wants_labels(recipe):
        return replace(files, images=images)
    truth = (recipe.truth or "label").strip()
    labels: list[Role] | Missing = as_label([scan.read_as(part=truth) for scan in image.candidates])
    # Only a file that may go without a label is opened here. The survey finds any other that lacks one.
    may_lack = recipe.fit_from or not needs_label(recipe, case.split)
    if may_lack and truth.lower() not in _parts(case.images[0]):
        labels = Missing("", f"It has no dataset called {truth}.")
    return replace(files, images=images, labels=labels, faults=case.faults)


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


def _joined(
    found: Sequence[CaseFiles], alone: Sequence[Case], channels: Sequence[str], recipe: Recipe
) -> Iterator[CaseFiles]:
    groups: dict[str, dict[int, CaseFiles]] = defaultdict(dict)
    for files in found:
        name, _, number = files.case_id.rpartition("_")
        groups[name][int(number)] = files
    # One RGB picture may hold all channels.
    is_one_file = all(list(group) == [0] for group in groups.values()) and all(
        FORMATS[source.format].is_picture for case in alone for source in case.images
    )
    places = {case.case_id: case.place for case in alone}
    for name, group in groups.items():
        first, *_ = members = [group[number] for number in sorted(group)]
        folder = posixpath.dirname(places[first.case_id])
        images = [
            group[number].images[0]
            if number in group
            else Missing(folder, f"The image {name}_{number:04} ({channel}) is missing.")
            for number, channel in enumerate(channels[: 1 if is_one_file else None])
        ]
        # Only the first channel's label is read. Those that nobody wants are all accounted for as such.
        unwanted = [] if wants_labels(recipe) else [role for files in members for role in labels_of(files)]
        yield replace(first, case_id=name, images=images, labels=unwanted or first.labels)
