"""Which labels belong to which image, by the names of their files and folders."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from voxelbeam.recipe import Recipe
from voxelbeam.sources.cases import as_masks
from voxelbeam.sources.labels import named_truth
from voxelbeam.sources.listing import Listing, ScanFile, ancestors, series_at
from voxelbeam.sources.names import (
    LABEL_WORD,
    SPLIT_WORDS,
    folded,
    folders_to,
    is_label_word,
    split_named,
    suggested_split,
    suggests_labels,
    without_seq,
)

_IMAGE_WORD = r"(?:image|img|volume|vol|scan)s?"
_SPLIT_WORD = "|".join([*SPLIT_WORDS, "va"])
NUMBERED_LABEL = re.compile(rf"(.+?)[-_. ]{LABEL_WORD}[-_ ]?\d+", re.IGNORECASE | re.DOTALL)
SIDE = "\0"  # Stands in a path for images/ and labels/ alike.
Key = tuple[str, str]
"""A folder, with `SIDE` in it, and a name."""


@dataclass(slots=True)
class Pair:
    images: list[ScanFile] = field(default_factory=list)
    labels: list[ScanFile] = field(default_factory=list)


class _Words:
    """What marks a folder or a file as an image's or a label's. `--truth` takes the place of the label's words."""

    def __init__(self, recipe: Recipe) -> None:
        label, named = LABEL_WORD, named_truth(recipe)
        self.truth = folded(named).strip()
        if named:
            truth = re.escape(named.strip())
            label = f"(?:{truth}|{LABEL_WORD})" if recipe.fit_from else f"(?:{truth})"
        self.image_folder, self.label_folder = map(self._folder, (_IMAGE_WORD, label))
        self.image_file, self.label_file, self.any_label = map(self._file, (_IMAGE_WORD, label, LABEL_WORD))

    @staticmethod
    def _folder(word: str) -> re.Pattern[str]:
        return re.compile(rf"(?:({_SPLIT_WORD})[-_ ]?)?{word}(?:[-_ ]?({_SPLIT_WORD}))?", re.IGNORECASE)

    @staticmethod
    def _file(word: str) -> re.Pattern[str]:
        return re.compile(rf"(.+?)[-_. ]{word}|{word}(?:[-_ ]|(?=\d))(.+)", re.IGNORECASE | re.DOTALL)


