"""A SEG or an RTSTRUCT as a `Scan`."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, suppress

import numpy as np

from voxelbeam import storage
from voxelbeam.errors import BadFile, some
from voxelbeam.geometry import Grid
from voxelbeam.recipe import Recipe
from voxelbeam.storage import Entry
from voxelbeam.transforms.case import Correction, Source
from voxelbeam.transforms.formats.dicom import tags
from voxelbeam.transforms.formats.dicom.contours import StructureSet
from voxelbeam.transforms.formats.dicom.elements import Refusal, read_elements, read_start, reading
from voxelbeam.transforms.formats.dicom.placement import DrawnOn, SourceImages, reaches_outside
from voxelbeam.transforms.formats.dicom.segmentation import Segmentation
from voxelbeam.transforms.formats.scan import Scan
from voxelbeam.transforms.voxels.arrays import Array

_CONTOURS = Correction(
    2, "Contours that cross are joined, and interpolated contours and those of one or two points are filled."
)
_PADDING = Correction(2, "Padding after each frame or segment of a SEG no longer shifts its segments.")
_SEGMENT_0 = Correction(
    2, "A label map's segment 0 is background only if it is the padding value or is typed so."
)
_RADIOGRAPH = Correction(2, "A radiograph's label lies on the pixels that it was drawn on, at any position.")


class LabelScan(Scan):
    """A SEG or an RTSTRUCT. It has no grid of its own: its structures are drawn on the image's."""

    channels = 1
    grid = Grid((1, 1, 1))

    def __init__(
        self, source: Source, files: ExitStack, recipe: Recipe, file: Entry, drawn_on: DrawnOn | None
    ) -> None:
        super().__init__(source, files, recipe)
        self.path, self._images = file.path, SourceImages()
        self._label: Segmentation | StructureSet
        with reading(self.path):
            dicom = read_elements(file, read_start(file))
            if dicom.elements.text(tags.MODALITY).upper() == "SEG":
                self._label = Segmentation(
                    dicom, files.enter_context(storage.open(file)), file.size, drawn_on
                )
            else:
                self._label = StructureSet(dicom.elements, drawn_on)
                if self._label.with_open_contours:
                    self.warnings["open_contours"] = some(self._label.with_open_contours)
        self.structures = self._label.structures

    def take_spacing_from(self, other: Scan) -> None:
        """A label may leave its place to the images that it refers to."""
        if other.source.format == "dicom":
            self._images = SourceImages(other.source.files)

    def read_channels(self, take: Sequence[int]) -> list[Array]:
        raise BadFile(self.path, "It is a SEG or an RTSTRUCT, and no image.", "Give it as the case's label.")

    def read_structures(self, onto: Grid, wanted: Collection[str]) -> Iterator[tuple[str, Array]]:
        warned: dict[str, list[str]] = defaultdict(list)
        placed = False
        for name in (name for name in self.structures if name in wanted):
            with reading(self.path):
                drawing = self._label.draw(name, onto, self._images)
            covers = bool(drawing.mask.any())
            placed |= covers
            if covers and reaches_outside(drawing.outline, self._images.as_stated(onto)):
                drawing.warnings.add("segments_outside")
            elif drawing.outline and not covers:
                drawing.warnings.add("structure_missed")
            for kind in sorted(drawing.warnings):
                warned[kind].append(name)
                self.warnings[kind] = some(warned[kind])
            yield name, drawing.mask
            del drawing
        if (missed := warned["structure_missed"]) and not placed:
            cause = f"None of its structures ({some(missed)}) covers a voxel of the image, which has {onto}."
            raise BadFile(self.path, cause, "Check that they belong together, and that the series is whole.")

    def find_structure_corrections(self, onto: Grid, is_wanted: Callable[[str], bool]) -> list[Correction]:
        label, wanted = self._label, [name for name in self.structures if is_wanted(name)]
        with reading(self.path):
            if isinstance(label, Segmentation):
                found = {
                    _PADDING: label.has_moved_bits(is_wanted),
                    _SEGMENT_0: label.has_other_background(is_wanted),
                }
            else:
                stated = self._images.as_stated(onto)
                found = {_CONTOURS: any(label.differs_from_even_odd(name, stated) for name in wanted)}
            found[_RADIOGRAPH] = bool(self._images.radiograph(onto)) and any(
                self._has_moved(name, onto) for name in wanted
            )
        return [correction for correction, applies in found.items() if applies]

    def _has_moved(self, name: str, onto: Grid) -> bool:
        """Whether a structure lies otherwise than if its radiograph lay at the origin."""
        earlier = None
        with suppress(Refusal):
            earlier = self._label.draw(name, onto, SourceImages()).mask
            return not np.array_equal(earlier, self._label.draw(name, onto, self._images).mask)
        return earlier is not None  # What was a fault needs no correction, and what has become one does.
