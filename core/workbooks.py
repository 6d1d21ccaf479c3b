"""Excel's `.xlsx` files, as the rows of text that saving each sheet as CSV would give."""

import datetime
import io
import warnings
import zipfile
from typing import Any

import openpyxl

from voxelbeam.errors import BadFile

_MAX_UNPACKED_BYTES = 256 << 20
_MAX_CELLS = 1 << 24
_SAVE_AGAIN = "Save it again as .xlsx without a password, or as CSV."


def read_sheets(path: str, data: bytes) -> list[tuple[str, list[tuple[int, list[str]]]]]:
    """Each visible sheet of the workbook `data` from `path`: its name, and its numbered rows that are not empty."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > _MAX_UNPACKED_BYTES:
            raise BadFile(path, f"It unpacks to {size:,} bytes; the limit is 256 MiB.", "Save it as CSV.")
        with warnings.catch_warnings(action="ignore"):  # They concern styles and drawings.
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True, keep_links=False)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            return [(sheet.title, _rows(path, sheet)) for sheet in visible]
    except (BadFile, MemoryError):
        raise
    except Exception as error:  # On a damaged file, openpyxl raises almost anything.
        raise BadFile(path, f"It is damaged, or is no Excel workbook: {error}.", _SAVE_AGAIN) from None


def _rows(path: str, sheet: Any) -> list[tuple[int, list[str]]]:
    sheet.reset_dimensions()  # Some programs state too small a size, and rows past it would be lost.
    rows, count = [], 0
    for number, row in enumerate(sheet.iter_rows(), start=1):
        count += len(row) + 1
        if count > _MAX_CELLS:
            raise BadFile(path, f"Its sheet {sheet.title!r} spans over 2²⁴ cells.", "Save it as CSV.")
        if any(cells := [_text(cell) for cell in row]):
            rows.append((number, cells))
    return rows


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, int | float) and float(value).is_integer():
        zeros = cell.number_format or ""  # The format 000 shows 7 as 007.
        return str(int(value)).zfill(len(zeros) if set(zeros) == {"0"} else 0)
    return "" if value is None else str(value).strip()
