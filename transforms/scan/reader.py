"""A case as oriented, resampled and checked arrays. Both passes read through here, so they cannot disagree."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from math import prod

import numpy as np

from voxelbeam.errors import BadFile, Faults, FaultyCases, plural
from voxelbeam.geometry import Spacing, in_millimetres
from voxelbeam.transforms.case import Case, Correction, Source
from voxelbeam.transforms.formats import open_scan
from voxelbeam.transforms.formats.scan import NAME_FRAMES, Scan
from voxelbeam.transforms.plausibility.cohort import one_is_placeholder
from voxelbeam.transforms.scan import memory
from voxelbeam.transforms.scan.label_reader import LabelReader, check_alone, stand_in
from voxelbeam.transforms.scan.placement import CaseGrid, oriented_axes
from voxelbeam.transforms.scan.settings import ScanSettings
from voxelbeam.transforms.scan.structures import class_of, structures_of
from voxelbeam.transforms.scan.volume import Volume, Voxels
from voxelbeam.transforms.voxels.alignment import Alignment
from voxelbeam.transforms.voxels.arrays import Array, narrowed
from voxelbeam.transforms.voxels.orientation import orient_grid, orient_in_place, swaps_axes
from voxelbeam.transforms.voxels.resampler import resample_image

_LARGEST_VALUE = float(np.finfo(np.float32).max)
_LARGE_SHARE = 0.25


def read_spacing(case: Case, settings: ScanSettings) -> Spacing | None:
    """A case's oriented spacing, from one header. A fault is left for the survey."""
    # Without the channel that gives the others their grid, it would have another channel's spacing.
    lacks_reference = settings.recipe.align and _reference_channel(settings) in case.missing_channels
    if case.faults or not case.images or lacks_reference:
        return None
    with ExitStack() as files, suppress(BadFile):
        scan = open_scan(_reference_source(case, settings), files, settings.recipe)
        return orient_grid(scan.grid, oriented_axes(scan, scan, settings)).spacing
    return None


def structure_names(label: Source, settings: ScanSettings) -> list[str]:
    """There are none for a label of values, or for a faulty one."""
    if label.structure:
        return [label.structure]
    with ExitStack() as files:
        return [name for scan in _open_all([label], settings, files, Faults()) for name in scan.structures]


def lacks_wanted_structures(case: Case, settings: ScanSettings) -> bool:
    """Whether its labels are sound, name their structures, and have none that `--classes` matches."""
    classes = settings.recipe.classes or {}
    for source in case.labels:
        names = structure_names(source, settings)
        if not names or any(class_of(name, classes) for name in names):
            return False
    return bool(case.labels)


def misread_structures(case: Case, settings: ScanSettings) -> list[Correction]:
    """Each way in which an earlier release drew the structures of the case's DICOM labels otherwise."""
    labels, classes = [source for source in case.labels if source.format == "dicom"], settings.recipe.classes
    found: list[Correction] = []
    with ExitStack() as files, suppress(BadFile):
        if labels and case.images:
            reference = open_scan(_reference_source(case, settings), files, settings.recipe)
            for scan in _open_all(labels, settings, files, Faults()):
                scan.take_spacing_from(reference)
                found += scan.find_structure_corrections(
                    in_millimetres(reference.grid), lambda name: not classes or bool(class_of(name, classes))
                )
    return found


@contextmanager
def open_volume(case: Case, settings: ScanSettings, alone: bool = False) -> Iterator[Volume]:
    """The case in memory, for which room is held until the block ends: all the room there is, if `alone`.

    Raises `FaultyCases` with the faults of all of the case's files, or `memory.TooLarge`.
    """
    faults = Faults(case.faults)
    with ExitStack() as room:
        with ExitStack() as files:
            # Older records have no header, and are read as they are opened.
            with memory.reserved(case.place, case.size if alone else 0, alone):
                images = _open_all(case.images, settings, files, faults)
                holds_label = case.images == case.labels  # As an older record does, which is then read once.
                labels = images if holds_label else _open_all(case.labels, settings, files, faults)
            wanted_channels = len(settings.channels) - len(case.missing_channels)
            if faults and sum(len(scan.source.take) for scan in images) < wanted_channels:
                check_alone(case, labels, settings, faults)
                labels = []
            grid = None
            if images or labels:
                wanted = _reference_source(case, settings) if images else None
                reference = next((scan for scan in images if scan.source is wanted), (images or labels)[0])
                for scan in (*images, *labels):
                    scan.take_spacing_from(reference)
                with faults:
                    grid = CaseGrid(reference, settings, images)
            if grid:
                largest = max(images or labels, key=_file_bytes).path
                room.enter_context(
                    memory.reserved(largest, _peak_bytes(images, labels, grid, settings), alone)
                )
                volume = _read(case, images, labels, grid, settings, faults)
        if faults:
            raise FaultyCases(list(dict.fromkeys(faults)))
        try:
            yield volume
        finally:
            # This frame may live on: a library that is first imported below it can keep a traceback, as nibabel does.
            volume.voxels = Voxels(volume.voxels.shape)


def _read(
    case: Case,
    images: Sequence[Scan],
    labels: Sequence[Scan],
    grid: CaseGrid,
    settings: ScanSettings,
    faults: Faults,
) -> Volume:
    volume = Volume(Voxels(grid.stored.shape), grid.stored, grid.restored_as(labels))
    for scan in images:
        _add_missing(volume, case, settings)
        with faults:
            _add_image(volume, scan, grid, settings)
    _add_missing(volume, case, settings)
    if labels:
        with faults:
            LabelReader(volume, grid, settings).read(case, labels, faults)
    if case.unlabelled:
        stand_in(volume, case.unlabelled)
    for scan in (*images, *labels):
        volume.warnings |= scan.warnings
    stated = {fact for scan in (*images, *labels) for fact in scan.provenance.items() if fact[1]}
    for noun, count in sorted(Counter(noun for noun, _ in stated).items()):
        if count > 1:
            volume.warn("unrelated_files", f"{count} {noun}")
    return volume


