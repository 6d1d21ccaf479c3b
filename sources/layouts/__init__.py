"""Layouts. A new one is a module with what `collection.Layout` asks for, and a line in this table."""

from collections.abc import Sequence
from dataclasses import replace

from voxelbeam import storage
from voxelbeam.errors import DataError, Fault, UsageError
from voxelbeam.recipe import Recipe
from voxelbeam.sources.accounting import account
from voxelbeam.sources.collection import Collection, Layout, LayoutFit, Sign
from voxelbeam.sources.colours import with_colours, without_colours
from voxelbeam.sources.frames import with_frames
from voxelbeam.sources.layouts import (
    bids,
    brats,
    decathlon,
    dicom,
    folders,
    images,
    oai,
    pairs,
    table,
    tfrecord,
)
from voxelbeam.sources.listing import Listing
from voxelbeam.sources.names import composed, split_notices
from voxelbeam.sources.no_cases import explain
from voxelbeam.storage import check_utf8
from voxelbeam.transforms.case import Case

LAYOUTS: dict[str, Layout] = {
    "brats": brats,
    "folders": folders,
    "oai": oai,
    "decathlon": decathlon,
    "bids": bids,
    "table": table,
    "tfrecord": tfrecord,
    "pairs": pairs,
    "dicom": dicom,
    "images": images,
}
# These are slow to recognise, so they are not asked once a better fit than their best is known.
_BEST_FIT = {"pairs": LayoutFit.PAIRED, "dicom": LayoutFit.DICOM, "images": LayoutFit.PAIRED}
_FROM_FOLDERS = ("brats", "folders", "oai", "bids", "pairs", "images")  # No list of theirs says more.


def collect(
    listing: Listing, recipe: Recipe, earlier_layout: str | None = None, earlier_channels: Sequence[str] = ()
) -> tuple[str, Collection]:
    """The layout's name, and its cases: sorted, each once, and with every other file accounted for.

    The earlier dataset is one that is appended to or fitted from. Its layout wins wherever it fits.
    """
    if recipe.layout not in ("auto", *LAYOUTS):
        raise UsageError(f"There is no layout {recipe.layout}.")
    asked = recipe
    if recipe.modalities and any(scan.is_picture for scan in listing.scans):
        recipe = recipe.model_copy(update={"modalities": without_colours(recipe.modalities)})
    signs = _signs(listing, recipe, earlier_layout)
    if name := _chosen(signs, earlier_layout):
        name, recipe = _as_earlier(name, recipe, earlier_layout)
        collection = LAYOUTS[name].collect(listing, recipe)
        if collection.cases:
            collection = _accounted(name, collection, signs, listing, recipe)
            collection = with_colours(_each_once(collection), asked, earlier_channels)
            if recipe.frames and name != "dicom":  # That has made its frames from their headers.
                collection = _each_once(with_frames(collection, listing, recipe))
            return name, collection
    message = explain(listing, {name: layout.LOOKS_FOR for name, layout in _allowed(recipe).items()})
    if earlier_layout and recipe.truth:
        message += (
            f"\nLabels were looked for by --truth {recipe.truth}. The earlier dataset's --truth holds unless "
            "you give another."
        )
    raise DataError(message)


def _allowed(recipe: Recipe) -> dict[str, Layout]:
    return LAYOUTS if recipe.layout == "auto" else {recipe.layout: LAYOUTS[recipe.layout]}


def _signs(listing: Listing, recipe: Recipe, earlier_layout: str | None) -> dict[str, Sign]:
    if recipe.layout == "auto" and (tables := dicom.index_tables(listing)):
        return {"dicom": Sign(tables[0], LayoutFit.DECLARED)}
    signs: dict[str, Sign] = {}
    for name, layout in _allowed(recipe).items():
        best = max((sign.fit for sign in signs.values()), default=0)
        if name != earlier_layout and best > _BEST_FIT.get(name, LayoutFit.DECLARED):
            continue
        if sign := layout.recognise(listing, recipe):
            signs[name] = sign
    if "brats" in signs and "folders" in signs:  # They find the same cases.
        signs["brats"] = max(signs["brats"], signs.pop("folders"), key=lambda sign: sign.fit)
    return signs


def _chosen(signs: dict[str, Sign], earlier_layout: str | None) -> str | None:
    best = max((sign.fit for sign in signs.values()), default=0)
    fitting = [name for name, sign in signs.items() if sign.fit == best]
    if earlier_layout in fitting or (
        earlier_layout in signs and signs[earlier_layout].fit >= LayoutFit.PAIRED
    ):
        return earlier_layout
    if len(fitting) > 1:
        found = " and ".join(f"{name} ({signs[name].path})" for name in fitting)
        raise UsageError(f"The source fits more than one layout: {found}. Choose one with --layout.")
    return next(iter(fitting), None)


def _as_earlier(name: str, recipe: Recipe, earlier_layout: str | None) -> tuple[str, Recipe]:
    """The layout and the recipe under which new cases mean what the earlier dataset's did."""
    if recipe.layout == "auto" and earlier_layout and {name, earlier_layout} <= {"brats", "folders"}:
        return earlier_layout, recipe.model_copy(update={"layout": earlier_layout})
    if earlier_layout == "dicom" != name and recipe.modalities:  # Its patterns were for descriptions.
        channels = tuple(item.partition("=")[0].strip() for item in recipe.modalities)
        return name, recipe.model_copy(update={"modalities": channels})
    return name, recipe


def _accounted(
    name: str, collection: Collection, signs: dict[str, Sign], listing: Listing, recipe: Recipe
) -> Collection:
    mixed = split_notices(listing, recipe, collection.cases) if name in _FROM_FOLDERS else ()
    unread = {
        sign.path: f"lists of cases, which only --layout {other} reads"
        for other, sign in signs.items()
        if other != name and sign.fit == LayoutFit.LISTED
    }
    notices, left_out = (*collection.notices, *mixed), collection.left_out | unread
    return account(listing, name, replace(collection, notices=notices, left_out=left_out))


def _each_once(collection: Collection) -> Collection:
    unique: dict[str, Case] = {}
    for case in collection.cases:
        check_utf8([case.place, *(file.path for source in case.sources for file in source.files)])
        if not (case.case_id + case.subject).isascii():
            case = replace(case, case_id=composed(case.case_id), subject=composed(case.subject))
        first = unique.setdefault(case.case_id, case)
        if first is not case and _resolved_files(first) != _resolved_files(case):
            cause = f"This case name occurs twice: here, and at {case.place}."
            fault = Fault(first.place, cause, "Rename or remove one of them.")
            unique[case.case_id] = replace(first, faults=(*first.faults, fault))
    return replace(collection, cases=[unique[case_id] for case_id in sorted(unique)])


def _resolved_files(case: Case) -> object:
    """The same for one case that is reached by two routes."""
    files = [
        (storage.resolve(source.file.path), source.offset, source.part, source.take)
        for source in case.sources
    ]
    return files or case.place, case.split, case.subject, case.duplicates
