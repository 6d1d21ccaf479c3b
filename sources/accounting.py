"""The one place where every file and column of a source is used, is litter, or is left out with a reason."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from voxelbeam import storage
from voxelbeam.errors import plural, some
from voxelbeam.manifest import LeftOut, Notice, notice
from voxelbeam.sources.collection import Collection
from voxelbeam.sources.labels import DroppedCase
from voxelbeam.sources.listing import Listing, ancestors, is_picture, is_scan
from voxelbeam.sources.names import folded
from voxelbeam.sources.slice_pictures import folders_of_slices, slice_notices
from voxelbeam.transforms.case import Case

# Notes, licences, tables that list no scans, code, and the viewer that comes on a disc.
_LITTER = re.compile(
    r"(readme|licen[cs]e|copying|changes|changelog|citation|authors|notice|version|makefile|dockerfile"
    r"|(md5|sha\d+)sums|dicomdir|lockfile)([-_ ]\w+)?"
    r"|.*\.(txt|md|rst|rtf|pdf|docx?|odt|pptx?|tex|bib|cff|html?|css|js|svg|log|json|jsonl|ya?ml|toml|ini|cfg"
    r"|conf|xml|csv|tsv|xlsx?|ods|md5|sha\d+|py|pyc|ipynb|sh|bat|m|r|exe|dll|inf|jar|ico|lnk|url|tcia)",
    re.IGNORECASE | re.DOTALL,
)
_ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst", ".7z", ".rar")
IN_A_DATASET = "files in the folder of a built dataset"
_NAMES_SHOWN = 5
_MOST_PREVIEWS = 10
"""For each case."""


def account(listing: Listing, layout: str, collection: Collection) -> Collection:
    """`collection` with its `accounts`, and with a warning on the scans and the columns that it leaves out."""
    paths = defaultdict(list)
    unused = list(_unused(listing, layout, collection))
    known = collection.left_out.keys() | collection.extras.keys()
    pictures = {
        path
        for path, _, _ in unused
        if is_picture(path) and path not in known and not path.startswith(listing.datasets)
    }
    of_slices = folders_of_slices(sorted(pictures), collection.cases)
    for path, reason, extra in unused:
        if path in pictures and posixpath.dirname(path) in of_slices:
            # They have a warning of their own.
            reason, extra = "pictures, one for each slice of a series", True
        paths[extra, reason].append(os.fsencode(path).decode(errors="backslashreplace"))
    accounts = tuple(
        LeftOut(reason=reason, count=len(own), paths=tuple(own), extra=extra)
        for (extra, reason), own in sorted(paths.items())
    )
    notices = (
        *_file_notices(listing, accounts),
        *slice_notices(of_slices, listing),
        *_column_notices(collection),
        *collection.notices,
    )
    return replace(collection, accounts=accounts, notices=notices)


def by_whole_folders(accounts: Sequence[LeftOut], cases: Sequence[Case]) -> Iterator[LeftOut]:
    """The accounts to be read: a folder, such as a series', stands for its many files if it holds no others."""
    counts = Counter(posixpath.dirname(path) for files in accounts for path in files.paths)
    in_use = {posixpath.dirname(file.path) for case in cases for file in case.files}
    for files in accounts:
        by_folder = defaultdict(list)
        for path in files.paths:
            by_folder[posixpath.dirname(path)].append(path)
        places = []
        for folder, paths in by_folder.items():
            is_whole = folder not in in_use and len(paths) == counts[folder] > _NAMES_SHOWN
            places += [f"{folder}/ ({plural(len(paths), 'file')})"] if is_whole else paths
        yield files.model_copy(update={"paths": tuple(places)})


def account_for_dropped(
    collection: Collection, dropped: Sequence[DroppedCase], kept: Sequence[Case]
) -> Collection:
    """`collection` with a warning for each reason to drop cases, and with their files among its `accounts`."""
    by_reason = defaultdict(list)
    for case, reason in dropped:
        by_reason[reason].append(case)
    used = {file.path for case in kept for file in case.files} if dropped else set()
    accounts, notices = list(collection.accounts), list(collection.notices)
    for reason, cases in by_reason.items():
        if paths := sorted({file.path for case in cases for file in case.files} - used):
            accounts.append(LeftOut(reason=reason, count=len(paths), paths=tuple(paths)))
        notices.append(notice("cases_left_out", f"Left out: {reason}.", [case.case_id for case in cases]))
    return replace(collection, accounts=tuple(accounts), notices=tuple(notices))


