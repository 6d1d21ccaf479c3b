"""What layouts do alike with the files that they have found for a case."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from voxelbeam.errors import Fault, some
from voxelbeam.sources.collection import SECOND_FORMATS
from voxelbeam.sources.listing import ScanFile, pick
from voxelbeam.sources.names import folded
from voxelbeam.transforms.case import Case, Source
from voxelbeam.transforms.formats import names_structures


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


def pick_labels(candidates: Sequence[ScanFile], faults: list[Fault]) -> tuple[Source, ...]:
    """One label of class values, or any number that name their structures. Faults are added to `faults`."""
    if len(candidates) > 1 and all(names_structures(scan.source) for scan in candidates):
        return tuple(source for scan in candidates if (source := pick([scan], "the label", faults)))
    label = pick(candidates, "the label", faults)
    return (label,) if label else ()


def as_masks(scans: Sequence[ScanFile]) -> list[ScanFile]:
    """The files of a folder of masks, each as the structure that its name gives. Previews are passed over."""
    masks = [scan for scan in scans if not scan.is_picture] or scans
    return [
        scan
        if names_structures(scan.source)
        else replace(scan, source=replace(scan.source, structure=scan.stem))
        for scan in masks
    ]


def twice_named(labels: Sequence[Source]) -> list[Fault]:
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
