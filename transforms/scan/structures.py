"""`--classes`: one label from named structures, be they segments, ROIs or the files of a folder of masks."""

import unicodedata
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np

from voxelbeam.errors import BadFile, plural, some
from voxelbeam.geometry import Shape
from voxelbeam.transforms.formats.scan import Scan
from voxelbeam.transforms.voxels.arrays import Array, nonzero_box, slabs
from voxelbeam.transforms.voxels.labels import ClassMap, count_classes, ignore_mark, label_type, whole_values

_MOST_NAMES = 12


def structures_of(scan: Scan) -> tuple[str, ...]:
    """The names of a label file's structures. A file of class values has none."""
    return (scan.source.structure,) if scan.source.structure else scan.structures


def class_of(structure: str, classes: Mapping[str, Sequence[str]]) -> int:
    """The number of the last class that has a pattern for this name, or 0."""
    name = _tidied(structure)
    for index, patterns in reversed(list(enumerate(classes.values(), start=1))):
        # A name such as "PTV [old]" is no pattern for itself.
        if any(name == pattern or fnmatchcase(name, pattern) for pattern in map(_tidied, patterns)):
            return index
    return 0


def read_mask(scan: Scan, ignore_label: int | None) -> tuple[Array, Array | None]:
    """A mask file's marked voxels, as uint8, and its ignored ones if it has any."""
    values = scan.read_label()
    found = whole_values(values, scan.path)
    marks = sorted(found.keys() - {0, ignore_label})
    if len(marks) > 1 or min(marks, default=0) < 0:
        cause = f"It is the mask of {scan.source.structure}, but holds {some(marks)} beside 0."
        raise BadFile(scan.path, cause, "Save it as 0 and 1, or give a file of class values with --truth.")
    if values.dtype.kind == "f":
        values = np.rint(values)
    marked = values == marks[0] if marks else np.zeros(values.shape, bool)
    return marked.view(np.uint8), (values == ignore_label).view(np.uint8) if ignore_label in found else None


class StructureLabel:
    """A label that structures are drawn into, in any order. Where classes overlap, the later one wins."""

    def __init__(self, shape: Shape, classes: Mapping[str, Sequence[str]], ignoring: bool) -> None:
        self._classes, self._names = classes, ["background", *classes]
        self._label = np.zeros(shape, label_type(len(classes), ignoring))
        self._files: dict[str, Scan] = {}
        self._unmatched: list[str] = []
        self._matched: dict[int, set[str]] = {}
        self._drawn: set[int] = set()
        self._vanished: set[int] = set()
        self._overlaps: set[tuple[int, int]] = set()
        # Memory that is never written to costs nothing.
        self._is_shared, self._is_ignored = np.zeros(shape, bool), np.zeros(shape if ignoring else 0, bool)

    def wanted(self, scan: Scan) -> dict[str, int]:
        """The class of each structure of this file that has one. Raises `BadFile` if another file had it too."""
        wanted = {}
        for name in structures_of(scan):
            if not (index := class_of(name, self._classes)):
                self._unmatched.append(" ".join(name.split()) or "one without a name")
                continue
            other = self._files.setdefault(_tidied(name), scan)
            if other is not scan:
                cause = f"It has the structure {name}, and so has {other.path}."
                remedy = (
                    "Keep one of the two files. For DICOM, choose its row in the table of voxelbeam index."
                )
                raise BadFile(scan.path, cause, remedy)
            wanted[name] = index
        for name, index in wanted.items():
            self._matched.setdefault(index, set()).add(" ".join(name.split()))
        return wanted

    @property
    def taken(self) -> dict[int, tuple[str, ...]]:
        """The names of each class's structures."""
        return {index: tuple(sorted(names)) for index, names in sorted(self._matched.items())}

    def check_not_renamed(self, scans: Sequence[Scan]) -> None:
        """Raise `BadFile` if a class has no structure and a structure no class: they may be one and the same."""
        if self._unmatched and len(self._matched) < len(self._classes):
            own = sorted({name for scan in scans for name in structures_of(scan)})
            cause = (
                f"The earlier dataset has the classes {some(self._classes, _MOST_NAMES)}, and this case has the "
                f"structures {some(own, _MOST_NAMES)}."
            )
            remedy = "List the dataset's classes in --classes, each with its other names, as in 'tumour=tumour|GTV*'."
            raise BadFile(scans[0].path, cause, remedy)

    def draw(self, index: int, mask: Array, is_marked: bool = False) -> None:
        """Give the class `index` to the voxels of a mask of 0 and 1 on the label's grid.

        `is_marked` says that the mask had voxels before it was brought onto this grid.
        """
        box = nonzero_box(mask.view(np.uint8))
        if not box.voxels:
            self._vanished.update([index] if is_marked else [])
            return
        self._drawn.add(index)
        marks, label, is_shared = (
            array[box.slices()] for array in (mask.view(bool), self._label, self._is_shared)
        )
        for run in slabs(box.shape):
            part = label[run]
            clash = marks[run] & (part != 0) & (part != index)
            if clash.any():
                is_shared[run] |= clash
                others = np.unique(part[clash]).tolist()
                self._overlaps.update((max(other, index), min(other, index)) for other in others)
            np.maximum(part, index, out=part, where=marks[run])

    def ignore(self, mask: Array) -> None:
        """Mark voxels that nobody annotated. A class that another file gives them wins."""
        self._is_ignored |= mask.view(bool)

    def finish(self, may_lack: bool = False) -> tuple[ClassMap, int, dict[str, str]]:
        """The label, the number of voxels in which classes overlap, and the warnings.

        With `may_lack`, a class that has no structure at all is not taken for background, and needs no warning.
        """
        label, names = self._label, self._names
        counts = count_classes(label)
        if self._is_ignored.size:
            for run in slabs(label.shape):
                label[run][self._is_ignored[run] & (label[run] == 0)] = ignore_mark(label.dtype)
        shared = int(np.count_nonzero(self._is_shared)) if self._overlaps else 0
        pairs = (f"{names[later]} over {names[earlier]}" for later, earlier in sorted(self._overlaps))
        lacking = [
            f"{names[index]} (empty, or outside the scan)" if index in self._matched else names[index]
            for index in range(1, len(names))
            if index not in self._drawn | self._vanished and (index in self._matched or not may_lack)
        ]
        lost = [f"{names[index]}, to a later class" for index in sorted(self._drawn - counts.keys())]
        lost += [f"{names[index]}, to aligning" for index in sorted(self._vanished - self._drawn)]
        details = {
            "structures_overlap": f"{plural(shared, 'voxel')}: {some(pairs)}" if shared else "",
            "unmatched_structures": some(sorted(set(self._unmatched)), _MOST_NAMES),
            "class_empty" if may_lack else "class_absent": some(lacking, _MOST_NAMES),
            "class_lost": some(lost, _MOST_NAMES),
        }
        warnings = {kind: detail for kind, detail in details.items() if detail}
        return ClassMap(label, {index: index for index in (0, *counts)}, counts), shared, warnings


def _tidied(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split()).casefold()
