"""Images and labels that belong together by their names, in two folders or in one; and scans without labels."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from voxelbeam.errors import UsageError, some
from voxelbeam.manifest import Notice
from voxelbeam.recipe import Recipe
from voxelbeam.sources.cases import CaseFiles, Missing, Role, as_label, best_format, make_cases, reasons_for
from voxelbeam.sources.collection import Collection, LayoutFit, Sign
from voxelbeam.sources.labels import keeps_unlabelled, named_truth, wants_labels
from voxelbeam.sources.layouts.pairing import NUMBERED_LABEL, SIDE, Key, Pair, Pairing
from voxelbeam.sources.layouts.pairs_channels import first_with_parts, with_channels
from voxelbeam.sources.listing import Listing, ScanFile
from voxelbeam.sources.names import (
    distinct_names,
    folded,
    shared_folders,
    split_of,
    suggested_split,
    without_seq,
    words_of,
)
from voxelbeam.transforms.case import Correction

LOOKS_FOR = (
    "images/ beside labels/ or masks/; x beside x_gt, x_seg, x_mask or x_label; HDF5 files of image and label; "
    "or, with --truth none, --targets or --fit-from, any scans"
)


def recognise(listing: Listing, recipe: Recipe) -> Sign | None:
    pairing = _pairing(listing, recipe)
    has_loose_dicom = _has_loose_dicom(pairing)
    for pair in pairing.labelled:
        # DICOM files alone are the dicom layout's, which reads their headers.
        telling = pair.images if has_loose_dicom else (*pair.images, *pair.labels)
        if recipe.layout == "pairs" or not all(scan.is_dicom for scan in telling):
            return Sign(pair.images[0].path, LayoutFit.DICOM if has_loose_dicom else LayoutFit.PAIRED)
    if holder := first_with_parts(listing, recipe):
        return Sign(holder.path, LayoutFit.PAIRED)
    needs_no_labels = (
        not wants_labels(recipe) or keeps_unlabelled(recipe) or recipe.fit_from or recipe.targets
    )
    if pairing.pairs and (needs_no_labels or recipe.layout == "pairs"):
        return Sign(next(iter(pairing.pairs.values())).images[0].path, LayoutFit.LOOSE_SCANS)
    return None


def _has_loose_dicom(pairing: Pairing) -> bool:
    """Whether DICOM files lie apart from the pairs, so that those may as well be meant."""
    are_paired = any(scan.is_dicom for pair in pairing.labelled for scan in pair.images)
    return any(
        not pair.labels and not (are_paired and SIDE in scope) and any(scan.is_dicom for scan in pair.images)
        for (scope, _), pair in pairing.pairs.items()
    )


def has_few_pairs(listing: Listing, recipe: Recipe) -> bool:
    """Whether some images have a label by their file's name alone, and most have none."""
    pairing = _pairing(listing, recipe)
    if any(pair.labels[0].folder != pair.images[0].folder for pair in pairing.labelled):
        return False
    return 0 < 2 * len(pairing.labelled) < len(pairing.pairs)


def collect(listing: Listing, recipe: Recipe) -> Collection:
    pairing = _pairing(listing, recipe)
    extras: dict[str, str] = {}
    pairs = dict(_wanted(pairing, listing, recipe, extras))
    if pairing.has_several_masks and recipe.classes:
        pairs = {key: _with_named_masks(pair) for key, pair in pairs.items()}
    firsts = [best_format(pair.images, {})[0] for pair in pairs.values()]
    if recipe.layout == "auto" and not pairing.labelled:
        _refuse_channels_as_cases(firsts)
    names = distinct_names([(s.folder, without_seq(s.stem) if recipe.frames else s.stem) for s in firsts])
    splits = {scope: _split(listing, scope, pair.images[0]) for (scope, _), pair in pairs.items()}
    if recipe.validation and "validation" not in splits.values():
        splits = {scope: split.replace("train", "") for scope, split in splits.items()}
    has_only_targets = recipe.targets and not (pairing.labelled or pairing.orphans or named_truth(recipe))
    found = [
        CaseFiles(
            name,
            [Role("the image", pair.images)],
            () if has_only_targets else _labels(pair),
            _subject(listing, first),
            splits[scope],
        )
        for name, first, ((scope, _), pair) in zip(names, firsts, pairs.items(), strict=True)
    ]
    channels = recipe.modalities or ("image",)
    collection = make_cases(
        with_channels(found, channels, listing, recipe, pairing.has_numbered_channels), channels, recipe
    )

    has_pictures = any(scan.is_picture for scan in firsts)
    for scan in pairing.orphans:
        if has_pictures or not scan.is_picture:
            collection.left_out.update(reasons_for([scan], "labels that no image is named after"))
    corrections = (
        Correction(
            1, "Pictures with masks are now scans with labels; --layout images builds them as before."
        ),
    )
    return replace(
        collection,
        notices=tuple(_subject_notices(found, recipe)),
        extras=extras | collection.extras,
        corrections=corrections if has_pictures else (),
    )


