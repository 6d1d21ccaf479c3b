"""References to a case's files: what a layout makes, and what Beam moves in place of voxels."""

from dataclasses import dataclass, field
from typing import NamedTuple

from voxelbeam.errors import Fault
from voxelbeam.geometry import Grid
from voxelbeam.manifest import TargetValue, Unlabelled
from voxelbeam.storage import Entry, common_folder


class Correction(NamedTuple):
    """A way in which builds of a lower `Manifest.revision` misread a source."""

    revision: int
    sentence: str


@dataclass(frozen=True, slots=True)
class Source:
    """One image or label, which may be many files, and how to read it."""

    file: Entry
    """The file that is opened first, and that stands for the source in messages."""
    format: str
    channels: int = 1
    """How many channels the source must hold."""
    take: tuple[int, ...] = (0,)
    """The channels that are used, in order."""
    others: tuple[Entry, ...] = ()
    """The other files that it needs, such as the `.img` of a `.hdr`, or the rest of a series."""
    part: str = ""
    """Which volume is meant, where the files hold several. Only the format reads it."""
    structure: str = ""
    """The structure's name, where the source is one mask of a folder of masks."""
    offset: int = 0
    """The byte at which the case's record begins, in a file of many."""
    length: int | None = None
    """The length of that record."""
    description: str = ""
    """What its headers call it. This and the next two are what the layout has learnt, and count in no identity."""
    warnings: tuple[tuple[str, str], ...] = ()
    corrections: tuple[Correction, ...] = ()

    @property
    def files(self) -> tuple[Entry, ...]:
        return (self.file, *self.others)


@dataclass(frozen=True, slots=True)
class StoredVoxels:
    """What a dataset already holds under a case's name, or from its files under another."""

    case_id: str
    digest: str
    grid: Grid | None
    """That of the source file, as `CaseRow.source` has it."""


@dataclass(frozen=True, slots=True)
class Case:
    case_id: str
    images: tuple[Source, ...] = ()
    labels: tuple[Source, ...] = ()
    """One source of class values, or any number that hold named structures."""
    subject: str = ""
    split: str = ""
    label_map: dict[int, int] = field(default_factory=dict)
    """The layout's map from source value to class, which the recipe's adds to."""
    source_values: dict[int, int] = field(default_factory=dict)
    """The value that a class has in this case's source, where the layout knows that without a label file."""
    targets: dict[str, TargetValue] = field(default_factory=dict)
    """As `CaseRow.targets` holds them."""
    duplicates: int | None = None
    faults: tuple[Fault, ...] = ()
    no_label: Fault | None = None
    """What to say if the case has no label and turns out to need one."""
    identity: str = ""
    """Changes whenever one of the files does."""
    stored: StoredVoxels | None = None
    """Set when appending a case that the dataset may hold already."""
    frame_of: str = ""
    """The name that its scan has as a whole, if it is one frame."""
    missing_channels: tuple[int, ...] = ()
    """Those that it may do without. `images` holds the others."""
    unlabelled: Unlabelled = ""
    stratum: tuple[str, ...] = ()

    @property
    def scan_id(self) -> str:
        return self.frame_of or self.case_id

    @property
    def sources(self) -> tuple[Source, ...]:
        return (*self.images, *self.labels)

    @property
    def placed_images(self) -> dict[int, Source]:
        """Each by the index of the first channel that it holds."""
        placed, index = {}, 0
        for source in self.images:
            while index in self.missing_channels:
                index += 1
            placed[index] = source
            index += len(source.take)
        return placed

    @property
    def files(self) -> list[Entry]:
        return list(dict.fromkeys(file for source in self.sources for file in source.files))

    @property
    def recorded_paths(self) -> tuple[str, ...]:
        """For its row. A series of hundreds of files stands as its first and their folder."""
        paths: list[str] = []
        for source in self.sources:
            files = [file.path for file in source.files]
            paths += files if len(files) <= 2 else [files[0], common_folder(files)]
        return tuple(dict.fromkeys(paths))

    @property
    def size(self) -> int:
        """The bytes that reading it takes."""
        return sum(source.length or 0 for source in self.sources) or sum(file.size for file in self.files)

    @property
    def place(self) -> str:
        """The file that stands for the case in a message."""
        return self.sources[0].file.path if self.sources else self.faults[0].file


def is_training(split: str) -> bool:
    """Whether a split's cases count towards the statistics."""
    return split == "train" or split.startswith("fold")


def split_order(split: str) -> tuple[bool, bool, int, str]:
    """Training splits first, with fold2 before fold10, and test last."""
    return not is_training(split), split == "test", len(split), split
