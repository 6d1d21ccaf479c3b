"""All that the driver does before the graph: list names, split them, and settle the job."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from voxelbeam.errors import UsageError, nearest, some
from voxelbeam.manifest import LeftOut, Manifest, Notice, notice
from voxelbeam.pipelines.channels import channel_specs, per_channel
from voxelbeam.pipelines.fingerprint import fingerprint_of, identity_of
from voxelbeam.pipelines.inheritance import (
    HeldCase,
    Inheritance,
    check_channels,
    check_classes,
    unnamed_classes,
)
from voxelbeam.pipelines.label_checks import has_structures, with_label_options
from voxelbeam.recipe import OPTIONS, Recipe, flag
from voxelbeam.sources import layouts
from voxelbeam.sources.collection import Collection
from voxelbeam.sources.file_map import FileMap, map_here
from voxelbeam.sources.labels import named_truth, with_labels_agreed
from voxelbeam.sources.listing import Listing
from voxelbeam.sources.splits import assign_splits
from voxelbeam.sources.targets import attach_targets
from voxelbeam.storage import common_folder
from voxelbeam.transforms.case import Case
from voxelbeam.transforms.job import Job
from voxelbeam.transforms.kinds import kind_named
from voxelbeam.transforms.scan.settings import ChannelSpec, ScanSettings

_PATHS_KEPT = 20


@dataclass(frozen=True)
class Prepared:
    job: Job
    cases: list[Case]
    """Those to survey. Running the graph uses the list up."""
    unchanged: list[Case]
    """When appending: those that the dataset holds already, from the same files."""
    left_out: tuple[LeftOut, ...]
    """With all of their paths, where the job has the first few."""
    corrections: tuple[str, ...]
    """Each way in which release 0.1.0 read this layout wrongly."""


def prepare(
    sources: Sequence[object],
    out: str,
    asked: Recipe,
    appended_to: Manifest | None = None,
    map_files: FileMap = map_here,
) -> Prepared:
    inheritance = Inheritance.resolve(asked, out, appended_to)
    inherited = inheritance.inherited
    layout, collection = layouts.collect(
        Listing.of(sources, map_files), inheritance.recipe, inheritance.layout
    )
    notices = [*collection.notices, *check_channels(collection, inherited, asked)]
    recipe = with_label_options(collection.cases, asked, inheritance)
    names = [channel.name for channel in inherited.channels] or collection.channels
    channels = channel_specs(names, collection, recipe)
    recipe = _with_defaults(recipe, layout, collection, channels)
    check_classes(collection, recipe, inherited)
    notices += unnamed_classes(collection, asked, inherited)

    held_splits = {split for _, split in inheritance.splits.cases.values()} if inheritance.splits else set()
    cases = with_labels_agreed(collection.cases, held_splits, bool(inherited.labels))
    assignment = assign_splits(cases, recipe, inheritance.splits)
    targeted = attach_targets(assignment.cases, collection, recipe, inherited.targets)
    notices += [*assignment.notices, *targeted.notices, *_changed_targets(targeted.cases, inheritance.held)]
    cases, unchanged = _identified(targeted.cases, inheritance.held)
    job = Job(
        out=out,
        fingerprint=fingerprint_of(recipe, collection.classes, collection.fill, cases, inherited.fingerprint),
        kind=kind_named(collection.kind).stored_kind(recipe),
        settings=ScanSettings(asked, recipe, channels, collection.classes, inherited),
        split_cutoffs=assignment.cutoffs,
        notices=tuple(notices),
        left_out=tuple(
            left.model_copy(update={"paths": left.paths[:_PATHS_KEPT]}) for left in collection.accounts
        ),
        targets=tuple(targeted.targets),
        has_structures=has_structures(cases),
        append=appended_to is not None,
    )
    return Prepared(job, cases, unchanged, collection.accounts, collection.corrections)


def _with_defaults(
    recipe: Recipe, layout: str, collection: Collection, channels: Sequence[ChannelSpec]
) -> Recipe:
    _check_applicable(recipe, collection)
    names = tuple(channel.name for channel in channels)
    defaults: dict[str, object] = {"layout": layout}
    if recipe.validation is None and not recipe.folds:
        defaults["validation"] = kind_named(collection.kind).DEFAULT_VALIDATION
    if recipe.ignore_label is None:
        defaults["ignore_label"] = collection.ignore_label
    if recipe.crop == "auto":
        defaults["crop"] = collection.crop
    if channels:
        defaults |= {"modalities": names, "normalize": tuple(channel.method for channel in channels)}
    if recipe.align:
        defaults["align"] = _aligned_channel(recipe.align, names, collection.channels)
    if recipe.mean and recipe.std:
        defaults |= {
            "mean": per_channel(recipe.mean, "mean", names),
            "std": per_channel(recipe.std, "std", names),
        }
    return recipe.model_copy(update=defaults)


def _check_applicable(recipe: Recipe, collection: Collection) -> None:
    if recipe.metadata and not recipe.targets:
        raise UsageError("--metadata needs --targets, which names the columns to take from it.")
    if collection.kind == "images" and recipe.layout == "auto" and named_truth(recipe):
        raise UsageError(
            f"--truth {recipe.truth} names no folder or ending of masks that are named after their pictures. "
            "List each picture and its mask in a table, as PNG, TIFF, BMP or JPEG. Without masks, leave it out."
        )
    # Release 0.1.0 let --image-crop pass with volumes, and it changes nothing there.
    for name, value in recipe.model_dump(exclude_defaults=True, exclude={"image_crop"}).items():
        if collection.kind not in OPTIONS[name].kinds and (name, value) != ("crop", collection.crop):
            raise UsageError(f"{flag(name)} is for volumes, and this source holds pictures. Leave it out.")


def _aligned_channel(asked: str, names: Sequence[str], in_source: Sequence[str]) -> str:
    """The stored name of the channel that `--align` names, by that name or by the source's."""
    stored = {
        own.casefold(): name
        for own, name in [*zip(in_source, names, strict=True), *zip(names, names, strict=True)]
    }
    if asked.casefold() not in stored:
        raise UsageError(f"--align {asked}: the channels are {some(names, 20)}.{nearest(asked, names)}")
    return stored[asked.casefold()]


def _identified(cases: Sequence[Case], held: dict[str, HeldCase]) -> tuple[list[Case], list[Case]]:
    """The cases to survey, and those that the dataset holds unchanged."""
    base = common_folder(file.path for case in cases for file in case.files)
    to_survey: list[Case] = []
    unchanged: list[Case] = []
    listed = {case.case_id for case in cases} if held else set()
    unlisted = {known.paths: known for case_id, known in held.items() if case_id not in listed}
    for case in cases:
        known = held.get(case.case_id) or (unlisted.get(hash(case.recorded_paths)) if unlisted else None)
        case = replace(case, identity=identity_of(case, base), stored=known.voxels if known else None)
        is_unchanged = known and known.identity == case.identity and not case.faults
        (unchanged if is_unchanged else to_survey).append(case)
    return to_survey, unchanged


def _changed_targets(cases: Sequence[Case], held: dict[str, HeldCase]) -> list[Notice]:
    changed = [
        case.case_id for case in cases if case.case_id in held and held[case.case_id].targets != case.targets
    ]
    message = "Some cases that the dataset holds now have other targets. It keeps the old: use --overwrite for the new."
    return [notice("known_targets", message, changed)] if changed else []
