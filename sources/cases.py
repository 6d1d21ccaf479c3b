"""From the files that a layout has found to cases. What is missing, doubled or unwanted is settled here alone."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from voxelbeam.errors import Fault, some
from voxelbeam.recipe import Recipe
from voxelbeam.sources.collection import Collection
from voxelbeam.sources.labels import missing_label, wants_labels
from voxelbeam.sources.listing import ScanFile
from voxelbeam.sources.names import folded
from voxelbeam.transforms.case import Case, Source
from voxelbeam.transforms.formats import names_structures

UNWANTED_LABELS = "labels, which --truth none leaves out"
UNWANTED_CHANNELS = "channels that --modalities does not name"
SECOND_FORMATS = "files in a second format, beside the one that is read"


class Role(NamedTuple):
    """An image or a label, with the files that could be it. There is at least one."""

    name: str
    candidates: Sequence[ScanFile]
    if_several: str = "Keep one of them."
    """The remedy, should their formats not decide."""


class Missing(NamedTuple):
    """Stands for an image or a label that no file was found for."""

    place: str
    """Where it was looked for. For a label it may be empty, which means the case's first image."""
    cause: str
    remedy: str = "Add it."
    is_in_doubt: bool = False
    """Whether the layout sees that there may well be one, as at a misspelt path. Then no option stands in for it."""

    @property
    def fault(self) -> Fault:
        return Fault(self.place, self.cause, self.remedy)


@dataclass(frozen=True, slots=True)
class CaseFiles:
    """What a layout has found of one case. It lists the labels even under `--truth none`."""

    case_id: str
    images: Sequence[Role | Missing]
    """One for each channel, or one file that holds them all."""
    labels: Sequence[Role] | Missing = ()
    """One of class values, or one for each file of structures. Empty if the source has no place for any."""
    subject: str = ""
    split: str = ""
    faults: Sequence[Fault] = ()
    spare: Sequence[ScanFile] = ()
    """Its scans that may be channels which nobody has asked for."""
    left_out: Mapping[str, str] | None = None
    """As `Collection.left_out`."""
    suffix: str = ""
    """The one that is preferred, where the source says."""


def make_cases(found: Iterable[CaseFiles], channels: Sequence[str], recipe: Recipe) -> Collection:
    """The cases, and the reason for each of their files that is passed over."""
    collection = Collection([], tuple(channels))
    for files in found:
        case = _case(files, len(channels), recipe, collection.left_out)
        collection.cases.append(case)
        collection.left_out.update(files.left_out or {})
        collection.extras.update(reasons_for(files.spare, UNWANTED_CHANNELS, but=case))
        for role in () if wants_labels(recipe) else labels_of(files):
            collection.extras.update(reasons_for(role.candidates, UNWANTED_LABELS, but=case))
    return collection


def _case(files: CaseFiles, channels: int, recipe: Recipe, left_out: dict[str, str]) -> Case:
    """Files in a second format are added to `left_out`."""
    faults: list[Fault] = []
    images, missing = [], []
    has_an_image = any(isinstance(image, Role) for image in files.images)
    for index, image in enumerate(files.images):
        if isinstance(image, Role):
            images += _one_of(image, best_format(image.candidates, left_out, files.suffix), faults)
        elif image.is_in_doubt or not has_an_image:
            faults.append(image.fault)
        elif recipe.missing_channel == "zero":
            missing.append(index)
        else:
            remedy = f"{image.remedy} For cases that lack a channel, use --missing-channel zero."
            faults.append(replace(image.fault, remedy=remedy))
    faults += files.faults

    wanted, labels, no_label = files.labels if wants_labels(recipe) else (), [], None
    if not isinstance(wanted, Missing):
        labels = _labels(wanted, left_out, files.suffix, faults)
    elif place := wanted.place or (images[0].file.path if images else ""):
        no_label = missing_label(place, wanted.cause, wanted.remedy)
        if wanted.is_in_doubt and recipe.unlabelled == "background":
            remedy = (
                f"{wanted.remedy} While it may have a label, --unlabelled background does not apply to it."
            )
            faults.append(Fault(place, wanted.cause, remedy))

    is_one_file_for_all = channels > 1 and [image.channels for image in images] == [1]
    if is_one_file_for_all and not (faults or missing):
        images = [replace(images[0], channels=channels, take=tuple(range(channels)))]
    return Case(
        files.case_id,
        tuple(images),
        tuple(labels),
        files.subject,
        files.split,
        faults=tuple(faults),
        no_label=no_label,
        missing_channels=tuple(missing),
    )


