"""The columns that hold a value for each case, in `--metadata` or in the source's own table, joined to the cases."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

from voxelbeam import storage
from voxelbeam.errors import BadFile, DataError, Fault, UsageError, nearest, some
from voxelbeam.manifest import Notice, notice
from voxelbeam.recipe import Recipe
from voxelbeam.sources.listing import is_scan
from voxelbeam.sources.names import composed
from voxelbeam.sources.tables import Table, is_blank, read_table, wanted_columns
from voxelbeam.sources.written_paths import locate
from voxelbeam.threads import HEADERS_AT_ONCE, in_order
from voxelbeam.transforms.case import Case, Source
from voxelbeam.transforms.formats import split_suffix

_UID = re.compile(r"\d+(\.\d+){3,}")


@dataclass(frozen=True, slots=True)
class Cell:
    text: str
    table: str
    line: int

    @property
    def place(self) -> str:
        return f"{self.table}, line {self.line}"


@dataclass
class Column:
    """One column's cells, by the case's place in the list. A case without a row has none."""

    name: str
    has_table: bool
    lists_words: bool
    cells: dict[int, Cell] = field(default_factory=dict)
    faults: dict[int, Fault] = field(default_factory=dict)

    def filled(self) -> dict[int, Cell]:
        return {index: cell for index, cell in self.cells.items() if not is_blank(cell.text)}


def faults_in(columns: Iterable[Column]) -> dict[int, list[Fault]]:
    """By the places of the cases that have any."""
    faults = defaultdict(list)
    for column in columns:
        for index, fault in column.faults.items():
            faults[index].append(fault)
    return dict(faults)


class _Join(NamedTuple):
    """The column that names the cases, and each of its names with the cases that it stands for."""

    key: str
    case_ids: dict[str, list[str]]

    def cases_of(self, row: Mapping[str, str]) -> list[str]:
        return self.case_ids.get(composed(row[self.key]), [])


class Metadata:
    """`own` are the source's tables. A table is joined once, to the cases that it is first asked about."""

    def __init__(self, recipe: Recipe, own: Sequence[Table] = ()) -> None:
        self.recipe, self._own, self._wanted = recipe, own, wanted_columns(recipe)
        self._joins: dict[int, _Join] = {}
        self._shadowed: dict[str, Notice] = {}

    def column(self, name: str, cases: Sequence[Case], option: str, may_lack: bool = False) -> Column:
        """From `--metadata`, or else from the source's tables. `option` has asked for it."""
        tables = self._holding(name, option, may_lack)
        lists_words = name.lower() in (one.lower() for one in self.recipe.multi_label or ())
        column = Column(name, bool(tables), lists_words)
        as_list = ", with | between its words" * lists_words
        places = {case.case_id: index for index, case in enumerate(cases)}
        for table in tables:
            join, heading = self._join(table, cases), _column_of(table, name) or ""
            for line, row in table.rows:
                key, cell = composed(row[join.key]), Cell(composed(row[heading]), table.path, line)
                for index in (places[own] for own in join.cases_of(row) if own in places):
                    first = column.cells.setdefault(index, cell)
                    if first.text != cell.text:
                        cause = f"Its {name} is {first.text!r} here, and {cell.text!r} at {cell.place}."
                        column.faults[index] = Fault(first.place, cause, f"Give {key} one row{as_list}.")
        return column

    def notices(self, cases: Sequence[Case]) -> Iterator[Notice]:
        """Once the columns have been read, and the cases have their splits."""
        yield from self._shadowed.values()
        for table in self._given:
            join = self._join(table, cases)
            used = {join.key, *(_column_of(table, name) for name in self._wanted)}
            if unused := table.headings_but(used):
                message = f"Some columns of {table.path} are unused: {some(unused, len(unused))}."
                yield notice("unused_metadata", f"{message} --targets names those to store.")
            if "subject" in table.columns and (apart := _apart_from_their_subject(table, join, cases)):
                message = (
                    f"By the column {table.headings['subject']} of {table.path}, some patients lie in several splits. "
                    "That column gives no subjects: tie their cases together with --subject, or list the scans in a "
                    "table with a column subject."
                )
                yield notice("metadata_subjects", message, apart)

    @cached_property
    def _given(self) -> list[Table]:
        if not (self.recipe.metadata and self._wanted):
            return []
        path = storage.resolve(self.recipe.metadata)
        table = read_table(path, holding=set(self._wanted)) or read_table(path, by_subject=True)
        if table is None:
            names = (*(self.recipe.targets or ()), *(self.recipe.stratify or ()))
            raise BadFile(
                path,
                f"It has no header row with {some(dict.fromkeys(names))}.",
                "Add one, or mend --targets.",
            )
        return [table]

    def _holding(self, name: str, option: str, may_lack: bool) -> list[Table]:
        given, own = ([one for one in tables if _column_of(one, name)] for tables in (self._given, self._own))
        paths = {storage.resolve(table.path) for table in own} - {table.path for table in given}
        if given and paths:
            message = f"The column {name} of {some(sorted(paths))} is unused, since --metadata has one too."
            self._shadowed[name.lower()] = notice("unused_metadata", message)
        if given or own or may_lack:
            return given or own
        tables = (*self._given, *self._own)
        if not tables:
            raise UsageError(
                f"{option} {name} needs a table, and the source has none. Give one with --metadata."
            )
        headings = list(dict.fromkeys(heading for table in tables for heading in table.headings.values()))
        raise UsageError(
            f"{option} names {name}, but {some(table.path for table in tables)} has the columns "
            f"{some(headings, 20)}.{nearest(name, headings)}"
        )

    def _join(self, table: Table, cases: Sequence[Case]) -> _Join:
        if id(table) not in self._joins:
            columns = list(filter(None, (_column_of(table, name) for name in self._wanted)))
            self._joins[id(table)] = _best_join(table, cases, columns)
        return self._joins[id(table)]