def is_litter(path: str) -> bool:
    """Whether the file at `path` is a note, a licence or the like."""
    return bool(_LITTER.fullmatch(posixpath.basename(path)))


def is_archive(path: str) -> bool:
    return path.lower().endswith(_ARCHIVES)


def _unused(listing: Listing, layout: str, collection: Collection) -> Iterator[tuple[str, str, bool]]:
    """Each file that is neither used nor litter: its path, the reason, and whether it is a mere extra."""
    is_used, outside = bytearray(len(listing.entries)), set()
    for path in _used_paths(collection):
        if (place := listing.place_of(path)) is None:
            outside.add(path)
        else:
            is_used[place] = True
    rest = [entry.path for entry, used in zip(listing.entries, is_used, strict=True) if not used]
    rest = [path for path in rest if path in collection.left_out or not is_litter(path)]
    if not rest:
        return
    # A table may reach a listed file through a link, and a link may stand beside its target.
    reached = {storage.resolve(path) for path in outside if "\0" not in path and is_scan(path, pictures=True)}

    def is_reached(path: str) -> bool:
        place = listing.place_of(target := storage.resolve(path))
        return target in reached or (place is not None and bool(is_used[place]))

    # So many pictures are more likely what the user meant to build.
    are_previews = sum(map(is_picture, rest)) <= _MOST_PREVIEWS * len(collection.cases)
    own_folders = _case_folders(collection)
    has_pictures = collection.kind == "images" or any(
        is_picture(source.file.path) for case in collection.cases for source in case.images
    )
    for path in rest:
        if path in collection.left_out:
            yield path, collection.left_out[path], False
        elif path in collection.extras:
            yield path, collection.extras[path], True
        elif is_reached(path):
            continue
        elif path.startswith(listing.datasets):
            yield path, IN_A_DATASET, True
        elif _is_in_a_case(path, own_folders, listing):
            yield path, "other files in a case's folder", True
        elif is_picture(path) and are_previews and not has_pictures:
            yield path, "pictures among volumes, taken for previews", True
        elif is_archive(path):
            yield path, "archives, which are read only once unpacked", False
        elif is_picture(path) and not has_pictures:
            yield path, "pictures, which --layout images builds", False
        elif is_picture(path) or is_scan(path):
            yield path, f"scans that belong to no case of the layout {layout}", False
        else:
            yield path, f"files in no format that the layout {layout} reads", False


def _used_paths(collection: Collection) -> Iterator[str]:
    yield from collection.read
    for case in collection.cases:
        yield from (file.path for source in case.sources for file in source.files)
        yield from (fault.file for fault in case.faults)  # Its fault names it.


def _case_folders(collection: Collection) -> set[str]:
    """The folders that are named after the case whose files they hold."""
    return {
        folder
        for case in collection.cases
        for folder in (case.place, *ancestors(case.place))
        if folded(posixpath.basename(folder)) == folded(case.case_id)
    }


def _is_in_a_case(path: str, case_folders: set[str], listing: Listing) -> bool:
    folder = next((folder for folder in ancestors(path) if folder in case_folders), None)
    if folder and folder == listing.root_of(folder):
        # A source of one case lends it its name, whatever else the source holds.
        return folded(posixpath.basename(path)).startswith(folded(posixpath.basename(folder)))
    return folder is not None and len(folder) > len(listing.root_of(path))


def _file_notices(listing: Listing, accounts: tuple[LeftOut, ...]) -> Iterator[Notice]:
    if grave := [entry for entry in accounts if not entry.extra]:
        lines = [
            f"    {entry.reason} ({entry.count:,}): "
            + ", ".join(map(listing.shown, entry.paths[:_NAMES_SHOWN]))
            + (", …" if entry.count > _NAMES_SHOWN else "")
            for entry in grave
        ]
        total = plural(sum(entry.count for entry in grave), "file")
        yield notice("left_out", "\n".join([f"Left out {total}. `voxelbeam check` lists them all.", *lines]))


def _column_notices(collection: Collection) -> Iterator[Notice]:
    if lines := [
        f"    {posixpath.basename(path)}: {some(columns, len(columns))}"
        for path, columns in collection.unused_columns.items()
        if columns
    ]:
        remedy = (
            "--modalities, --truth and --targets name columns, and one called subject keeps cases together."
        )
        yield notice("unused_columns", "\n".join([f"Some columns are unused. {remedy}", *lines]))
