"""A table with a row for each case and a column of paths for each channel, and optional label, subject and split."""

import posixpath
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice

from voxelbeam import storage
from voxelbeam.errors import BadFile, Fault, UsageError, some
from voxelbeam.recipe import Recipe
from voxelbeam.sources.cases import CaseFiles, Missing, Role, as_label, make_cases
from voxelbeam.sources.collection import Collection, LayoutFit, Sign
from voxelbeam.sources.colours import without_colours
from voxelbeam.sources.labels import named_truth, wants_labels
from voxelbeam.sources.layouts.dicom import is_index
from voxelbeam.sources.listing import Listing, ScanFile, files_below, is_dicom, is_scan
from voxelbeam.sources.names import split_named
from voxelbeam.sources.tables import TABLE_SUFFIXES, Table, is_blank, plain, read_table, wanted_columns
from voxelbeam.sources.written_paths import FILES_TRIED, locate, look_up_scans, named_by, with_true_formats
from voxelbeam.text import read_rows
from voxelbeam.transforms.case import Correction
from voxelbeam.transforms.formats import FORMATS
from voxelbeam.transforms.formats.dicom import SUFFIXES as DICOM_SUFFIXES

LOOKS_FOR = "a CSV, TSV or .xlsx with a header row: case, and a column of paths for each channel"
_RESERVED = ("case", "subject", "split")
_LABEL_NAMES = ("mask", "seg", "segmentation")
_CELLS_TRIED = 3


@dataclass(frozen=True)
class _CaseTable:
    table: Table
    paths: list[str]
    """The columns that name scans."""


def recognise(listing: Listing, recipe: Recipe) -> Sign | None:
    signs = []
    for path, found in _tables(listing, recipe).items():
        is_plain = isinstance(found, _CaseTable) and _is_plain(found.table)
        is_clear = path in listing.roots or (is_plain and not path.lower().endswith(".xlsx"))
        signs.append(Sign(path, LayoutFit.CLEAR if is_clear else LayoutFit.LISTED))
    return max(signs, key=lambda sign: sign.fit, default=None)


def collect(listing: Listing, recipe: Recipe) -> Collection:
    channels: tuple[str, ...] = ()
    tables, found_by_table = [], []
    corrections: list[Correction] = []
    unused_columns: dict[str, list[str]] = {}
    extras: dict[str, str] = {}
    for path, found in _tables(listing, recipe).items():
        if isinstance(found, BadFile):
            raise found
        table, truth = found.table, _label_column(found, recipe)
        own = _channel_columns(found, truth, recipe)
        if not own or set(channels or own) != set(own):
            others = f", not {some(channels)}" if channels else ""
            cause = f"Its channel columns are {some(own) or 'missing'}{others}."
            raise BadFile(path, cause, "Give each channel a column of paths, or use --modalities.")
        channels, truth = channels or own, truth if wants_labels(recipe) else None
        tables.append(table)
        found_by_table.append(_case_files(table, channels, truth))
        used = {*_RESERVED, *channels, truth, *wanted_columns(recipe)}
        untitled = [f"column {place} (no heading)" for place in table.untitled]
        unused_columns[path] = table.headings_but(used) + untitled
        if path not in listing.roots:
            files = _scans_in(table, [name for name in found.paths if name not in used])
            extras |= dict.fromkeys(files, "files of a table's unused columns")
        corrections += (Correction(1, text) for text in _corrections(found, channels, recipe))
    return replace(
        make_cases(chain.from_iterable(found_by_table), channels, recipe),
        read=tuple(unused_columns),
        extras=extras,
        tables=tuple(tables) if wanted_columns(recipe) else (),
        unused_columns=unused_columns,
        corrections=tuple(dict.fromkeys(corrections)),
    )


def _tables(listing: Listing, recipe: Recipe) -> dict[str, _CaseTable | BadFile]:
    """Among a folder's files, only what reads as a table of scans is one; the rest are notes."""

    def search() -> dict[str, _CaseTable | BadFile]:
        tables: dict[str, _CaseTable | BadFile] = {}
        for entry in listing.ending(*TABLE_SUFFIXES):
            path, is_source = entry.path, entry.path in listing.roots
            is_named = is_source or recipe.layout == "table"
            if not is_named and (
                path.lower().endswith(".txt") or posixpath.basename(path).startswith("sub-")
            ):
                continue
            try:
                if found := _read(path, recipe, is_source, is_named):
                    tables[path] = found
            except BadFile as error:
                if is_named:
                    raise
                if _names_a_scan(path):  # Its fault must not hand the files to another layout.
                    tables[path] = error
        return tables

    return listing.once("tables", search)


