"""The files under the sources, and which of them are scans."""

import bisect
import functools
import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, TypeVar, cast

from voxelbeam import storage
from voxelbeam.errors import BadFile, DataError, Fault
from voxelbeam.manifest import MANIFEST, Manifest
from voxelbeam.sources.file_map import FileMap, map_here
from voxelbeam.storage import Entry
from voxelbeam.transforms.case import Source
from voxelbeam.transforms.formats import FORMATS, names_structures, split_suffix
from voxelbeam.transforms.formats.dicom.elements import begins_as_dicom
from voxelbeam.transforms.formats.scan import FindFile

T = TypeVar("T")
_HIDDEN = re.compile(r"\..*|__MACOSX|Thumbs\.db|desktop\.ini|~\$.*|data-[0-9a-f]{16}", re.DOTALL)
_MOST_DATASETS = 64
_MAGIC_BYTES = 132
PICTURES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp")


@dataclass(frozen=True, slots=True)
class ScanFile:
    """A file that a format reads, with its companions; or a folder of one DICOM series."""

    folder: str
    suffix: str
    """In lower case, with its dots. A series' folder has none."""
    source: Source
    fault: Fault | None = None
    folder_stem: str | None = None
    """Its name, where that is a folder's and not its file's."""

    @property
    def stem(self) -> str:
        """Its name without the suffix. It is not stored, since a listing may hold millions."""
        return self.folder_stem or self.source.file.path.rpartition("/")[2][: -len(self.suffix)]

    @property
    def path(self) -> str:
        return self.source.file.path

    @property
    def name(self) -> str:
        return self.path.removeprefix(self.folder + "/") if self.suffix else self.stem

    @property
    def is_picture(self) -> bool:
        """Whether it is a PNG or the like, which is a scan only on evidence."""
        return FORMATS[self.source.format].is_picture

    @property
    def is_dicom(self) -> bool:
        return self.source.format == "dicom"

    @property
    def is_segmentation(self) -> bool:
        """Whether its suffix marks it as a label, as `.seg.nrrd` does."""
        return self.suffix.startswith(".seg")

    def read_as(self, **facts: Any) -> "ScanFile":
        """The same files, with other `facts` in their `Source`, such as the part that is meant."""
        return replace(self, source=replace(self.source, **facts))

    def as_mask(self, structure: str) -> "ScanFile":
        """As the mask of `structure`, unless it names its structures itself."""
        return self if names_structures(self.source) else self.read_as(structure=structure)


@dataclass(frozen=True)
class Listing:
    roots: tuple[str, ...]
    entries: tuple[Entry, ...]
    """Sorted by path, each once."""
    map_files: FileMap = field(default=map_here, compare=False)
    """For a layout that must read files to know their cases."""
    _kept: dict[Hashable, Any] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(cls, sources: Sequence[object], map_files: FileMap = map_here) -> "Listing":
        """List the files at or below each of `sources`, but for hidden ones."""
        roots = tuple(dict.fromkeys(map(_root, sources)))
        entries: dict[str, Entry] = {}
        for root in roots:
            found = {entry.path: entry for entry in files_below(root)}
            if not found:
                raise DataError(f"No cases: {root} does not exist, or is empty. Check the path.")
            entries |= found
        return cls(roots, tuple(entries[path] for path in sorted(entries)), map_files)

    def ending(self, *suffixes: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.path.lower().endswith(suffixes)]

    def place_of(self, path: str) -> int | None:
        """Where the file at `path` stands among the entries, if it is listed."""
        place = bisect.bisect_left(self.entries, path, key=attrgetter("path"))
        return place if place < len(self.entries) and self.entries[place].path == path else None

    def once(self, key: Hashable, work: Callable[[], T]) -> T:
        """The result of `work`, kept under `key`, so that recognising and collecting share it."""
        if key not in self._kept:
            self._kept[key] = work()
        return cast(T, self._kept[key])

    def root_of(self, path: str) -> str:
        """The outermost source that holds `path`."""
        roots = self.once("roots", lambda: frozenset(self.roots))
        return next((place for place in reversed([path, *ancestors(path)]) if place in roots), path)

    def shown(self, path: str) -> str:
        """`path` from its source on, for a message."""
        return path.removeprefix(self.root_of(path) + "/")

    @functools.cached_property
    def scans(self) -> list[ScanFile]:
        """The volumes, and the pictures that could be scans."""
        roots = set(self.roots)
        lone = [entry for entry in self.entries if entry.path in roots]  # Their companions are not listed.
        in_folders = [entry for entry in self.entries if entry.path not in roots]
        return scans_among(in_folders) + scans_among(lone, storage.stat)

    @functools.cached_property
    def volumes(self) -> list[ScanFile]:
        return [scan for scan in self.scans if not scan.is_picture]

    @functools.cached_property
    def by_folder(self) -> dict[str, list[ScanFile]]:
        folders = defaultdict(list)
        for scan in self.scans:
            folders[scan.folder].append(scan)
        return dict(folders)

    @functools.cached_property
    def datasets(self) -> tuple[str, ...]:
        """The folders within the sources that hold a built dataset, each with its last slash."""
        folders = {posixpath.dirname(entry.path) for entry in self.ending("/" + MANIFEST)} - set(self.roots)
        found = []
        for folder in sorted(folders, key=lambda folder: (folder.count("/"), folder))[:_MOST_DATASETS]:
            with suppress(DataError):
                Manifest.load(folder)
                found.append(folder + "/")
        return tuple(found)


