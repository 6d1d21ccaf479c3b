"""The volumes and labels that a build takes: all of a tree, and of an index table the rows that are kept."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from voxelbeam.errors import BadFile, DataError, nearest
from voxelbeam.sources.dicom.catalogue import SERIES_READER, Catalogue, Owners, Volumes
from voxelbeam.sources.dicom.index_table import Row, headers_beside, read_rows
from voxelbeam.sources.listing import Listing
from voxelbeam.sources.names import split_named
from voxelbeam.storage import Entry
from voxelbeam.transforms.formats.dicom.series import Item

_VOLUME_ID = re.compile(r".+_[A-Z]{2,8}_[0-9a-f]{10}(_[bt]\d+)*")
_INDEX_AGAIN = "If the files have moved or changed, run voxelbeam index again."


@dataclass(frozen=True)
class ChosenSeries:
    catalogue: Catalogue
    roots: tuple[str, ...]
    rows: dict[str, Row] = field(default_factory=dict)
    """By item, where tables are built."""

    def case_of(self, item: Item) -> str:
        return self.rows[item.id].case if item.id in self.rows else ""

    def channel_of(self, item: Item) -> str:
        return self.rows[item.id].channel if item.id in self.rows else ""

    def advice(self, edit: str) -> str:
        """A sentence that says to make an `edit` in the index, and to write one if there is none."""
        if self.rows:
            return f"In {next(iter(self.rows.values())).table}, {edit}."
        return f"Write a table with voxelbeam index, {edit}, and build that."


def select(listing: Listing, tables: Sequence[str]) -> ChosenSeries:
    """Index the `listing`, in which `tables` are the index tables, and the folders that their rows name."""
    rows = [row for table in tables for row in read_rows(table)]
    tree = {entry.path: entry for entry in listing.entries if entry.path not in tables}
    files = tree | {entry.path: entry for entry in _named_by(rows)}
    found = listing.map_files(
        SERIES_READER, [files[path] for path in sorted(files)], [*map(headers_beside, tables)]
    )
    catalogue = Catalogue.of(found)
    by_item = _each_once(rows)
    if tables:
        catalogue = replace(_kept(catalogue, by_item, tree), accounted=[*catalogue.accounted, *tables])
    return ChosenSeries(catalogue, listing.roots, by_item)


def _named_by(rows: Sequence[Row]) -> list[Entry]:
    entries: list[Entry] = []
    for path, row in {row.path: row for row in rows}.items():
        try:
            entries += Listing.of([path]).entries
        except DataError:
            raise BadFile(row.place, f"Its path {path} does not exist, or is empty.", _INDEX_AGAIN) from None
    return entries


def _kept(catalogue: Catalogue, by_id: dict[str, Row], tree: dict[str, Entry]) -> Catalogue:
    """The items that have a row or lie in the `tree` of another source, with the owners that the rows name."""
    items, on_request = (
        [item for item in found if item.id in by_id or item.files[0].path in tree]
        for found in (catalogue.items, catalogue.on_request)
    )
    _check_rows(by_id, catalogue)
    known = {item.id for item in catalogue.rows if item.kind == "volume"}
    for row in by_id.values():
        for name in row.belongs_to:
            # A volume whose row is deleted is no longer listed, so only a name that is no id is surely a slip.
            if name not in known and not _VOLUME_ID.fullmatch(name):
                remedy = "Copy the item of the label's volume there, or leave the cell empty."
                raise BadFile(row.place, f"Its belongs_to is {name!r}.{nearest(name, known)}", remedy)
    volumes = Volumes(item for item in (*items, *on_request) if item.kind == "volume")
    patients = {item.id: item.patient_id for item in (*items, *on_request)}

    def owners(label: Item) -> Owners:
        if label.id not in by_id:
            return catalogue.owners[label.id]
        found, stated = volumes.owners_of(label), by_id[label.id].belongs_to
        if not stated:
            return found
        # A cell that was filled down by a slip would give a case another patient's label.
        theirs = (patients.get(name, "") for name in stated if name not in found.ids)
        if label.patient_id and any(patient not in ("", label.patient_id) for patient in theirs):
            return Owners(stated, doubt="is given by belongs_to to another patient's volume")
        return Owners(stated)

    return replace(
        catalogue,
        items=items,
        on_request=on_request,
        owners={item.id: owners(item) for item in items if item.kind == "label"},
        left_out={path: reason for path, reason in catalogue.left_out.items() if path in tree},
    )


def _check_rows(by_id: dict[str, Row], catalogue: Catalogue) -> None:
    items = {item.id: item for item in (*catalogue.items, *catalogue.on_request)}
    for name, row in sorted(by_id.items()):
        if name not in items:
            raise BadFile(row.place, f"There is no {name} in {row.path}.{nearest(name, items)}", _INDEX_AGAIN)
        if row.channel and items[name].kind == "label":
            remedy = "Empty that cell. To say which volume it lies on, use belongs_to."
            raise BadFile(row.place, f"It is a label, and has the channel {row.channel}.", remedy)


def _each_once(rows: Sequence[Row]) -> dict[str, Row]:
    by_item: dict[str, Row] = {}
    for row in rows:
        if row.split and not split_named(row.split):
            raise BadFile(row.place, f"Its split is {row.split!r}.", "Write train, validation or test.")
        row = replace(row, split=split_named(row.split) or "")
        first = by_item.setdefault(row.item, row)
        if replace(row, table=first.table, line=first.line, path=first.path, shown=first.shown) != first:
            raise BadFile(
                row.place, f"It repeats {row.item} of {first.place}, with other cells.", "Keep one."
            )
    return by_item
