"""Tables with a row for each case or subject, and the names that their columns go by."""

import re
from collections.abc import Collection, Container
from dataclasses import dataclass

from voxelbeam.errors import BadFile
from voxelbeam.recipe import Recipe
from voxelbeam.text import read_rows

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
_CASE_NAMES = ("case", "caseid", "id")
_SUBJECT_NAMES = ("subject", "subjectid", "patient", "patientid", "participantid")
_BLANKS = {"", "na", "n/a", "#n/a", "nan", "null", "-", "?"}


@dataclass(frozen=True)
class Table:
    path: str
    columns: list[str]
    """In lower case. Those that stand for `case` and `subject` are called so."""
    rows: list[tuple[int, dict[str, str]]]
    """Each with its line number."""
    headings: dict[str, str]
    """Each column's name as the file spells it."""
    untitled: tuple[int, ...] = ()
    """The places, from 1, of the columns that hold something and have no heading."""

    @property
    def key(self) -> str:
        """The column that names a row: the case, or else the subject. Empty if it has neither."""
        return next((name for name in ("case", "subject") if name in self.columns), "")

    def headings_but(self, used: Container[str | None]) -> list[str]:
        """Those of the other columns."""
        return [heading for name, heading in self.headings.items() if name not in used]


def read_table(
    path: str, *, by_subject: bool = False, holding: Collection[str] = (), needs_key: bool = True
) -> Table | None:
    """The table at `path`, or None if no row can be its header.

    A header has a column for the case. With `by_subject`, one for the subject will do. Where `holding` names
    columns, a header is any row that has one of them. Without `needs_key`, a row may leave its case empty.
    """
    keys = {*_CASE_NAMES, *(_SUBJECT_NAMES if by_subject else ())}

    def is_header(cells: list[str]) -> bool:
        if sum(map(bool, cells)) < 2:
            return False
        return any(cell.lower() in holding if holding else plain(cell) in keys for cell in cells)

    rows = read_rows(path, is_header)
    if not rows:
        return None
    written, body = rows[0][1], rows[1:]
    lowered = [cell.lower() for cell in written]
    # Tables that were pasted together repeat the header.
    body = [(line, cells) for line, cells in body if [cell.lower() for cell in cells] != lowered]
    header = _column_names(path, lowered, [cells for _, cells in body])
    columns = [name for name in header if name]
    if twice := sorted({name for name in columns if columns.count(name) > 1}):
        raise BadFile(path, f"It has two columns called {twice[0]}.", "Rename or remove one.")
    headings = {name: heading for name, heading in zip(header, written, strict=True) if name}
    untitled = [place + 1 for place, name in enumerate(header) if not name and _holds_data(body, place)]
    table = Table(path, columns, [], headings, tuple(untitled))
    empty, key = dict.fromkeys(columns, ""), table.key
    for line, cells in body:
        if any(cells[len(header) :]):
            cause = f"Line {line} has {len(cells)} cells, and the header {len(header)}."
            raise BadFile(path, cause, "Put quotes around any cell that holds the separator.")
        row = empty | dict(zip(header, cells, strict=False))
        if needs_key and key and not row[key]:
            raise BadFile(path, f"Line {line} has no {key} name.", f"Name the {key}, or remove the line.")
        table.rows.append((line, row))
    return table


def wanted_columns(recipe: Recipe) -> list[str]:
    """Those whose values are read for each case, in lower case."""
    return [name.lower() for name in (*(recipe.targets or ()), *(recipe.stratify or ()))]


def is_blank(cell: str) -> bool:
    """Whether a cell is empty, or says that it has no value."""
    return cell.lower() in _BLANKS


def plain(heading: str) -> str:
    """A heading in lower case, without the spaces, dashes and underscores that people vary."""
    return re.sub(r"[\s_-]", "", heading.lower())


def _column_names(path: str, header: list[str], body: list[list[str]]) -> list[str]:
    names, plains = list(header), [plain(cell) for cell in header]
    if case := next((name for name in _CASE_NAMES if name in plains), None):
        names[plains.index(case)] = "case"
    places = [place for place, name in enumerate(plains) if name in _SUBJECT_NAMES]
    if "subject" in plains:
        places = [plains.index("subject")]
    for other in places[1:]:
        pairs = {(_cell(cells, places[0]), _cell(cells, other)) for cells in body}
        if any(len(set(side)) < len(pairs) for side in zip(*pairs, strict=True)):
            cause = f"Its columns {header[places[0]]} and {header[other]} group the cases differently."
            raise BadFile(path, cause, "Call the one that splits must keep together subject.")
    if places:
        names[places[0]] = "subject"
    return names


def _holds_data(body: list[tuple[int, list[str]]], place: int) -> bool:
    """Whether a column holds more than the row numbers that pandas and R write."""
    return any(not _cell(cells, place).isdecimal() for _, cells in body if _cell(cells, place))


def _cell(cells: list[str], place: int) -> str:
    return cells[place] if place < len(cells) else ""
