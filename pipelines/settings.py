"""From the sources and the options to the cases, and to the settings that each is read by. No job or OUT is needed."""

import glob
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from voxelbeam.errors import UsageError, nearest, plural, some
from voxelbeam.manifest import Method
from voxelbeam.options import flag
from voxelbeam.pipelines.applicability import check_applicable
from voxelbeam.pipelines.inheritance import (
    PLACEHOLDER,
    Inheritance,
    check_channels,
    check_classes,
    unnamed_classes,
    with_missing_frames,
)
from voxelbeam.recipe import Recipe
from voxelbeam.sources import layouts
from voxelbeam.sources.collection import Collection
from voxelbeam.sources.file_map import FileMap, map_here
from voxelbeam.sources.listing import Listing
from voxelbeam.transforms.case import Case
from voxelbeam.transforms.formats import names_structures
from voxelbeam.transforms.formats.scan import AIR
from voxelbeam.transforms.scan.settings import ChannelSpec, ScanSettings

T = TypeVar("T")
_DEFAULT_VALIDATION = {"volumes": 1 / 11, "images": 0.0}


def find_cases(
    sources: Sequence[object], asked: Recipe, inheritance: Inheritance, map_files: FileMap = map_here
) -> tuple[Collection, ScanSettings]:
    """Raises `UsageError` where the options do not suit the sources, or those do not suit an earlier dataset."""
    listing = Listing.of(sources, map_files)
    theirs = tuple(channel.name for channel in inheritance.inherited.channels)
    layout, collection = layouts.collect(listing, inheritance.recipe, inheritance.layout, theirs)
    is_unnamed = collection.channels == ("image",) and not inheritance.recipe.modalities
    if asked.fit_from and inheritance.layout == "decathlon" and theirs[1:] and is_unnamed:
        # A task's own files, without its dataset.json: their fourth axis or their numbers mean what they did there.
        named = inheritance.recipe.model_copy(update={"modalities": theirs})
        layout, collection = layouts.collect(listing, named, inheritance.layout)
    return settle_cases(layout, collection, asked, inheritance)


def settle_cases(
    layout: str, collection: Collection, asked: Recipe, inheritance: Inheritance
) -> tuple[Collection, ScanSettings]:
    """The rest of `find_cases`, once a layout has collected them."""
    inherited = inheritance.inherited
    collection = with_missing_frames(collection, inherited)
    notices = [*collection.notices, *check_channels(collection, inherited, asked)]
    recipe = _with_label_options(collection.cases, asked, inheritance)
    names = [channel.name for channel in inherited.channels] or collection.channels
    channels = _channel_specs(names, collection, recipe)
    check_applicable(asked, recipe, collection, bool(inherited.labels))
    recipe = _with_defaults(recipe, layout, collection, channels)
    check_classes(collection, recipe, inherited)
    notices += unnamed_classes(collection, asked, inherited)
    settings = ScanSettings(asked, recipe, channels, collection.classes, inherited)
    return replace(collection, notices=tuple(notices)), settings


def has_structures(cases: Sequence[Case]) -> bool:
    return any(names_structures(label) for case in cases for label in case.labels)


def _with_label_options(cases: Sequence[Case], asked: Recipe, inheritance: Inheritance) -> Recipe:
    """The recipe with only that of `--classes` and `--label-map` which suits these labels."""
    recipe, theirs = inheritance.recipe, inheritance.inherited.labels[1:]
    if has_structures(cases):
        if asked.label_map:
            raise UsageError("These labels are named structures, which have no values to map. Use --classes.")
        if not recipe.classes and any(PLACEHOLDER.fullmatch(label.name) for label in theirs):
            raise UsageError(
                "These labels are named structures, and the earlier dataset's classes have no names to match. "
                "Say which structure is which class with --classes."
            )
        by_name = {label.name: (glob.escape(label.name),) for label in theirs}
        return recipe.model_copy(update={"label_map": None, "classes": recipe.classes or by_name or None})
    if not any(case.labels for case in cases):
        return recipe
    if asked.classes:
        raise UsageError(
            "These labels hold values, and name no structures for --classes to pick. Use --label-map."
        )
    return recipe.model_copy(update={"classes": None})