def _column_of(table: Table, name: str) -> str | None:
    return next(
        (own for own, heading in table.headings.items() if name.lower() in (own, heading.lower())), None
    )


def _best_join(table: Table, cases: Sequence[Case], wanted: Sequence[str]) -> _Join:
    """The first under which no case has two values, since a table of patients' scans repeats the patient."""
    cells = {column: {composed(row[column]) for _, row in table.rows} - {""} for column in table.columns}
    by_file = cache(lambda: _joins_by_file(table, cells, cases))

    def cheapest_first() -> Iterator[_Join]:
        yield from _joins_by_name(table, cells, cases)
        yield from by_file()
        yield from _joins_by_uid(cells, cases)

    joins = (join for join in cheapest_first() if join.case_ids)
    first = next(joins, None)
    if first is None:
        theirs = some((row[table.key or table.columns[0]] for _, row in table.rows), 3) or "no rows"
        ours = some((f"{case.case_id} ({case.place})" if case.sources else case.case_id for case in cases), 3)
        raise DataError(
            f"{table.path} names none of the cases or subjects: it has {theirs}, and the source has {ours}. Give it "
            "a column case or subject with those names, or one with the files' names or DICOM UIDs. A path must be "
            "the end of the file's own."
        )
    finer = (join for join in joins if _agrees(table, join, wanted) and _covers(join, first))
    best = first if _agrees(table, first, wanted) else next(finer, first)
    if any(is_scan(cell, pictures=True) for column in cells.keys() - {best.key} for cell in cells[column]):
        for other in by_file():
            _check_alike(table, best, other)
    return best


def _joins_by_name(table: Table, cells: Mapping[str, set[str]], cases: Sequence[Case]) -> Iterator[_Join]:
    """Without the usual headings, the cells tell."""
    usual = [("case", False), ("subject", True), ("case", True), ("subject", False)]
    others = [] if table.key else [(column, by) for column in table.columns for by in (False, True)]
    for column, by_subject in (*usual, *others):
        own = cells.get(column, set())
        # A frame without a row of its own takes its scan's.
        names = (c.subject if by_subject else c.case_id if c.case_id in own else c.scan_id for c in cases)
        yield _Join(column, _grouped(pair for pair in zip(names, cases, strict=True) if pair[0] in own))


