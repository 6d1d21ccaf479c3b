"""The scans of a BIDS tree: which are raw and which derived, and what their names say."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass

from voxelbeam.sources.listing import Listing, ScanFile, ancestors

_CASE_ENTITIES = ("sub-", "ses-", "sample-", "chunk-")
_RAW_FOLDER = re.compile(r"raw([-_]?data)?", re.IGNORECASE)
_OWN_SPACES = ("orig", "native", "individual", "scanner", "anat")


@dataclass(frozen=True, slots=True)
class File:
    scan: ScanFile
    case_id: str
    words: tuple[str, ...]
    """The parts of its name that do not name the case: other entities, and last the suffix."""
    pipeline: str
    """Its folder in `derivatives/`, or else that of its dataset."""

    @property
    def suffix(self) -> str:
        return self.words[-1]

    @property
    def entities(self) -> dict[str, str]:
        return entities_in(self.words[:-1])

    @property
    def is_ome(self) -> bool:
        return without_ome(self.scan.stem) != self.scan.stem

    def has(self, channel: str) -> bool:
        """Whether `channel`, such as T1w or acq-fast_T1w, gives its suffix and only entities that it has."""
        asked, own = without_ome(channel.lower()).split("_"), [word.lower() for word in self.words]
        return asked[-1:] == own[-1:] and set(asked) <= set(own)


@dataclass(frozen=True)
class Tree:
    raw: list[File]
    """Those in the `sub-*/` folders of a dataset that lies in no other, be that a derivative."""
    derived: list[File]
    roots: frozenset[str]
    """The folders that hold `sub-*/`, `derivatives/` or `participants.tsv`."""
    is_described: bool
    """Whether an outermost `dataset_description.json` stands beside `sub-*/`."""
    is_nested: bool
    """Whether the raw scans lie beside their derivatives' folder, or lack that description."""


def entities_in(words: Iterable[str]) -> dict[str, str]:
    """As they compare: run-01 is run-1, and an image's own space is as none."""
    pairs = (word.lower().split("-", 1) for word in words if "-" in word)
    found = {key: value.lstrip("0") or "0" if value.isdecimal() else value for key, value in pairs}
    return {key: value for key, value in found.items() if key != "space" or value not in _OWN_SPACES}


def without_ome(name: str) -> str:
    """The extension `.ome.tif` is no part of a suffix."""
    return re.sub(r"\.ome$", "", name, flags=re.IGNORECASE)


def tree_of(listing: Listing) -> Tree:
    return listing.once("bids", lambda: _search(listing))


def _search(listing: Listing) -> Tree:
    folders = {
        folder: named
        for folder, scans in listing.by_folder.items()
        if (named := [scan for scan in scans if scan.stem.startswith("sub-")])
    }
    holders = {folder: _holder(folder, listing) for folder in folders}
    with_subjects = set(filter(None, holders.values()))
    descriptions = {posixpath.dirname(entry.path) for entry in listing.ending("/dataset_description.json")}
    outermost = {folder for folder in descriptions if descriptions.isdisjoint(ancestors(folder))}
    described = with_subjects & outermost
    with_derivatives = {
        posixpath.dirname(above)
        for folder in folders
        for above in ancestors(folder + "/")
        if above.endswith("/derivatives") and above != listing.root_of(above)
    }
    datasets = {f for f in with_subjects if f in descriptions or {f, _study(f)} & with_derivatives}
    studies = set(map(_study, datasets))
    datasets = {f for f in datasets if not any(_is_derived(f, study) for study in studies)}
    datasets = datasets & described or {f for f in datasets if datasets.isdisjoint(ancestors(f))}
    roots = datasets | set(map(_study, datasets)) | (outermost - with_subjects)

    raw: list[File] = []
    derived: list[File] = []
    # VerSe's split- parts one subject's scans, as chunk- does.
    case_entities = _CASE_ENTITIES if datasets <= described else (*_CASE_ENTITIES, "split-")
    for folder, scans in folders.items():
        if holders[folder] in datasets:
            raw += _files(scans, posixpath.basename(holders[folder]), case_entities)
        elif root := next((f for f in ancestors(folder) if f in roots and _is_derived(folder, f)), None):
            top, *below = folder.removeprefix(f"{root}/").split("/")
            pipeline = below[0] if below and not below[0].startswith("sub-") else top
            derived += _files(scans, pipeline, case_entities)
    is_nested = datasets != described or any(_study(f) in with_derivatives - {f} for f in datasets)
    return Tree(raw, derived, frozenset(roots), bool(described), is_nested)


def _holder(folder: str, listing: Listing) -> str:
    """The folder of the source in which the subject's folder of `folder` lies, if it has one."""
    root = listing.root_of(folder)
    above, found, _ = folder.removeprefix(root).partition("/sub-")
    return root + above if found else ""


def _study(dataset: str) -> str:
    above, name = posixpath.split(dataset)
    return above if _RAW_FOLDER.fullmatch(name) else dataset


def _is_derived(folder: str, root: str) -> bool:
    return f"{folder}/".startswith(f"{root}/derivatives/")


def _files(scans: Iterable[ScanFile], pipeline: str, case_entities: tuple[str, ...]) -> Iterable[File]:
    for scan in scans:
        parts = without_ome(scan.stem).split("_")
        if words := tuple(part for part in parts if not part.startswith(case_entities)):
            yield File(scan, "_".join(p for p in parts if p.startswith(case_entities)), words, pipeline)