def _channel_specs(names: Sequence[str], collection: Collection, recipe: Recipe) -> tuple[ChannelSpec, ...]:
    """`names` are the collection's, or an earlier dataset's for the same channels."""
    specs, clips = [], _clips(names, recipe)
    for index, name in enumerate(names):
        asked = _per_channel(recipe.normalize, "normalize", names)[index]
        named_ct = _is_called(name, "ct", recipe)
        automatic: Method = "ct" if named_ct and collection.normalize != "none" else collection.normalize
        if recipe.mean:
            automatic = "global"
        elif collection.methods:
            automatic = collection.methods[index] or automatic
        method = automatic if asked == "auto" else asked
        ct = named_ct or method == "ct"
        fill = collection.fill[index] if collection.fill else AIR if ct else 0.0
        mask = "label" if method == "ct" else recipe.mask
        unit = "SUV" if _is_called(name, "suv", recipe) and recipe.pet == "suv" else ""
        specs.append(ChannelSpec(name, method, ct, mask, fill, clips[index], unit))
    return tuple(specs)


def _clips(names: Sequence[str], recipe: Recipe) -> list[tuple[float, float] | None]:
    """Each channel's. One that `--clip` names itself wins over that of the scan whose frame it is."""
    if not isinstance(recipe.clip, dict):
        return [recipe.clip] * len(names)
    clips: list[tuple[float, float] | None] = [None] * len(names)
    for asked in sorted(recipe.clip, key=len) if names else ():
        named = [index for index, name in enumerate(names) if _is_called(name, asked, recipe)]
        if not named:
            raise UsageError(f"--clip {asked}: the channels are {some(names, 20)}.{nearest(asked, names)}")
        for index in named:
            clips[index] = recipe.clip[asked]
    return clips


def _is_called(channel: str, name: str, recipe: Recipe) -> bool:
    """Whether a channel has this name, or is a frame of a scan that has."""
    channel, name = channel.casefold(), name.casefold()
    return channel == name or (recipe.frames == "channels" and channel.startswith(f"{name}_"))


def _per_channel(values: tuple[T, ...], option: str, names: Sequence[str]) -> tuple[T, ...]:
    if len(values) not in (1, len(names)):
        raise UsageError(
            f"{flag(option)} has {plural(len(values), 'value')}. Give one, or one for each of {some(names, 20)}."
        )
    return values * len(names) if len(values) == 1 else values


def _with_defaults(
    recipe: Recipe, layout: str, collection: Collection, channels: Sequence[ChannelSpec]
) -> Recipe:
    names = tuple(channel.name for channel in channels)
    defaults: dict[str, object] = {"layout": layout}
    if recipe.validation is None and not recipe.folds:
        defaults["validation"] = _DEFAULT_VALIDATION[collection.kind]
    if recipe.ignore_label is None:
        defaults["ignore_label"] = collection.ignore_label
    if recipe.crop == "auto":
        defaults["crop"] = "none" if recipe.resize else collection.crop
    if channels:
        defaults |= {"modalities": names, "normalize": tuple(channel.method for channel in channels)}
    if isinstance(recipe.clip, dict):
        defaults["clip"] = {channel.name: channel.clip for channel in channels if channel.clip}
    if recipe.align:
        defaults["align"] = _aligned_channel(recipe.align, names, collection.channels)
    if recipe.mean and recipe.std:
        defaults |= {
            "mean": _per_channel(recipe.mean, "mean", names),
            "std": _per_channel(recipe.std, "std", names),
        }
    return recipe.model_copy(update=defaults)


def _aligned_channel(asked: str, names: Sequence[str], in_source: Sequence[str]) -> str:
    """The stored name of the channel that `--align` names, by that name or by the source's."""
    stored = {
        own.casefold(): name
        for own, name in [*zip(in_source, names, strict=True), *zip(names, names, strict=True)]
    }
    if asked.casefold() not in stored:
        raise UsageError(f"--align {asked}: the channels are {some(names, 20)}.{nearest(asked, names)}")
    return stored[asked.casefold()]