def _add_missing(volume: Volume, case: Case, settings: ScanSettings) -> None:
    """Zeros for the next channels, if the case lacks them. Their scaling makes those the background."""
    while (index := len(volume.voxels.channels)) in case.missing_channels:
        volume.voxels.channels.append(np.zeros(volume.voxels.shape, np.int16))
        volume.descriptions.append("")
        volume.units.append("")
        volume.warn("missing_channel", settings.channels[index].name)


def _add_image(volume: Volume, scan: Scan, grid: CaseGrid, settings: ScanSettings) -> None:
    placement = grid.place(scan)
    if scan.channels != scan.source.channels:
        cause = f"It holds {plural(scan.channels, 'volume')}, not {scan.source.channels}"
        remedy = "Give one volume for each channel, in the layout's form."
        if len(scan.frame_names) > 1 and scan.source.channels == (len(scan.channel_names) or 1):
            remedy = NAME_FRAMES
        elif (len(scan.channel_names), scan.source.channels) in ((3, 1), (0, 3)) and scan.channels in (1, 3):
            remedy += " If some scans are in colour and others grey, convert one kind, or build them apart."
        raise BadFile(scan.path, f"{cause}.", remedy)
    channels = _checked(scan.read_channels(scan.source.take), scan.path)
    while channels:  # Each is let go of as soon as it has been used.
        oriented = orient_in_place(channels.pop(0), placement.axes)
        if placement.needs_aligning:
            spec = settings.channels[len(volume.voxels.channels)]
            alignment = Alignment(placement.grid, grid.stored)
            if (uncovered := 1 - alignment.covered) > _LARGE_SHARE:
                volume.warn("uncovered", f"{spec.name} lacks {uncovered:.0%}")
            if one_is_placeholder(scan.grid, grid.reference.grid):
                volume.warn("placeholder_aligned", spec.name)
            channel = alignment.image(oriented, spec.fill)
        else:
            channel = resample_image(oriented, grid.oriented, grid.stored)
        volume.is_costly |= channel is not oriented or scan.is_costly
        volume.voxels.channels.append(channel)
        volume.descriptions.append(scan.description)
        volume.units.append(scan.unit)


def _reference_source(case: Case, settings: ScanSettings) -> Source:
    """The image that holds the channel that `--align` names, or else the first."""
    index = _reference_channel(settings)
    holders = (one for start, one in case.placed_images.items() if start <= index < start + len(one.take))
    # A case that lacks a file for a fault's sake does not tell which channels its others are.
    is_whole = sum(len(one.take) for one in case.images) + len(case.missing_channels) == len(
        settings.channels
    )
    return next(holders, case.images[0]) if is_whole else case.images[0]


def _reference_channel(settings: ScanSettings) -> int:
    align = settings.recipe.align
    return [spec.name.casefold() for spec in settings.channels].index(align.casefold()) if align else 0


def _open_all(
    sources: Iterable[Source], settings: ScanSettings, files: ExitStack, faults: Faults
) -> list[Scan]:
    scans = []
    for source in sources:
        with faults:
            scans.append(open_scan(source, files, settings.recipe))
    return scans


def _checked(channels: list[Array], path: str) -> list[Array]:
    checked, blank = [], True
    for channel in channels:
        # The middle plane nearly always shows that int16 data is not blank, without a full pass.
        if channel.dtype == np.int16 and channel[len(channel) // 2].any():
            checked.append(channel)
            blank = False
            continue
        low, high = float(channel.min()), float(channel.max())
        if not np.isfinite([low, high]).all():
            count = sum(np.count_nonzero(~np.isfinite(other)) for other in channels)
            cause = f"It has {plural(int(count), 'voxel')} of NaN or infinity."
            raise BadFile(path, cause, "Replace them, with 0 for background.")
        if max(-low, high) > _LARGEST_VALUE:
            cause = f"It has the value {max(low, high, key=abs):.3g}, which no --dtype can hold."
            raise BadFile(path, cause, "Scale the image down.")
        checked.append(narrowed(channel, low, high))
        blank &= low == high == 0
    if blank:
        cause = f"All of its {plural(channels[0].size, 'voxel')} are zero."
        raise BadFile(path, cause, "Export the scan again, or take the case out.")
    return checked


def _file_bytes(scan: Scan) -> int:
    """Of a file's voxels, as they are read."""
    return prod(scan.grid.shape) * scan.source.channels * scan.voxel_bytes


def _peak_bytes(
    images: Sequence[Scan], labels: Sequence[Scan], grid: CaseGrid, settings: ScanSettings
) -> int:
    """About the most that reading takes: the finished arrays, and the largest file that they are copied from."""
    voxels = prod(grid.stored.shape)
    finished, copied = voxels * bool(labels), [0]
    for scan in images:
        is_moved = grid.is_resampled or prod(scan.grid.shape) != voxels
        finished += 4 * voxels * len(scan.source.take) if is_moved else _file_bytes(scan)
        if is_moved or swaps_axes(grid.axes) or scan.voxel_bytes != 2:
            copied.append(_file_bytes(scan))
    for scan in labels:
        if structures_of(scan):
            copied.append(3 * prod(grid.oriented.shape))
        elif grid.is_resampled or swaps_axes(grid.axes) or _file_bytes(scan) != voxels:
            copied.append(_file_bytes(scan))
    if settings.recipe.records == "tiles":  # They are made once the files are closed.
        copied.append(finished)
    return finished + max(copied)