def files_below(root: str) -> Iterator[Entry]:
    """Every file at or below `root` that is not hidden."""
    return storage.walk(root, lambda name: bool(_HIDDEN.fullmatch(name)))


def ancestors(path: str) -> Iterator[str]:
    """The folders that hold `path`, the nearest first."""
    while path := path.rpartition("/")[0]:
        yield path


def scans_among(entries: Sequence[Entry], find: FindFile | None = None, within: str = "") -> list[ScanFile]:
    """The scans that `entries` make, with companions that are among them.

    Given `find`, a companion is whatever that finds below the file's own folder, or below the folder `within`.
    """
    by_folder: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        by_folder[posixpath.dirname(entry.path)].append(entry)

    @functools.lru_cache(maxsize=8)
    def files_in(folder: str) -> dict[str, Entry]:
        return {entry.path: entry for entry in by_folder.get(folder, ())}

    def listed(path: str) -> Entry | None:
        return files_in(posixpath.dirname(path)).get(path)

    scans = []
    for folder, files in by_folder.items():
        find_near = _bounded(find, folder, within or folder) if find else listed
        named = [(split, file) for file in files if (split := _split_name(file.path))]
        # Kaggle unpacks x_flair.nii.gz into a folder x_flair.nii/ that holds one file, of any name.
        wrapper, folder_stem = _split_name(folder), None
        if wrapper and wrapper[1].startswith(".nii") and len(files) == 1 and not find:
            folder, named, folder_stem = posixpath.dirname(folder), [(wrapper, files[0])], wrapper[0]
        for (_, suffix, format), file in named:
            others: tuple[Entry, ...] = ()
            fault = None
            try:
                others = FORMATS[format].companions(file, find_near)
            except BadFile as error:
                fault = error.fault
            scans.append(ScanFile(folder, suffix, Source(file, format, others=others), fault, folder_stem))
    companions = {other.path for scan in scans for other in scan.source.others}
    return [scan for scan in scans if scan.path not in companions]


def _bounded(find: FindFile, *folders: str) -> FindFile:
    starts = tuple(folder + "/" for folder in folders)
    return lambda path: find(path) if path.startswith(starts) else None


def _split_name(path: str) -> tuple[str, str, str] | None:
    split = split_suffix(posixpath.basename(path), pictures=True)
    return split and (split[0], sys.intern(split[1]), split[2].name)


def is_scan(path: str, *, pictures: bool = False) -> bool:
    """Whether a format reads files of this name. PNG and the like count only with `pictures`."""
    return split_suffix(posixpath.basename(path), pictures) is not None


def is_picture(name: str) -> bool:
    """Whether a file of this name is a picture."""
    return name.lower().endswith(PICTURES)


def is_dicom(file: Entry) -> bool:
    """Whether a file's first bytes are DICOM's."""
    return file.size > 0 and begins_as_dicom(storage.read_range(file, 0, _MAGIC_BYTES))


def series_at(folder: str, files: Sequence[Entry]) -> ScanFile:
    """The DICOM `files` of `folder` as one scan, named as the folder is."""
    above, name = posixpath.split(folder)
    return ScanFile(above, "", Source(files[0], "dicom", others=tuple(files[1:])), folder_stem=name)


def _root(source: object) -> str:
    root = storage.resolve(source)
    is_description = posixpath.basename(root) in ("dataset.json", "dataset_description.json")
    return posixpath.dirname(root) if is_description else root
