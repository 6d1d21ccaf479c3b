"""The small text files that people write: tables, JSON and TOML."""

import csv
import io
import json
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, dropwhile
from typing import Any

from voxelbeam import storage
from voxelbeam.errors import BadFile

MAX_TEXT_BYTES = 256 << 20
_SEPARATORS = ",;\t|"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# No text holds this character. Put after a table, it is a row of its own unless a quote was left open.
_LAST_LINE = "\ud800"

Row = tuple[int, list[str]]
"""A line number, and the trimmed cells."""


def read_bytes(path: str) -> bytes:
    """The whole of a file that a person wrote. Raises `BadFile` if it is missing or too large."""
    entry = storage.stat(path)
    if entry is None:
        raise BadFile(path, "There is no such file.", "Check the path.")
    if entry.size > MAX_TEXT_BYTES:
        raise BadFile(path, f"It has {entry.size:,} bytes; the limit is 256 MiB.", "Give a smaller file.")
    return storage.read(entry)


def read_text(path: str) -> str:
    """The text of the file at `path`: by its byte order mark, or else as UTF-8, or else as Windows-1252."""
    from bs4.dammit import UnicodeDammit

    data = read_bytes(path) or b"\n"  # The library logs a complaint about no bytes at all.
    return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def read_json(path: str) -> Any:
    """The value in the JSON file at `path`."""
    return _parse(path, "JSON", json.loads)


def read_toml(path: str) -> dict[str, Any]:
    """The table in the TOML file at `path`."""
    document: dict[str, Any] = _parse(path, "TOML", tomllib.loads)
    return document


def _parse(path: str, language: str, loads: Callable[[str], Any]) -> Any:
    try:
        return loads(read_text(path))
    except RecursionError:
        raise BadFile(path, "It is nested too deeply.", f"Give plain {language}.") from None
    except ValueError as error:
        raise BadFile(path, f"It is not valid {language}: {error}.", "Mend it at that place.") from None


def read_rows(path: str, is_first: Callable[[list[str]], bool]) -> list[Row]:
    """The rows of the CSV, TSV or `.xlsx` file at `path`, from the first whose cells `is_first` accepts.

    That row also tells the separator, and whatever stands above it is a title. Empty rows are dropped.
    """

    def from_first(rows: Iterator[Row]) -> Iterator[Row]:
        return dropwhile(lambda row: not is_first(row[1]), rows)

    if path.lower().endswith(".xlsx"):
        from voxelbeam.workbooks import read_sheets

        sheets = {name: list(from_first(iter(rows))) for name, rows in read_sheets(path, read_bytes(path))}
        tables = [name for name, rows in sheets.items() if rows]
        if len(tables) > 1:
            cause = f"Its sheets {tables[0]!r} and {tables[1]!r} both hold such a table."
            raise BadFile(path, cause, "Hide or remove all but one, or save that one as CSV.")
        return sheets[tables[0]] if tables else []

    text, widths = read_text(path), {}
    for separator in _SEPARATORS:
        with suppress(BadFile, StopIteration):  # With a wrong separator, quotes do not pair up.
            widths[separator] = len(next(from_first(_split_rows(path, text, separator)))[1])
    return list(from_first(_split_rows(path, text, max(widths, key=widths.__getitem__, default=","))))


def as_cell(text: str) -> str:
    """Behind an apostrophe wherever a spreadsheet could see a formula, even one that splits at semicolons."""
    return ";".join(
        f"'{part}" if part.lstrip(' "').startswith(_FORMULA_STARTS) else part for part in text.split(";")
    )


def _split_rows(path: str, text: str, separator: str) -> Iterator[Row]:
    lines = chain(io.StringIO(text, newline=None), [_LAST_LINE])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    remedy, line = "Close its quotes, or save the table as CSV again.", 0
    try:
        for row in reader:
            if row and row[-1].endswith(_LAST_LINE):
                if row != [_LAST_LINE]:
                    raise BadFile(path, f"Line {line + 1} opens a quote that is never closed.", remedy)
                return
            line, cells = reader.line_num, [cell.strip() for cell in row]
            if any(cells):
                yield line, cells
    except csv.Error as error:
        raise BadFile(path, f"Line {line + 1} cannot be read as a table row: {error}.", remedy) from None
