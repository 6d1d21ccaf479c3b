"""An image in colour is three channels: where a layout has the channel `x`, they are `x_red`, `x_green`, `x_blue`."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from voxelbeam.errors import BadFile, some
from voxelbeam.manifest import notice
from voxelbeam.recipe import Recipe
from voxelbeam.sources.collection import Collection
from voxelbeam.transforms.case import Case, Source
from voxelbeam.transforms.formats import FORMATS, channels_of
from voxelbeam.transforms.formats.scan import RGB

_ALL_COLOURS = (0, 1, 2)
_FILES_TRIED = 16


def without_colours(names: Sequence[str]) -> tuple[str, ...]:
    """Channel `names` with each `x_red, x_green, x_blue` folded back into `x`."""
    folded, rest = [], list(names)
    while rest:
        stem = rest[0].removesuffix("_red")
        is_rgb = rest[:3] == _coloured(stem)
        folded.append(stem if is_rgb else rest[0])
        del rest[: 3 if is_rgb else 1]
    return tuple(folded)


def with_colours(collection: Collection, recipe: Recipe, earlier: Sequence[str]) -> Collection:
    """`collection`, with three channels for each one whose files are RGB pictures.

    The first files tell, unless `recipe.modalities` names the colours. Programs save grey pictures as RGB and the other
    way round, so pictures follow the channels of any `earlier` dataset.
    """
    count = len(collection.channels)
    whole = [case for case in collection.cases if _has_a_file_for_each(case, count)]

    def files_of(index: int) -> Iterable[Source]:
        return (case.placed_images[index] for case in whole if index not in case.missing_channels)

    theirs = without_colours(earlier)
    mixed: list[str] = []

    def has_colours(index: int, name: str) -> bool:
        if set(_coloured(name)) <= set(recipe.modalities or ()):
            return True
        if len(theirs) == count and _are_pictures(list(files_of(index))):
            return theirs[index] not in earlier
        tried = _tried(files_of(index), recipe)
        in_colour = [path for path, is_rgb in tried.items() if is_rgb]
        mixed.extend(in_colour if len(in_colour) < len(tried) else ())
        return bool(in_colour)

    is_rgb = [has_colours(index, name) for index, name in enumerate(collection.channels)]
    if not any(is_rgb):
        return collection

    def widened(case: Case) -> Case:
        if not _has_a_file_for_each(case, count):
            return case
        images = (
            replace(source, channels=3, take=_ALL_COLOURS) if is_rgb[index] else source
            for index, source in case.placed_images.items()
        )
        return replace(case, images=tuple(images))

    channels = [
        (index, own)
        for index, name in enumerate(collection.channels)
        for own in (_coloured(name) if is_rgb[index] else [name])
    ]
    notices = list(collection.notices)
    if mixed:
        message = (
            f"Some pictures are grey, but others are RGB, such as {some(mixed, 3)}. So all get three channels. "
            "If none has colour, save those as grey."
        )
        notices.append(notice("grey_among_rgb", message))
    cases = list(map(widened, collection.cases))
    return replace(collection, cases=cases, notices=tuple(notices)).with_channels(channels)


def _coloured(name: str) -> list[str]:
    return [f"{name}_{colour}" for colour in RGB]


def _has_a_file_for_each(case: Case, channels: int) -> bool:
    wanted = channels - len(case.missing_channels)
    return len(case.images) == wanted and all(source.channels == 1 for source in case.images)


def _are_pictures(sources: Sequence[Source]) -> bool:
    return bool(sources) and all(FORMATS[source.format].is_picture for source in sources)


def _tried(sources: Iterable[Source], recipe: Recipe) -> dict[str, bool]:
    """Whether each of the first files is in colour, by its path. Other formats than pictures and DICOM never are."""
    found = {}
    for source in islice(sources, _FILES_TRIED):
        is_dicom = source.format == "dicom"
        if is_dicom and not source.part:  # One file of a series tells, without the headers of all.
            source = replace(source, others=())
        if is_dicom or FORMATS[source.format].is_picture:
            with suppress(BadFile):  # The survey reports it.
                found[source.file.path] = channels_of(source, recipe) == RGB
    return found
