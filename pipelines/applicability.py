"""Refusing the options that can mean nothing for the cases that were found."""

from voxelbeam.errors import UsageError
from voxelbeam.options import flag
from voxelbeam.recipe import OPTIONS, Recipe
from voxelbeam.sources.collection import Collection
from voxelbeam.sources.labels import named_truth, wants_labels


def check_applicable(asked: Recipe, recipe: Recipe, collection: Collection, inherits_classes: bool) -> None:
    """`recipe` is what was `asked` for, with what an earlier dataset hands down."""
    if recipe.metadata and not (recipe.targets or recipe.stratify):
        raise UsageError("--metadata needs --targets or --stratify, which name the columns to take from it.")
    _check_kind(recipe, collection)
    _check_lacks(asked, recipe, collection, inherits_classes)


def _check_kind(recipe: Recipe, collection: Collection) -> None:
    if collection.kind == "images" and recipe.layout == "auto" and named_truth(recipe):
        raise UsageError(
            f"--truth {recipe.truth} names no folder or ending of masks that are named after their pictures. "
            "List each picture and its mask in a table, as PNG, TIFF, BMP or JPEG. Without masks, leave it out."
        )
    # Release 0.1.0 let --image-crop pass with volumes, and it changes nothing there.
    for name, value in recipe.model_dump(exclude_defaults=True, exclude={"image_crop"}).items():
        if collection.kind not in OPTIONS[name].kinds and (name, value) != ("crop", collection.crop):
            as_scans = ", or build them as scans with --layout pairs --truth none" * (
                OPTIONS[name].group != "labels"
            )
            raise UsageError(
                f"{flag(name)} is for volumes, and this source holds pictures. Leave it out{as_scans}."
            )


def _check_lacks(asked: Recipe, recipe: Recipe, collection: Collection, inherits_classes: bool) -> None:
    """Refuse the options for what a case lacks, where no case can lack it."""
    are_whole = all(
        len(case.images) == 1 and not (case.missing_channels or case.faults) for case in collection.cases
    )
    if asked.missing_channel == "zero" and (len(collection.channels) < 2 or are_whole):
        reason = "each of these is one file" if collection.channels[1:] else "these have only one"
        raise UsageError(
            f"--missing-channel zero is for cases that lack some of their channels, and {reason}."
        )
    for option, values in (("unlabelled", ("background", "train", "skip")), ("absent_class", ("unknown",))):
        if (value := getattr(asked, option)) not in values:
            continue
        if not wants_labels(recipe):
            raise UsageError(
                f"{flag(option)} {value} is for labelled cohorts, and --truth none reads no labels."
            )
        if not inherits_classes and not any(case.labels or case.faults for case in collection.cases):
            example = next(
                (f" Of {c.case_id}: {c.no_label.cause}" for c in collection.cases if c.no_label), ""
            )
            raise UsageError(
                f"{flag(option)} {value} is for labelled cohorts, and no case has a label.{example} Name the labels "
                "with --truth, or give --truth none in its place."
            )