def _read(path: str, recipe: Recipe, is_source: bool, is_named: bool) -> _CaseTable | None:
    table = read_table(path, by_subject=True)
    if not table:
        return None
    columns = [name for name in table.columns if name not in _RESERVED]
    paths = [name for name in columns if any(is_scan(row[name], pictures=True) for _, row in table.rows)]
    if not is_named:
        # Notes on a collection of pictures list files too, as do those of a DICOM download.
        cells = (row[name] for name in paths for _, row in table.rows)
        has_volumes = any(is_scan(cell) and not cell.lower().endswith(DICOM_SUFFIXES) for cell in cells)
        has_labels = any(_is_label(name, recipe) for name in paths)
        if not (has_volumes or has_labels or _is_plain(table)) or is_index(path):
            return None
    paths = [name for name in columns if name in paths or _names_folders(table, name, bool(paths), recipe)]
    if paths and all(_is_label(name, recipe) for name in paths):  # Bare words must then be the images.
        bare = [name for name in columns if not any(_is_path(row[name]) for _, row in table.rows)]
        paths += [name for name in bare if name not in paths and _names_folders(table, name, False, recipe)]
    if not is_named and all(
        _has_only_pictures(table, name) and not _is_label(name, recipe) for name in paths
    ):
        return None
    if not paths and is_source:
        cause = "No row under its header has the path of a scan, or of a folder of DICOM files."
        raise BadFile(path, cause, "Give each case a row, with a path for each channel.")
    return _CaseTable(table, paths) if paths else None


def _is_plain(table: Table) -> bool:
    """Whether it calls its cases so. Among other files, any other table may well be another program's."""
    return plain(table.headings.get("case", "")).startswith("case")


def _is_label(column: str, recipe: Recipe) -> bool:
    return column in ("label", *_LABEL_NAMES, (recipe.truth or "").strip().lower())


def _names_a_scan(path: str) -> bool:
    with suppress(BadFile):
        return bool(read_rows(path, lambda cells: any(map(is_scan, cells))))
    return False


def _names_folders(table: Table, column: str, has_other_paths: bool, recipe: Recipe) -> bool:
    """Whether a column's first cells name DICOM files or their folders or, in a label's column, folders of masks."""
    is_label = _is_label(column, recipe)
    for cell in islice((row[column] for _, row in table.rows if row[column]), _CELLS_TRIED):
        # A bare word may be a patient's number, which the folder of all that patient's files is named after.
        if (
            "\0" in cell
            or not cell.strip("./\\")
            or (has_other_paths and not is_label and not _is_path(cell))
        ):
            continue
        folder = locate(cell, table.path)
        if has_other_paths and not is_label and storage.is_remote(folder) != storage.is_remote(table.path):
            continue  # A note on where the scans came from is no reason to reach for a bucket.
        with suppress(BadFile):
            files = islice(files_below(folder), FILES_TRIED)
            if any(is_dicom(file) or (is_label and is_scan(file.path, pictures=True)) for file in files):
                return True
    return False


def _is_path(cell: str) -> bool:
    return "/" in cell or "\\" in cell


def _has_only_pictures(table: Table, column: str) -> bool:
    cells = [row[column] for _, row in table.rows]
    return not any(map(is_scan, cells)) and any(is_scan(cell, pictures=True) for cell in cells)


def _label_column(found: _CaseTable, recipe: Recipe) -> str | None:
    table = found.table
    if named := named_truth(recipe):
        truth = named.strip().lower()
        if truth in table.columns or recipe.fit_from:  # New scans need none.
            return truth if truth in table.columns else None
        raise UsageError(f"{table.path} has no column {truth}. It has {some(table.columns, 20)}.")
    if "label" in table.columns and "label" not in wanted_columns(recipe):
        if "label" not in found.paths and wants_labels(recipe) and any(r["label"] for _, r in table.rows):
            raise UsageError(
                f"The column label of {table.path} names no scans. If it holds a value for each case, give "
                "--targets label. Otherwise name the labels' column with --truth, or give --truth none."
            )
        return "label"
    asked = [name.lower() for name in recipe.modalities or ()]
    candidates = [name for name in found.paths if name in _LABEL_NAMES and name not in asked]
    if len(candidates) > 1 and wants_labels(recipe):
        raise UsageError(f"{table.path} has the columns {some(candidates)}. Name the label's with --truth.")
    return next(iter(candidates), None)


