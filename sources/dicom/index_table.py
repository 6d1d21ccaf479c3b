"""The table that `voxelbeam index` writes, and that `build` reads once the user has deleted rows of it."""

import csv
import io
import math
import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from voxelbeam import storage
from voxelbeam.errors import BadFile, some
from voxelbeam.geometry import shape_text
from voxelbeam.sources.dicom.catalogue import Catalogue, Owners
from voxelbeam.sources.names import folded
from voxelbeam.sources.tables import plain, read_table
from voxelbeam.sources.written_paths import locate
from voxelbeam.storage import common_folder
from voxelbeam.text import as_cell
from voxelbeam.transforms.formats.dicom.series import Item, Series, with_slices_joined

COLUMNS = (
    *("item", "kind", "subject", "study", "modality", "description", "shape", "spacing", "structures"),
    *("belongs_to", "case", "channel", "problem", "files", "study_uid", "series_uid", "path"),
)
_INVITING_EDITS = ("subject", "study", "modality", "description", "structures")
_LONGEST_CELL = 2000


@dataclass(frozen=True)
class Row:
    """What a build reads of a row. The other cells are for the user's eyes, and a spreadsheet may mangle them."""

    table: str
    line: int
    item: str
    path: str
    belongs_to: tuple[str, ...]
    split: str
    case: str
    channel: str
    added: dict[str, str]
    """The cells of the user's own columns, by heading."""
    shown: dict[str, str]
    """The cells that a user may edit in the belief that a build reads them."""

    @property
    def place(self) -> str:
        return f"{self.table}, line {self.line}"


def headers_beside(table: str) -> str:
    """The hidden folder that keeps the headers of the index at `table`, in whatever form that is saved later."""
    folder, name = posixpath.split(table)
    return storage.join(folder, f".{posixpath.splitext(name)[0]}.index")


def table_bytes(path: str, found: Sequence[Series], catalogue: Catalogue) -> bytes:
    """The table to be kept at `path`, with a row for each of the catalogue's items and its series in `found`."""
    places: dict[str, str] = {}
    for series in with_slices_joined(found):
        paths = sorted({file.path for file in series.files})
        places |= dict.fromkeys(
            (item.id for item in series.items), common_folder(paths) if paths[1:] else paths[0]
        )
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, delimiter="\t" if path.lower().endswith(".tsv") else ",")
    writer.writeheader()
    for item in catalogue.rows:
        cells = _cells(item, catalogue.owners.get(item.id))
        place = places.get(item.id, item.files[0].path)
        relative = place.removeprefix(posixpath.dirname(path) + "/")
        writer.writerow(
            {name: as_cell(cell) for name, cell in cells.items()}
            | {"path": place if relative == place else f"./{relative}"}
        )
    return text.getvalue().encode("utf-8-sig")  # Excel needs the mark to see UTF-8.


def read_rows(path: str) -> list[Row]:
    """The rows of the index at `path`."""
    table = read_table(path, holding={"item"}, needs_key=False)
    if not (table and table.rows):
        raise BadFile(
            path, "It has no row under its header.", "Keep the rows of the volumes and labels to build."
        )
    known = {plain(name): name for name in (*COLUMNS, "split")}
    # Any table's column of ids is called case, but here only that very heading names one.
    own = {name: plain(heading if name == "case" else name) for name, heading in table.headings.items()}
    added = {name: heading for name, heading in table.headings.items() if own[name] not in known}
    rows = []
    for line, written in table.rows:
        cells = {known[own[name]]: written[name] for name in own if name not in added}
        if not (cells["item"] and cells.get("path")):
            cause = f"Line {line} lacks its item or its path."
            raise BadFile(path, cause, "Delete whole rows, and leave those two columns as they were written.")
        rows.append(
            Row(
                path,
                line,
                cells["item"],
                locate(cells["path"], path),
                belongs_to=tuple(cells.get("belongs_to", "").split()),
                split=cells.get("split", ""),
                case=cells.get("case", ""),
                channel=cells.get("channel", ""),
                added={heading: written[name] for name, heading in added.items()},
                shown={name: cells[name] for name in _INVITING_EDITS if cells.get(name)},
            )
        )
    return rows


def edited_columns(row: Row, item: Item) -> list[str]:
    """Where a row says other things than the headers, beyond what a spreadsheet makes of text and numbers."""
    written = _cells(item, None)
    return [name for name, cell in row.shown.items() if not _is_reformatted(cell, written[name])]


def _is_reformatted(cell: str, written: str) -> bool:
    with suppress(ValueError):
        number = float(cell.replace(",", "."))
        return math.isclose(number, float(written), rel_tol=1e-2 if "e" in cell.lower() else 0)
    # A narrower encoding has question marks for the letters that it lacks.
    own, original = (re.sub(r"[^0-9a-z]", "", folded(text)) for text in (cell, written))
    return own == original


def problem_of(item: Item, owners: Owners | None) -> str:
    """What is wrong with an item, if anything."""
    if item.fault:
        return f"{posixpath.basename(item.fault.file)}: {item.fault.cause}"
    if owners and not owners.ids:
        return "Its volume is not among the sources."
    if owners and not owners.certain:
        return f"It may belong to any of {some(owners.ids)}. Write which under belongs_to."
    problems = [f"It {owners.doubt}."] if owners and owners.doubt else []
    if item.stack and not item.stack.is_even:
        problems.append(item.stack.unevenness()[1])
    if item.stack and item.stack.no_suv:
        problems.append(f"{item.stack.no_suv}, so it has no SUV.")
    if item.stack and item.stack.tilt:
        problems.append(f"Its gantry is tilted by {item.stack.tilt:.3g}°.")
    return " ".join(problems)


def _cells(item: Item, owners: Owners | None) -> dict[str, str]:
    stack = item.stack
    return {
        "item": item.id,
        "kind": "optional" if item.reason else item.kind,
        "subject": item.subject,
        "study": item.study_id,
        "modality": item.modality,
        "description": item.description,
        "shape": shape_text((len(stack.slices), *stack.grid.shape[1:])) if stack else "",
        "spacing": shape_text(stack.grid.spacing or ()) if stack else "",
        "structures": " | ".join(item.references.structures)[:_LONGEST_CELL] if item.references else "",
        "belongs_to": " ".join(owners.ids) if owners and owners.certain else "",
        "problem": problem_of(item, owners),
        "files": str(len(item.files)),
        "study_uid": item.study,
        "series_uid": item.series,
    }