class Pairing:
    """The images of a listing, each with the labels that its name gives it."""

    def __init__(self, listing: Listing, recipe: Recipe) -> None:
        self._listing, self._words = listing, _Words(recipe)
        may_lack = recipe.modalities and recipe.missing_channel == "zero"
        self._first_numbers = range(len(recipe.modalities or ()) if may_lack else 1)
        """Those that a case's first image may have."""
        self.pairs: dict[Key, Pair] = {}
        self.orphans: list[ScanFile] = []
        """Labels that no image is named after."""
        self.has_numbered_channels = False
        """Whether a label x belongs to nnU-Net's image x_0000."""
        self.has_several_masks = False
        """Whether an image has x_mask_1 or the like."""
        labels = []
        for scope, scan, in_labels in self._placed_scans():
            marks = (self._words.label_file, self._words.any_label)
            stem = without_seq(scan.stem)
            is_marked = any(mark.fullmatch(stem) for mark in marks) or is_label_word(stem)
            if in_labels or scan.is_segmentation or is_marked:
                labels.append((scope, scan, in_labels))
            else:
                self.pairs.setdefault((scope, folded(scan.stem)), Pair()).images.append(scan)
        for (scope, name), pair in list(self.pairs.items()):
            if self._add_numbered(scope, name, pair.images):
                del self.pairs[scope, name]
        self._by_number: dict[Key, list[Pair]] = defaultdict(list)
        for (scope, name), pair in self.pairs.items() if labels else ():
            if number := _without(self._words.image_file, name):
                self._by_number[scope, number].append(pair)
                self._by_number["", number].append(pair)  # LiTS keeps its volumes in several folders.
        for scope, scan, in_labels in labels:
            self._add_label(scope, scan, in_labels)
        self._add_labels_apart()
        self.labelled = [pair for pair in self.pairs.values() if pair.labels]

    def _side_folders(self) -> dict[str, tuple[str, bool]]:
        """Each images/ folder and the labels/ beside it, with their scope and whether it holds the labels."""
        roots, found = set(self._listing.roots), {}
        for folder in {above for own in self._listing.by_folder for above in ancestors(own + "/")}:
            above, name = posixpath.split(folder)
            of_labels = self._words.label_folder.fullmatch(name)
            match = of_labels or self._words.image_folder.fullmatch(name)
            if match and not roots.isdisjoint(ancestors(folder + "/")):
                split = (match[1] or match[2] or "").lower()
                found[folder] = posixpath.join(above, SIDE + split), bool(of_labels)
        with_images = {scope for scope, of_labels in found.values() if not of_labels}
        return {folder: side for folder, side in found.items() if side[0] in with_images}

    def _placed_scans(self) -> Iterator[tuple[str, ScanFile, bool]]:
        """Each scan, with its scope and whether it lies in a labels/ folder."""
        sides = self._side_folders()
        for folder, scans in self._listing.by_folder.items():
            if (folder + "/").startswith(self._listing.datasets):
                continue
            side = next((above for above in ancestors(folder + "/") if above in sides), None)
            scope, in_labels = sides[side] if side else (folder, self._is_truth(folder))
            scope += folder.removeprefix(side) if side else ""
            is_series = side and side != folder and len(scans) > 1 and all(scan.is_dicom for scan in scans)
            if is_series and not in_labels and not split_named(posixpath.basename(folder)):
                yield posixpath.dirname(scope), series_at(folder, [s.source.file for s in scans]), False
            else:
                yield from ((scope, scan, in_labels) for scan in scans)

    def _is_truth(self, folder: str) -> bool:
        """Whether `--truth` names `folder`, or one above it."""
        truth = self._words.truth
        return bool(truth) and truth in map(folded, folders_to(self._listing, folder))

    def _add_numbered(self, scope: str, name: str, scans: list[ScanFile]) -> bool:
        """Adds `scans` to the labels of x, if their `name` is x_mask_1 or the like."""
        match = NUMBERED_LABEL.fullmatch(name)
        if not match or (scope, match[1]) not in self.pairs:
            return False
        if self._words.label_file.fullmatch(name.rstrip("0123456789-_ ")):
            self.pairs[scope, match[1]].labels += scans
            self.has_several_masks = True
        else:
            self.orphans += scans
        return True

    def _add_labels_apart(self) -> None:
        """Gives the orphans in a folder of labels to the one image of their name and split, wherever it lies."""
        if not self.orphans:
            return
        splits = {f: suggested_split(folders_to(self._listing, f))[0] for f in self._listing.by_folder}
        with_labels = {scope for (scope, _), pair in self.pairs.items() if pair.labels}
        by_name: dict[Key, list[Pair]] = defaultdict(list)
        for (scope, name), pair in self.pairs.items():
            for own in {name, _without(self._words.image_file, name)} if scope not in with_labels else ():
                by_name[splits.get(pair.images[0].folder, ""), own].append(pair)
        orphans, self.orphans = self.orphans, []
        for scan in orphans:
            bare = _without(self._words.label_file, folded(scan.stem))
            names = [bare] if suggests_labels(posixpath.basename(scan.folder)) else []
            if self._is_truth(scan.folder):
                names = [folded(scan.stem), bare, _without(self._words.any_label, folded(scan.stem))]
            found = next(filter(None, (by_name.get((splits[scan.folder], own)) for own in names if own)), [])
            (found[0].labels if len(found) == 1 else self.orphans).append(scan)

    def _add_label(self, scope: str, scan: ScanFile, in_labels: bool) -> None:
        name = folded(scan.stem)
        if (scope, name) not in self.pairs:
            name = without_seq(name)
        bare = _without(self._words.label_file, name)
        if in_labels:
            bare = bare or _without(self._words.any_label, name)
        names = [own for own in (name if in_labels or scan.is_segmentation else "", bare) if own]
        keys = [(scope, own + ending) for ending in ("", ".seq") for own in names]
        found = [self.pairs[key] for key in keys if key in self.pairs]
        if not name.startswith(bare):
            keys.append(("", bare))
        found += [own[0] for key in keys if len(own := self._by_number.get(key, [])) == 1]
        above, folder_name = posixpath.split(scope)
        if found:
            found[0].labels.append(scan)
        elif in_labels and (above, folded(folder_name)) in self.pairs:  # labels/x/ is x's folder of masks.
            self.pairs[above, folded(folder_name)].labels += as_masks([scan])
        elif first := next(filter(None, (self._first_channel(scope, own) for own in names)), None):
            first.labels.append(scan)
            self.has_numbered_channels = True
        elif not self._add_numbered(scope, name, [scan]):
            self.orphans.append(scan)

    def _first_channel(self, scope: str, name: str) -> Pair | None:
        numbered = (self.pairs.get((scope, f"{name}_{number:04}")) for number in self._first_numbers)
        return next(filter(None, numbered), None)


def _without(mark: re.Pattern[str], name: str) -> str:
    """`name` without the word that marks it, or nothing if it has no such word."""
    match = mark.fullmatch(name)
    return (match[1] or match[2]) if match else ""
