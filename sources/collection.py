"""What a layout provides: from a listing to case references, without opening a scan."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Literal, NamedTuple, Protocol, TypeVar

from voxelbeam.manifest import LeftOut, Method, Notice
from voxelbeam.recipe import Recipe
from voxelbeam.sources.listing import Listing
from voxelbeam.sources.tables import Table
from voxelbeam.transforms.case import Case, Correction
from voxelbeam.transforms.scan.settings import Classes

T = TypeVar("T")


class LayoutFit(IntEnum):
    """How well a source fits a layout. The best fit wins, and two that are equal are a wrong call."""

    PICTURES = 1
    LOOSE_SCANS = 2
    DICOM = 3
    PARTIAL = 4
    """Some of the files that the layout needs."""
    PAIRED = 5
    """Images and labels, told by their names alone."""
    LISTED = 6
    """A file among the source's that lists scans, although it may be another program's."""
    CLEAR = 7
    DECLARED = 8
    """A file that says which layout this is."""


class Sign(NamedTuple):
    """A path that shows a layout."""

    path: str
    fit: LayoutFit = LayoutFit.CLEAR


@dataclass(frozen=True)
class Collection:
    """A source's cases, and what the layout knows of them."""

    cases: list[Case]
    channels: tuple[str, ...] = ()
    classes: Classes = field(default_factory=Classes)
    kind: Literal["volumes", "images"] = "volumes"
    normalize: Method = "global"
    """What `--normalize auto` means for a channel that is not CT."""
    methods: tuple[Method | None, ...] = ()
    """What it means for each channel, where the source says."""
    crop: str = "auto"
    fill: tuple[float, ...] = ()
    """Each channel's value for nothing, where that is not 0."""
    modalities: tuple[frozenset[str], ...] = ()
    """The DICOM Modalities that each channel holds, where headers have told."""
    ignore_label: int | None = None
    """The source's own value for voxels that nobody annotated."""
    notices: tuple[Notice, ...] = ()
    read: tuple[str, ...] = ()
    """The paths that are used although no case names them, such as a table."""
    left_out: dict[str, str] = field(default_factory=dict)
    """The reason for each path that the layout knows of and does not use, as a plural phrase. These warn."""
    extras: dict[str, str] = field(default_factory=dict)
    """The same, for files that nobody would expect among the cases. These give no warning."""
    damaged: tuple[str, ...] = ()
    """The files that are too damaged to tell whose they are."""
    tables: tuple[Table, ...] = ()
    """The source's own tables, in which `--targets` are looked for."""
    unused_columns: dict[str, list[str]] = field(default_factory=dict)
    """The headings that the cases do not come from, by table."""
    accounts: tuple[LeftOut, ...] = ()
    """Every file that is neither used nor litter, with all paths. `layouts.collect` sets it, and no layout."""
    corrections: tuple[Correction, ...] = ()
    """Each way in which an earlier release may have read this source wrongly, and so gave it another fingerprint."""

    def with_channels(self, channels: Sequence[tuple[int, str]]) -> "Collection":
        """With these names as its channels, each of which has the facts of the present one at its index."""

        def spread(facts: tuple[T, ...]) -> tuple[T, ...]:
            return tuple(facts[index] for index, _ in channels) if facts else ()

        def renumbered(case: Case) -> Case:
            missing = (new for new, (old, _) in enumerate(channels) if old in case.missing_channels)
            return replace(case, missing_channels=tuple(missing))

        return replace(
            self,
            cases=[renumbered(case) if case.missing_channels else case for case in self.cases],
            channels=tuple(name for _, name in channels),
            methods=spread(self.methods),
            fill=spread(self.fill),
            modalities=spread(self.modalities),
        )


class Layout(Protocol):
    """A module of `layouts/`."""

    LOOKS_FOR: str

    def recognise(self, listing: Listing, recipe: Recipe) -> Sign | None:
        """What shows this layout in `listing`, if anything does."""

    def collect(self, listing: Listing, recipe: Recipe) -> Collection:
        """The cases in `listing`. Whatever they do not use is accounted for by the caller."""
