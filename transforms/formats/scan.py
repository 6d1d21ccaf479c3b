"""What a format provides: a file as arrays `[k, j, i]`, and their grid."""

import errno
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any

from voxelbeam.errors import BadFile, StorageError, VoxelbeamError
from voxelbeam.geometry import Grid, Shape, shape_text
from voxelbeam.recipe import Recipe
from voxelbeam.storage import Entry
from voxelbeam.transforms.case import Correction, Source
from voxelbeam.transforms.formats.writer import Writer
from voxelbeam.transforms.voxels.arrays import Array

FETCH_AGAIN = "Download or copy the file again."
NAME_FRAMES = "Say what its frames are: --frames channels, or --frames cases."
OWN_FILES = "Save the volumes that you want as files of their own."
RGB = ("red", "green", "blue")
AIR = -1024.0  # In Hounsfield units.
MAX_CASE_VOXELS = 1 << 31
_STORAGE_ERRORS = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOMEM)


class Scan(ABC):
    """An open file. Making one reads the header alone, so that limits are checked before memory is taken."""

    grid: Grid
    channels: int
    """How many values the file holds for each voxel of an image."""
    channel_names: tuple[str, ...] = ()
    """What the file calls the channels of a frame, if it has several and names them."""
    voxel_bytes: int = 2
    """What one value takes in the arrays that `read_channels` returns."""
    is_costly: bool = False
    """Whether reading it again takes longer than keeping its voxels on disk."""
    masks: int = 0
    """How many masks its label is made of, if it is not stored as indices."""
    overlap_voxels: int = 0
    """In how many voxels those masks overlap. Known once the label is read."""
    structures: tuple[str, ...] = ()
    """The names of its structures, as the file spells them, if the format names any."""
    unit: str = ""
    """`HU` or `SUV`, where its headers say so."""

    def __init__(self, source: Source, files: ExitStack, recipe: Recipe) -> None:
        self.source = source
        self.path = source.file.path
        self._frames_become = recipe.frames
        self.warnings = dict(source.warnings)
        self.header: dict[str, Any] = {}
        """JSON values that the format's writer needs, to write a label as this file is written."""
        self.provenance: dict[str, str] = {}
        """What must be the same in all files of a case that state it, such as the patient, by a plural noun."""
        self.corrections = list(source.corrections)
        """Each way in which an earlier release misread this file."""
        self.description = source.description
        """What its headers call it, such as a series' description."""

    @property
    def frame_names(self) -> tuple[str, ...]:
        """A word for each of its frames, in the order of their acquisition. Colours and masks are none."""
        count = 1 if self.channel_names or self.structures or self.masks else self.channels
        return tuple(f"t{number}" for number in range(1, count + 1))

    def find_corrections(self) -> list[Correction]:
        """`corrections`, and any that take work to find. Only a rerun on an older dataset asks."""
        return self.corrections

    def take_spacing_from(self, other: "Scan") -> None:
        """Mend `grid` where this file leaves its spacing open, and lies as another of its case that states it."""
        return

    @abstractmethod
    def read_channels(self, take: Sequence[int]) -> list[Array]:
        """Those channels, in the file's own axes. The caller may change what any `read_` method returns."""

    def read_image(self) -> list[Array]:
        return self.read_channels(range(self.channels))

    def read_label(self) -> Array:
        if self.channels != (self.source.channels or 1):
            cause = f"It holds {self.channels} volumes, and a label is one."
            remedy = "Save it as one volume of class indices."
            if self._frames_become != "cases":
                remedy += " If it has one for each frame, give --frames cases."
            raise BadFile(self.path, cause, remedy)
        return self.read_channels(self.source.take)[0]

    def implied_classes(self, stated: Collection[int]) -> dict[int, int]:
        """The class that the format's custom gives a value of the label just read, as a mask's 255 is 1.

        `stated` are the values that already have a meaning: mapped, declared or ignored. Raises `BadFile`
        where the others could mean two things.
        """
        return {}

    def read_structures(self, onto: Grid, wanted: Collection[str]) -> Iterator[tuple[str, Array]]:
        """The `wanted` ones of `structures`, each as a boolean mask `[k, j, i]` placed by position on `onto`."""
        return iter(())

    def find_structure_corrections(self, onto: Grid, is_wanted: Callable[[str], bool]) -> list[Correction]:
        """Each way in which an earlier release drew a wanted structure otherwise on `onto`."""
        return []


FindFile = Callable[[str], Entry | None]
"""The file at a path, if it lies within the source."""


def _no_companions(file: Entry, find: FindFile) -> tuple[Entry, ...]:
    return ()


@dataclass(frozen=True)
class Format:
    """All that the rest of the package knows of a file format."""

    name: str
    scan: Callable[[Source, ExitStack, Recipe], Scan]
    suffixes: tuple[str, ...] = ()
    """In lower case, with their dots. Without any, only a layout of its own finds such files."""
    companions: Callable[[Entry, FindFile], tuple[Entry, ...]] = _no_companions
    """The other files that a file needs. Raises `BadFile` if one is missing."""
    has_structures: bool = False
    writers: tuple[Writer, ...] = ()
    restored_as: str = "nifti"
    """The name of the writer that `restore` takes for this format's cases, unless it is told another."""
    is_picture: bool = False
    """Whether such a file is a scan only where a layout has evidence of it, such as a mask."""
    parts: Callable[[Entry], tuple[str, ...]] | None = None
    """The names of a file's volumes, where it may hold several. `Source.part` takes one of them."""


def check_case_size(path: str, shape: Shape, channels: int) -> None:
    if prod(shape) * channels > MAX_CASE_VOXELS:
        cause = f"The case has more than 2³¹ voxels: {shape_text(shape)} in each channel."
        raise BadFile(path, cause, "Cut the scan into parts, or choose a coarser --spacing or --resize.")


def failed_download(start: bytes) -> str | None:
    """What a file is, where its first bytes make plain that it is no scan."""
    text = start.lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if not start:
        return "The file is empty."
    if text.startswith(b"version https://git-lfs"):
        return "This is a Git LFS pointer: `git lfs pull` fetches the file that it stands for."
    if text.startswith((b"<!doctype", b"<html", b"<?xml", b"<head")):
        return "This is an HTML page, such as a failed download or a login leaves."
    return None


def check_download(path: str, start: bytes) -> None:
    if cause := failed_download(start):
        raise BadFile(path, cause, FETCH_AGAIN)


def claims_too_much(file: Entry, claim: str) -> BadFile:
    cause = (
        f"Its header claims {claim}, more than a file of {file.size:,} bytes can hold: "
        "it is truncated or damaged."
    )
    return BadFile(file.path, cause, FETCH_AGAIN)


@contextmanager
def decoding(path: str, kind: str) -> Iterator[None]:
    """Blame the file for what a decoder raises: on damaged input they raise almost anything."""
    try:
        yield
    except (VoxelbeamError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _STORAGE_ERRORS:
            raise StorageError(f"Cannot read {path}: {error.strerror}. Run the command again.") from error
        reason = " ".join(str(error).split()) or type(error).__name__
        raise BadFile(path, f"It is damaged, or is not {kind}: {reason}.", FETCH_AGAIN) from error
