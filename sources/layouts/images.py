"""A folder of pictures, or a headerless list `filename,y,x,duplicates`."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from itertools import chain

from voxelbeam.errors import BadFile, Fault
from voxelbeam.manifest import Notice, notice
from voxelbeam.recipe import Recipe
from voxelbeam.sources.collection import Collection, LayoutFit, Sign
from voxelbeam.sources.layouts.pairs import has_few_pairs
from voxelbeam.sources.listing import PICTURES, Listing, is_picture
from voxelbeam.sources.names import LABEL_WORD, folded, suggests_labels
from voxelbeam.sources.written_paths import locate, look_up
from voxelbeam.storage import common_folder
from voxelbeam.text import Row, read_rows
from voxelbeam.transforms.case import Case, Source

LOOKS_FOR = "JPEG, PNG, BMP, GIF, TIFF or WebP files, or a list file of filename,y,x,duplicates"
_LABEL_ENDING = re.compile(rf"[-_. ]{LABEL_WORD}$")
MOST_DUPLICATES = 1_000_000


def recognise(listing: Listing, recipe: Recipe) -> Sign | None:
    pictures = (entry.path for entry in listing.entries if is_picture(entry.path))
    path = next(chain(_lists(listing), pictures), None)
    if not path or (recipe.layout == "auto" and listing.volumes):  # Pictures among scans are previews.
        return None
    # Where only a few pictures have a mask, either may be meant.
    may_be_pairs = recipe.layout == "auto" and has_few_pairs(listing, recipe)
    return Sign(path, LayoutFit.PAIRED if may_be_pairs else LayoutFit.PICTURES)


def collect(listing: Listing, recipe: Recipe) -> Collection:
    lists = _lists(listing)
    cases = [case for path, rows in lists.items() for case in _listed(path, rows)]
    listed = {case.place for case in cases}
    if pictures := [entry for entry in listing.ending(*PICTURES) if entry.path not in listed]:
        # Names start below the pictures' common folder, so they do not depend on where the source begins.
        folder = common_folder([entry.path for entry in pictures])
        cases += [
            Case(entry.path.removeprefix(folder + "/"), (Source(entry, "picture"),)) for entry in pictures
        ]
    notices = tuple(_mask_notices(cases)) if recipe.layout == "auto" and not lists else ()
    return Collection(cases, kind="images", crop="none", read=tuple(lists), notices=notices)


def _mask_notices(cases: Sequence[Case]) -> Iterator[Notice]:
    """A warning on what is named as a label, after another picture or in a folder beside images/."""
    folders = {posixpath.dirname(case.case_id) for case in cases}
    of_labels = set(filter(suggests_labels, folders))
    beside_images = {above for above, name in map(posixpath.split, folders) if name.lower() == "images"}
    names, masks = set(), {}
    for case in cases:
        folder, name = posixpath.split(posixpath.splitext(case.case_id)[0])
        bare, is_marked = _LABEL_ENDING.subn("", folded(name))
        if is_marked or folder in of_labels:
            masks[case.case_id] = bare, folder in of_labels and posixpath.dirname(folder) in beside_images
        else:
            names.add(bare)
    if found := [case_id for case_id, (bare, is_beside) in masks.items() if is_beside or bare in names]:
        message = (
            "Some pictures are named like masks, and are stored as pictures of their own. To pair them, name "
            "their folder with --truth or list them in a table; a GIF or WebP must first become a PNG. If they "
            "are no masks, give --layout images."
        )
        yield notice("masks_as_pictures", message, found)


def _lists(listing: Listing) -> dict[str, list[Row]]:
    """Only a file that is itself given as a source is a list."""
    paths = [entry.path for entry in listing.ending(".csv", ".tsv", ".txt") if entry.path in listing.roots]
    lists = listing.once(
        "picture lists",
        lambda: {path: read_rows(path, lambda cells: is_picture(_filled(cells)[0])) for path in paths},
    )
    return {path: rows for path, rows in lists.items() if rows}


def _filled(cells: list[str]) -> list[str]:
    """Without the empty columns that a spreadsheet leaves on either side."""
    used = [index for index, cell in enumerate(cells) if cell]
    return cells[used[0] : used[-1] + 1]


def _listed(path: str, rows: list[Row]) -> list[Case]:
    rows = [(line, _filled(cells)) for line, cells in rows]
    files = look_up(locate(cells[0], path) for _, cells in rows)
    cases = []
    for line, cells in rows:
        # y and x are not read: the picture itself tells.
        duplicates = _duplicates(cells[3], path, line) if len(cells) == 4 else None
        if len(cells) not in (1, 3, 4):
            cause = f"Line {line} has {len(cells)} cells."
            raise BadFile(
                path, cause, "Write filename,y,x,duplicates, with quotes around a name that has commas."
            )
        name, place = cells[0].replace("\\", "/").removeprefix("./"), locate(cells[0], path)
        if place in files:
            cases.append(Case(name, (Source(files[place], "picture"),), duplicates=duplicates))
        else:
            cause = f"This file does not exist. Line {line} of {path} names it."
            cases.append(
                Case(name, faults=(Fault(place, cause, "Mend the path, which is relative to the list."),))
            )
    return cases


def _duplicates(cell: str, path: str, line: int) -> int:
    digits = cell.removesuffix(".0").removesuffix(".00")
    if not (digits.isdecimal() and len(digits) < 10 and 1 <= int(digits) <= MOST_DUPLICATES):
        cause = f"Line {line} gives {cell!r} duplicates."
        raise BadFile(path, cause, f"Write a whole number from 1 to {MOST_DUPLICATES}, or leave it empty.")
    return int(digits)