def _joins_by_file(table: Table, cells: Mapping[str, set[str]], cases: Sequence[Case]) -> list[_Join]:
    """By the end of an image's path, or by its path from the table. Those that name the most cases come first."""
    # Under any other heading, a bare number may as well be an age.
    spellings = {
        (column, cell): (cell.replace("\\", "/").removeprefix("./").rstrip("/"), locate(cell, table.path))
        for column, own in cells.items()
        for cell in own
        if column == table.key or not cell.isdecimal()
    }
    ends = {end for pair in spellings.values() for end in pair}
    depths = {end.count("/") + 1 for end in ends}
    owners: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for case in cases:
        for image in case.images:
            parts = [path.split("/") for path in _paths_of(image)]
            for end in {"/".join(own[-depth:]) for own in parts for depth in depths} & ends:
                owners[end][image.file.path].append(case.case_id)
    joins = {column: _Join(column, {}) for column in cells}
    for (column, cell), pair in spellings.items():
        for end in pair:
            if len(owners.get(end, ())) == 1:  # Every case's may be called image.png.
                (joins[column].case_ids[cell],) = owners[end].values()
    return sorted(joins.values(), key=lambda join: -len(_named(join)))


def _paths_of(image: Source) -> Iterator[str]:
    """Each of its files, with and without a suffix, and the folder of a series."""
    for file in image.files:
        folder, name = posixpath.split(path := composed(file.path))
        yield path
        if found := split_suffix(name, pictures=True):
            yield posixpath.join(folder, found[0])
    if image.others:
        yield composed(storage.common_folder(file.path for file in image.files))


def _joins_by_uid(cells: Mapping[str, set[str]], cases: Sequence[Case]) -> Iterator[_Join]:
    if columns := [column for column, own in cells.items() if any(map(_UID.fullmatch, own))]:
        case_ids = _by_uid(cases)
        joins = (_Join(one, {uid: case_ids[uid] for uid in cells[one] & case_ids.keys()}) for one in columns)
        yield from sorted(joins, key=lambda join: -len(_named(join)))


def _check_alike(table: Table, join: _Join, by_file: _Join) -> None:
    """A column of files' names shows where the one that is joined by only numbers the rows."""
    for line, row in table.rows if by_file.case_ids and by_file.key != join.key else ():
        own, theirs = join.cases_of(row), by_file.cases_of(row)
        if own and theirs and is_scan(row[by_file.key], pictures=True) and set(own).isdisjoint(theirs):
            headings = table.headings[join.key], table.headings[by_file.key]
            cause = f"In line {line}, {headings[0]} names the case {own[0]}, and {headings[1]} the case {theirs[0]}."
            raise BadFile(table.path, cause, "Remove the column that does not name the row's case.")


def _grouped(pairs: Iterable[tuple[str, Case]]) -> dict[str, list[str]]:
    case_ids = defaultdict(list)
    for name, case in pairs:
        case_ids[name].append(case.case_id)
    return dict(case_ids)


def _by_uid(cases: Sequence[Case]) -> dict[str, list[str]]:
    """The cases of each study and series, and of each instance that is a whole image."""
    from voxelbeam.transforms.formats.dicom.header import read_header

    images = [(source, case) for case in cases for source in case.images if source.format == "dicom"]
    headers = in_order(lambda image: read_header(image[0].file), images, HEADERS_AT_ONCE)
    return _grouped(
        (uid, case)
        for header, (source, case) in zip(headers, images, strict=True)
        for uid in (header.study, header.series, "" if source.others else header.instance)
    )


def _named(join: _Join) -> set[str]:
    return {case_id for own in join.case_ids.values() for case_id in own}


def _covers(join: _Join, other: _Join) -> bool:
    """Whether it names most of the cases that the `other` does, and so is no match by chance."""
    return 2 * len(_named(join)) >= len(_named(other))


def _agrees(table: Table, join: _Join, columns: Sequence[str]) -> bool:
    """Whether all rows of each case say the same."""
    values: dict[str, list[str]] = {}
    for _, row in table.rows:
        own = [composed(row[column]) for column in columns]
        if any(values.setdefault(one, own) != own for one in join.cases_of(row)):
            return False
    return True


def _apart_from_their_subject(table: Table, join: _Join, cases: Sequence[Case]) -> list[str]:
    splits = {case.case_id: case.split for case in cases}
    patients: dict[str, set[str]] = defaultdict(set)
    for _, row in table.rows:
        if not is_blank(row["subject"]):
            patients[row["subject"]].update(filter(splits.get, join.cases_of(row)))
    return sorted(one for own in patients.values() if len({splits[one] for one in own}) > 1 for one in own)