def labels_of(files: CaseFiles) -> Sequence[Role]:
    return () if isinstance(files.labels, Missing) else files.labels


def as_label(candidates: Sequence[ScanFile], *, are_rivals: bool = True) -> list[Role]:
    """`CaseFiles.labels`, of files that may be one label in several formats, or else that are each to be read."""
    groups = [candidates] if are_rivals else [[scan] for scan in candidates]
    return [Role("the label", group) for group in groups if group]


def as_masks(scans: Sequence[ScanFile]) -> list[ScanFile]:
    """The files of a folder of masks, each as the structure that its name gives. Previews are passed over."""
    return [scan.as_mask(scan.stem) for scan in [scan for scan in scans if not scan.is_picture] or scans]


def reasons_for(scans: Iterable[ScanFile], reason: str, but: Case | None = None) -> dict[str, str]:
    """`reason` for each file of the `scans`, without those that the case `but` uses."""
    used = but.sources if but else ()
    return {file.path: reason for scan in scans if scan.source not in used for file in scan.source.files}


def best_format(candidates: Sequence[ScanFile], left_out: dict[str, str], suffix: str = "") -> list[ScanFile]:
    """Of one role's `candidates`, those with `suffix`, or else NIfTI, or else those that are no pictures.

    Volumes that are passed over are added to `left_out`. Pictures beside them are previews.
    """
    if len(candidates) < 2:
        return list(candidates)

    def rank(scan: ScanFile) -> tuple[bool, bool, bool]:
        return bool(suffix) and scan.suffix == suffix, scan.source.format == "nifti", not scan.is_picture

    best = max(map(rank, candidates))
    for scan in candidates:
        if rank(scan) != best and not scan.is_picture:
            left_out |= reasons_for([scan], SECOND_FORMATS)
    return [scan for scan in candidates if rank(scan) == best]


def _one_of(role: Role, candidates: Sequence[ScanFile], faults: list[Fault]) -> list[Source]:
    """The only one of the `candidates`, or else nothing and a fault, which is added to `faults`."""
    if len(candidates) > 1:
        cause = f"There are {len(candidates)} candidates for {role.name}: {some(scan.name for scan in candidates)}."
        faults.append(Fault(candidates[0].folder, cause, role.if_several))
    elif candidates[0].fault:
        faults.append(candidates[0].fault)
    else:
        return [candidates[0].source]
    return []


def _labels(
    roles: Sequence[Role], left_out: dict[str, str], suffix: str, faults: list[Fault]
) -> list[Source]:
    """One label of class values, or any number that name their structures."""
    scans = [scan for role in roles for scan in best_format(role.candidates, left_out, suffix)]
    groups = [[scan] for scan in scans] if all(names_structures(scan.source) for scan in scans) else [scans]
    labels = [label for group in groups for label in _one_of(roles[0], group, faults)]
    faults += _twice_named(labels)
    return labels


def _twice_named(labels: Sequence[Source]) -> list[Fault]:
    """A fault for each structure that two of a case's masks are named after."""
    paths = defaultdict(list)
    for label in labels:
        if label.structure:
            paths[folded(label.structure).strip()].append(label.file.path)
    return [
        Fault(same[0], f"There are two masks of {name}: {some(map(posixpath.basename, same))}.", "Keep one.")
        for name, same in paths.items()
        if len(same) > 1
    ]