def _channel_columns(found: _CaseTable, truth: str | None, recipe: Recipe) -> tuple[str, ...]:
    table = found.table
    if asked := tuple(name.lower() for name in recipe.modalities or ()):
        if not set(asked) <= set(table.columns):  # An earlier dataset names each colour.
            asked = without_colours(asked)
        if unknown := [name for name in asked if name not in table.columns]:
            raise UsageError(f"{table.path} has no column {some(unknown)}. It has {some(table.columns, 20)}.")
        return asked
    columns = [name for name in found.paths if name not in (truth, "label", *_LABEL_NAMES)]
    # Beside volumes, a column of pictures holds previews.
    return tuple([name for name in columns if not _has_only_pictures(table, name)] or columns)


def _corrections(found: _CaseTable, channels: tuple[str, ...], recipe: Recipe) -> Iterator[str]:
    if any(name in _LABEL_NAMES and name not in (*channels, recipe.truth) for name in found.paths):
        yield "A table's column mask, seg or segmentation is now no channel, unless --modalities names it."
    if found.table.headings.get("subject", "subject").lower() != "subject":
        yield f"A table's column {found.table.headings['subject']} now gives the subject."
    cells = (row[name].lower() for _, row in found.table.rows[:1] for name in channels)
    older = tuple(suffix for name in ("nifti", "hdf5") for suffix in FORMATS[name].suffixes)
    if not all(cell.endswith(older) for cell in cells):
        yield "A table's columns of scans are now channels in every format."


def _scans_in(table: Table, columns: list[str]) -> dict[str, ScanFile]:
    paths = (locate(row[name], table.path) for _, row in table.rows for name in columns)
    return look_up_scans(paths, table.path)


def _case_files(table: Table, channels: tuple[str, ...], truth: str | None) -> Iterator[CaseFiles]:
    columns = [*channels, truth] if truth else list(channels)
    scans = with_true_formats(_scans_in(table, columns))
    for line, row in table.rows:
        place, split = f"{table.path}, line {line}", split_named(row.get("split", "")) or ""
        named = _with_parts({name: named_by(row[name], table.path, scans, name == truth) for name in columns})
        absent = {name: _absence(row[name], name, table.path, line) for name in columns if not named[name]}
        labels: list[Role] | Missing = as_label(named[truth], are_rivals=False) if truth else []
        faults = []
        if truth in absent and not absent[truth].is_in_doubt:
            labels = Missing(place, f"Its {truth} cell is empty.")
        elif truth in absent:  # A path that leads nowhere is a fault even of a case that needs no label.
            faults.append(absent[truth].fault)
        if row.get("split") and not split:
            faults.append(Fault(place, f"Its split is {row['split']!r}.", "Write train, validation or test."))
        images = [absent.get(name) or Role(name, named[name]) for name in channels]
        yield CaseFiles(row[table.key], images, labels, row.get("subject", ""), split, faults)


def _with_parts(named: dict[str, list[ScanFile]]) -> dict[str, list[ScanFile]]:
    """A file that holds several volumes may stand in several columns, each of which names its own."""
    counts = Counter(own[0].path for own in named.values() if own and FORMATS[own[0].source.format].parts)
    return {
        column: [own[0].read_as(part=column)] if own and counts[own[0].path] > 1 else own
        for column, own in named.items()
    }


def _absence(cell: str, column: str, table: str, line: int) -> Missing:
    if is_scan(cell, pictures=True):
        cause = (
            f"This file, or its link's target, does not exist. Line {line} of {table} names it as {column}."
        )
        return Missing(
            locate(cell, table), cause, "Mend the path, which is relative to the table.", is_in_doubt=True
        )
    cause = f"Its {column} cell is {repr(cell) if cell else 'empty'}."
    remedy = "Write the path of a scan there, or of a DICOM series' folder."
    return Missing(f"{table}, line {line}", cause, remedy, is_in_doubt=not is_blank(cell))