def _pairing(listing: Listing, recipe: Recipe) -> Pairing:
    key = "pairs", recipe.truth, recipe.fit_from, recipe.modalities, recipe.missing_channel
    return listing.once(key, lambda: Pairing(listing, recipe))


def _wanted(
    pairing: Pairing, listing: Listing, recipe: Recipe, extras: dict[str, str]
) -> Iterator[tuple[Key, Pair]]:
    """The pairs that are cases. Previews are passed over, and other extras are added to `extras`."""
    telling = pairing.labelled or pairing.pairs.values()
    has_volumes = any(not scan.is_picture for pair in telling for scan in pair.images)
    scopes = {scope for (scope, _), pair in pairing.pairs.items() if pair.labels}
    in_sides = bool(scopes) and all(SIDE in scope for scope in scopes)
    with_labels = {listing.root_of(pair.images[0].path) for pair in pairing.labelled}
    for (scope, name), pair in pairing.pairs.items():
        if not pair.labels:
            is_own_source = listing.root_of(pair.images[0].path) not in with_labels
            if has_volumes and all(scan.is_picture for scan in pair.images):
                continue
            if in_sides and SIDE not in scope and not (is_own_source and keeps_unlabelled(recipe)):
                continue  # A scan outside images/ is no case, so it is accounted for as left out.
            if scope in scopes and name.endswith("_4d"):
                extras |= reasons_for(pair.images, "time series beside their labelled frames")  # As ACDC has.
                continue
        yield (scope, name), pair


def _with_named_masks(pair: Pair) -> Pair:
    """With each label as the structure that its ending names, such as mask and mask_1."""
    start = folded(pair.images[0].stem)
    masks = [
        scan.as_mask(folded(scan.stem).removeprefix(start).strip("-_. ") or "mask") for scan in pair.labels
    ]
    return Pair(pair.images, masks)


def _labels(pair: Pair) -> list[Role] | Missing:
    remedy = "Name one's folder or ending with --truth, or keep only one."
    if any(NUMBERED_LABEL.fullmatch(scan.stem) for scan in best_format(pair.labels, {})):
        remedy = "To merge each image's masks into one class, give --classes 'lesion=*'. Or keep only one."
    roles = as_label(pair.labels, are_rivals=not any(scan.source.structure for scan in pair.labels))
    return [role._replace(if_several=remedy) for role in roles] or Missing(
        pair.images[0].path, "No label is named after it."
    )


def _split(listing: Listing, scope: str, image: ScanFile) -> str:
    """From the nearest folder that names one. A lone source's own name says nothing, as it parts no cases."""
    root = listing.root_of(image.path)
    depth = root.count("/") + (len(listing.roots) == 1)
    words = [part.removeprefix(SIDE) for part in scope.split("/")[depth:]]
    return next(filter(None, (split_of("val" if word == "va" else word) for word in reversed(words))), "")


def _subject(listing: Listing, image: ScanFile) -> str:
    """A folder whose name its scans' names begin with, as in patient001/patient001_frame01, is a subject's."""
    name = posixpath.basename(image.folder)
    is_own = re.match(rf"{re.escape(folded(name))}[-_. ]", folded(image.stem))
    is_numbered = any(letter.isdigit() for letter in name)
    return name if is_own and is_numbered and len(image.folder) > len(listing.root_of(image.path)) else ""


def _refuse_channels_as_cases(images: Sequence[ScanFile]) -> None:
    """Endings that recur together, as in a_ct, a_pet, b_ct and b_pet, may be channels and not cases."""
    endings = defaultdict(set)
    for scan in images:
        *start, ending = words_of(folded(scan.stem))
        if ending[:1].isalpha():
            endings[scan.folder, *start].add(ending)
    counts = Counter(ending for own in endings.values() if len(own) > 1 for ending in own)
    if len(recurring := sorted(ending for ending, count in counts.items() if count > 1)) > 1:
        raise UsageError(
            f"The files' names end in {some(recurring)} again and again. If those are a case's channels, name "
            "them with --modalities. If each file is a case, give --layout pairs."
        )


def _subject_notices(cases: Sequence[CaseFiles], recipe: Recipe) -> Iterator[Notice]:
    folders = Counter(
        case.case_id.rpartition("/")[0] for case in cases if not case.subject and not case.split
    )
    shared = [
        name for name, count in folders.items() if count > 1 and name and not suggested_split([name])[0]
    ]
    return shared_folders(shared, recipe)
