"""A case's label files, of class values or of named structures, as one label on the case's grid."""

import posixpath
from collections.abc import Collection, Iterable, Iterator, Sequence
from math import prod

import numpy as np

from voxelbeam.errors import BadFile, Faults, plural, some
from voxelbeam.geometry import in_millimetres
from voxelbeam.manifest import Unlabelled
from voxelbeam.transforms.case import Case
from voxelbeam.transforms.formats.scan import Scan, check_case_size
from voxelbeam.transforms.scan import memory
from voxelbeam.transforms.scan.placement import CaseGrid, Placement, states_position
from voxelbeam.transforms.scan.settings import ScanSettings
from voxelbeam.transforms.scan.structures import StructureLabel, class_of, read_mask, structures_of
from voxelbeam.transforms.scan.volume import Volume
from voxelbeam.transforms.voxels.alignment import Alignment
from voxelbeam.transforms.voxels.arrays import Array
from voxelbeam.transforms.voxels.labels import ClassMap, ignore_mark, is_foreground, to_classes
from voxelbeam.transforms.voxels.orientation import inverse, orient_in_place
from voxelbeam.transforms.voxels.resampler import resample_label

_OF_ITS_OWN_GRID = (
    *("no_affine", "forms_disagree", "pixdim_spacing"),
    *("no_orientation", "unknown_unit", "gantry_tilt"),
)


def check_alone(case: Case, labels: Sequence[Scan], settings: ScanSettings, faults: Faults) -> None:
    """Add the faults that labels have by themselves. Without a sound image, nothing tells where one should lie."""
    for scan in labels:
        if scan.structures:  # They are read only as they are drawn on a grid.
            continue
        with faults:
            check_case_size(scan.path, scan.grid.shape, scan.channels)
            with memory.reserved(scan.path, prod(scan.grid.shape) * (scan.channels * scan.voxel_bytes + 2)):
                if not scan.source.structure:
                    _read_classes(scan, case.label_map, settings)
                elif class_of(scan.source.structure, settings.recipe.classes or {}):
                    read_mask(scan, settings.recipe.ignore_label)


def _read_classes(scan: Scan, layout_map: dict[int, int], settings: ScanSettings) -> ClassMap:
    recipe = settings.recipe
    label_map = layout_map | (recipe.label_map or {})
    values, declared = scan.read_label(), settings.classes.names
    ignored = () if recipe.ignore_label is None else (recipe.ignore_label,)
    label_map = scan.implied_classes({*label_map, *declared, *ignored}) | label_map
    allowed = declared if settings.classes.is_complete else ()
    return to_classes(values, scan.path, label_map, allowed, recipe.ignore_label, settings.ignores)


def stand_in(volume: Volume, unlabelled: Unlabelled) -> None:
    """Give a case that came without a label one of background, or of voxels that nobody annotated."""
    dtype = np.dtype(np.uint8)
    volume.voxels.label = np.full(volume.voxels.shape, ignore_mark(dtype) * (unlabelled == "train"), dtype)
    volume.warnings.pop("class_absent", None)
    volume.warn(f"unlabelled_{unlabelled}", "no wanted structure" if volume.label_values else "no label")


class LabelReader:
    """Gives a volume its label, with the facts and the warnings that go with it."""

    def __init__(self, volume: Volume, grid: CaseGrid, settings: ScanSettings) -> None:
        self._volume, self._grid, self._settings = volume, grid, settings

    def read(self, case: Case, labels: Sequence[Scan], faults: Faults) -> None:
        """Read the case's open `labels`. A faulty one raises `BadFile`, or is added to `faults`."""
        reference = {file.path for file in self._grid.reference.source.files}
        if any(fault.file in reference for fault in faults):  # Its grid may be wrong too.
            check_alone(case, labels, self._settings, faults)
        elif self._settings.recipe.classes or any(map(structures_of, labels)):
            self._add_structures(labels, faults)
        else:
            self._add_values(labels, case.label_map)
        self._volume.source = self._volume.source.model_copy(update={"masks": self._volume.masks})

    def _add_values(self, labels: Sequence[Scan], layout_map: dict[int, int]) -> None:
        scan, *others = labels
        if others:
            cause = f"The case has several label files of class values: also {some(o.path for o in others)}."
            raise BadFile(scan.path, cause, "Keep one of them.")
        placement, volume = self._grid.place_label(scan), self._volume
        label = _read_classes(scan, layout_map, self._settings)
        self._note_grids([scan])
        self._check_unmerged(scan, label, layout_map)
        volume.masks, volume.overlap_voxels = scan.masks, scan.overlap_voxels
        self._set_label(label, placement)

    def _check_unmerged(self, scan: Scan, label: ClassMap, layout_map: dict[int, int]) -> None:
        """A layout renumbers a class, as BraTS's 4 becomes 3. Only the user may merge two."""
        asked = self._settings.recipe.label_map or {}
        for value, index in layout_map.items():
            is_merged = index != value and label.classes.get(value) == label.classes.get(index) == index
            if index and is_merged and value not in asked:
                cause = f"It has both {index} and {value}, and this layout takes {value} to mean {index}."
                remedy = (
                    f"Keep them apart with --layout folders, or merge them with --label-map {value}:{index}."
                )
                raise BadFile(scan.path, cause, remedy)

    def _add_structures(self, labels: Sequence[Scan], faults: Faults) -> None:
        grid, volume, recipe = self._grid, self._volume, self._settings.recipe
        drawing = StructureLabel(grid.reference.grid.shape, recipe.classes or {}, self._settings.ignores)
        used = []
        for scan in labels:
            with faults:
                self._check_named(scan)
                wanted = drawing.wanted(scan)
                used += [scan] if wanted else []
                if wanted and scan.source.structure:
                    name = scan.source.structure
                    marked, ignored = read_mask(scan, recipe.ignore_label)
                    is_marked = bool(marked.any())
                    drawing.draw(wanted[name], self._on_reference(marked, scan, name), is_marked)
                    if ignored is not None:
                        drawing.ignore(self._on_reference(ignored, scan))
                elif wanted and (grid.image_under(scan) or grid.is_adrift(scan)):
                    for name, mask in scan.read_structures(scan.grid, wanted):
                        is_marked = bool(mask.any())
                        drawing.draw(
                            wanted[name], self._on_reference(mask.view(np.uint8), scan, name), is_marked
                        )
                elif wanted:
                    for name, mask in self._by_position(scan, wanted):
                        drawing.draw(wanted[name], mask)
        if self._settings.inherited.labels and self._settings.inherited.takes_all_structures and not faults:
            drawing.check_not_renamed(labels)
        self._note_grids(used)
        label, volume.overlap_voxels, warnings = drawing.finish(may_lack=recipe.absent_class == "unknown")
        volume.warnings |= warnings
        volume.structures = drawing.taken
        volume.is_costly |= len(labels) > 1
        self._set_label(label, Placement(grid.axes, grid.oriented))

    def _by_position(self, scan: Scan, wanted: Collection[str]) -> Iterator[tuple[str, Array]]:
        image = self._grid.reference
        try:
            yield from scan.read_structures(in_millimetres(image.grid), wanted)
        except BadFile:
            # Without positions, a label can still refer to the slices of an image of its own format.
            if states_position(image) or image.source.format == scan.source.format:
                raise
            cause = (
                f"It does not state its position, so the structures of {scan.path} cannot be placed on it."
            )
            remedy = "Give the image that they were drawn on, as DICOM or in a file that has kept its affine."
            raise BadFile(image.path, cause, remedy) from None

    def _check_named(self, scan: Scan) -> None:
        recipe = self._settings.recipe
        if not structures_of(scan):
            cause = "It holds class values, and names no structure that --classes could match."
            remedy = (
                "Leave out --classes, and choose among its values with --label-map."
                if self._settings.asked.classes
                else "Other labels of this dataset name their structures. Save all of them in one way."
            )
            raise BadFile(scan.path, cause, remedy)
        if recipe.label_map:
            cause = "It names its structures, and has no values that --label-map could change."
            raise BadFile(scan.path, cause, "Choose and merge them with --classes.")
        # One that is only taken over from an earlier dataset has nothing to mark here.
        if self._settings.asked.ignore_label is not None and not scan.source.structure:
            cause = f"It names its structures, and has no value {recipe.ignore_label} to ignore."
            raise BadFile(scan.path, cause, "Leave out --ignore-label, or export the label as class values.")

    def _note_grids(self, labels: Iterable[Scan]) -> None:
        """Warn of labels of an image's very shape that the other `--label-grid` may well be right for."""
        grid, moved, turned, transposed = self._grid, [], [], []
        for scan in labels:
            if grid.image_under(scan):
                turned += [scan] if states_position(scan) and grid.fits_an_image(scan) else []
                for kind in _OF_ITS_OWN_GRID:
                    scan.warnings.pop(kind, None)
            elif scan.grid.affine and grid.reference.grid.affine and grid.images_alike(scan):
                moved += [] if grid.fits_an_image(scan) else [scan]
            elif scan.grid.affine and grid.reference.grid.affine and grid.is_transposed(scan):
                transposed.append(scan)
        for kind, scans in {
            "label_moved": moved,
            "label_turned": turned,
            "label_transposed": transposed,
        }.items():
            if scans:
                self._volume.warn(kind, some(posixpath.basename(scan.path) for scan in scans))

    def _on_reference(self, mask: Array, scan: Scan, structure: str = "") -> Array:
        """A mask on the reference file's own grid. Without a `structure`, its voxels are of no class."""
        grid = self._grid
        placement = grid.place_label(scan)
        if placement.axes == grid.axes and not placement.needs_aligning:
            return mask
        mask = orient_in_place(mask, placement.axes)
        if placement.needs_aligning:
            if structure:
                self._note_outside(mask, placement, None, f" of {structure}")
            mask = Alignment(placement.grid, grid.oriented).label(mask)
        return orient_in_place(mask, inverse(grid.axes))

    def _set_label(self, label: ClassMap, placement: Placement) -> None:
        grid, volume = self._grid, self._volume
        volume.label_values, volume.source_voxels = label.classes, label.counts
        oriented = volume.voxels.label = orient_in_place(label.voxels, placement.axes)
        if placement.needs_aligning:
            self._note_outside(oriented, placement, volume.voxels.ignored(self._settings))
            volume.voxels.label = Alignment(placement.grid, grid.stored).label(oriented)
        else:
            volume.voxels.label = resample_label(oriented, grid.oriented, grid.stored)
        if volume.voxels.label is not oriented:
            volume.label_step = "aligning" if placement.needs_aligning else "resampling"

    def _note_outside(self, label: Array, placement: Placement, ignored: int | None, whose: str = "") -> None:
        backwards = Alignment(self._grid.oriented, placement.grid)
        outside = sum(
            int(np.count_nonzero(is_foreground(plane, ignored) & backwards.outside(depth)))
            for depth, plane in enumerate(label)
        )
        if outside:
            self._volume.warn("label_outside", f"{plural(outside, 'voxel')}{whose}")
