"""A folder for each case, with the files that `--modalities` and `--truth` name. No meaning is assumed."""

import difflib
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from voxelbeam.errors import some
from voxelbeam.recipe import Recipe
from voxelbeam.sources.cases import CaseFiles, Missing, Role, as_label, as_masks, make_cases, reasons_for
from voxelbeam.sources.collection import Collection, LayoutFit, Sign
from voxelbeam.sources.labels import named_truth, wants_labels
from voxelbeam.sources.listing import Listing, ScanFile, ancestors, series_at
from voxelbeam.sources.names import folded, is_label_word, patient_notices, without_seq, words_of
from voxelbeam.transforms.case import Case, Correction

LOOKS_FOR = "a folder for each case, with files whose names end in the --modalities and the --truth"
NEWER_NAMES = {"flair": "t2f", "t1": "t1n", "t1ce": "t1c", "t2": "t2w"}
"""BraTS's modalities, which are the default, and what it has called their files since 2023."""
_OTHER_NAME = NEWER_NAMES | {newer: older for older, newer in NEWER_NAMES.items()}
_VISIT = re.compile(r"(BraTS-[A-Za-z-]+-\d+)-\d+", re.IGNORECASE)


@dataclass(frozen=True)
class CaseFolder:
    """The files of one case, by their role: a modality, or the label."""

    case_id: str
    folder: str
    prefix: str
    """What its files' names begin with."""
    roles: dict[str, list[ScanFile]]
    neighbours: list[ScanFile]
    """The scans in its folder, but for those of other cases' prefixes in a folder of many."""
    left_out: dict[str, str] = field(default_factory=dict)

    def words(self) -> dict[str, list[ScanFile]]:
        """Its files, used or not, by what follows the prefix in their names."""
        words = defaultdict(list)
        for scan in self.neighbours:
            words[folded(scan.stem).removeprefix(folded(self.prefix)).lstrip("-_. ")].append(scan)
        return words


def recognise(listing: Listing, recipe: Recipe) -> Sign | None:
    if not recipe.modalities and recipe.layout != "folders":
        return None
    truth, sign = truth_of(recipe), None
    for found in find(listing, recipe):
        if found.roles.keys() - {truth}:
            if wants_labels(recipe) and truth in found.roles:
                return Sign(found.folder)
            if is_label_word(posixpath.basename(found.folder)):
                # A labels/ beside images/, whose files are named alike.
                return Sign(found.folder, LayoutFit.PARTIAL)
            sign = sign or Sign(found.folder, LayoutFit.PARTIAL if wants_labels(recipe) else LayoutFit.CLEAR)
    return sign


def collect(listing: Listing, recipe: Recipe) -> Collection:
    corrections = (
        Correction(1, "BraTS's class names and its 4→3 now apply only to cases that show signs of BraTS."),
    )
    return gather(listing, recipe, find(listing, recipe), corrections if could_be_brats(recipe) else ())


def gather(
    listing: Listing, recipe: Recipe, found: Iterable[CaseFolder], corrections: tuple[Correction, ...] = ()
) -> Collection:
    """The collection of the cases that were `found`, with no classes declared."""
    folders = []

    def noted() -> Iterator[CaseFiles]:
        for item in found:
            folders.append(item.folder)
            yield _case_files(item, listing, recipe)

    collection = make_cases(noted(), modalities_of(recipe), recipe)
    cases = collection.cases
    if any(source.format != "nifti" for case in cases for source in case.sources):
        corrections += (Correction(1, "A case's folder is now read in every format, and not only in NIfTI."),)
    # Where a folder holds many cases by their prefixes, it is itself what they share.
    homes = [
        folder if case.case_id == posixpath.basename(folder) else f"{folder}/{case.case_id}"
        for case, folder in zip(cases, folders, strict=True)
    ]
    if _asks_for_folder(recipe, cases):
        names = ("/".join(home.split("/")[-2:]) for home in homes)
        cases = [replace(case, case_id=name) for case, name in zip(cases, names, strict=True)]
    untied = [home for case, home in zip(cases, homes, strict=True) if not case.subject]
    notices = tuple(patient_notices(listing, recipe, untied))
    return replace(collection, cases=cases, notices=notices, corrections=corrections)


def _asks_for_folder(recipe: Recipe, cases: Iterable[Case]) -> bool:
    """Whether `--subject` looks for a slash, and so for the folder above each case."""
    pattern = recipe.subject or ""
    return "/" in pattern and not any(re.search(pattern, case.case_id) for case in cases)


def modalities_of(recipe: Recipe) -> tuple[str, ...]:
    return tuple(name.lower() for name in recipe.modalities or NEWER_NAMES)


def truth_of(recipe: Recipe) -> str:
    return (named_truth(recipe) or "seg").strip().lower()


def could_be_brats(recipe: Recipe) -> bool:
    """Whether `recipe` asks for nothing but BraTS's modalities and label."""
    return truth_of(recipe) == "seg" and set(modalities_of(recipe)) <= _OTHER_NAME.keys()


def find(listing: Listing, recipe: Recipe) -> Iterator[CaseFolder]:
    """Each case under `listing`. Among volumes, pictures make a case only if it is whole and has a new name."""
    finder, names = _Finder(listing, recipe), set()
    of_pictures = []
    for found in finder.cases():
        images = [
            scans for role, scans in found.roles.items() if role != finder.truth
        ] or found.roles.values()
        if all(scan.is_picture for scans in images for scan in scans):
            of_pictures.append(found)
        elif recipe.layout != "auto" or not all(s.is_dicom for own in found.roles.values() for s in own):
            names.add(folded(found.prefix))  # DICOM files alone are the dicom layout's, which reads headers.
            yield found
    if names:
        roles = {*finder.modalities, finder.truth}
        yield from (f for f in of_pictures if f.roles.keys() >= roles and folded(f.prefix) not in names)
    elif any(found.roles.keys() > {finder.truth} for found in of_pictures) or (
        recipe.modalities and not listing.volumes
    ):
        yield from of_pictures


class _Finder:
    def __init__(self, listing: Listing, recipe: Recipe) -> None:
        self.modalities, self.truth = modalities_of(recipe), truth_of(recipe)
        self._listing = listing
        self._may_lack = recipe.missing_channel == "zero"
        self._roles = {_OTHER_NAME[name]: name for name in self.modalities if name in _OTHER_NAME}
        self._roles |= {name: name for name in (self.truth, *self.modalities)}
        roles = "|".join(map(re.escape, self._roles))
        self._pattern = re.compile(rf"(?:(.*?)[-_. ]+)??({roles})", re.IGNORECASE | re.DOTALL)
        self._apart: dict[tuple[str, str], list[ScanFile]] = defaultdict(list)
        """The scans in the folders that `--truth` names, by the folder above and their own name."""
        for folder, scans in listing.by_folder.items() if named_truth(recipe) else ():
            above, name = posixpath.split(folder)
            for scan in scans if name.lower() == self.truth else ():
                self._apart[above, folded(scan.stem)].append(scan)
        self._subfolders: dict[str, list[str]] = defaultdict(list)
        for folder in listing.by_folder:
            if self._pattern.fullmatch(posixpath.basename(folder)) and folder not in listing.roots:
                self._subfolders[posixpath.dirname(folder)].append(folder)

    def cases(self) -> Iterator[CaseFolder]:
        taken: set[str] = set()
        roots = set(self._listing.roots)
        for folder in sorted(self._listing.by_folder.keys() | self._subfolders.keys()):
            if folder in taken or any(ancestor in taken for ancestor in ancestors(folder)):
                continue  # Whatever lies within a whole case is an extra.
            for found in self._cases_in(folder):
                self._add_label_apart(found)
                is_whole = self._is_whole(found.roles) and self._is_telling(found.roles)
                if is_whole and found.case_id == posixpath.basename(folder):
                    taken.update(self._subfolders.get(folder, ()) if folder in roots else [folder])
                yield found

    def _add_label_apart(self, found: CaseFolder) -> None:
        """labels/x is the label of images/x_ct, and of images/x/ct."""
        for above in ancestors(found.folder) if self._apart and self.truth not in found.roles else ():
            if labels := self._apart.get((above, folded(found.prefix))):
                found.roles[self.truth] = labels
                return

    def _cases_in(self, folder: str) -> Iterator[CaseFolder]:
        name, scans = posixpath.basename(folder), self._listing.by_folder.get(folder, [])
        by_prefix = self._by_prefix(folder, scans)
        # The files' prefix is the folder's name, unless the folder was renamed or holds many cases.
        # Any other prefix marks an extra, such as pred_seg.nii.gz.
        others = [prefix for prefix, roles in by_prefix.items() if self._has_images(roles)]
        if self._may_lack and others[1:]:
            # Among many, a lone image is a case too, unless it is named after one.
            with_images = {prefix for prefix, roles in by_prefix.items() if roles.keys() - {self.truth}}
            lone = sorted(with_images - set(others))
            others += [prefix for prefix in lone if with_images.isdisjoint(_starts(prefix)[:-1])]
        own = by_prefix.get(name, {})
        if own.keys() - {self.truth} or (own and not others and self._is_prefixed(own[self.truth][0])):
            # One that has a label too is more likely a case that was put in the wrong folder.
            lodgers = [by_prefix[prefix] for prefix in others if prefix != name]
            files = (s for roles in lodgers if self.truth in roles for own in roles.values() for s in own)
            left_out = reasons_for(files, "whole cases in the folder of another")
            yield CaseFolder(name, folder, name, dict(own), scans, left_out)
        elif len(others) == 1:
            yield CaseFolder(name, folder, others[0], dict(by_prefix[others[0]]), scans)
        else:
            neighbours = _by_start(scans, others)
            for prefix in others:
                yield CaseFolder(prefix, folder, prefix, dict(by_prefix[prefix]), neighbours[prefix])

    def _by_prefix(self, folder: str, scans: list[ScanFile]) -> dict[str, dict[str, list[ScanFile]]]:
        name = posixpath.basename(folder)
        by_prefix: dict[str, dict[str, list[ScanFile]]] = defaultdict(lambda: defaultdict(list))
        sequences = []
        for scan in scans:
            if place := self._place(scan.stem, name, scan.is_segmentation):
                by_prefix[place[0]][place[1]].append(scan)
            elif without_seq(scan.stem) != scan.stem:
                sequences.append(scan)
        for scan in sequences:
            if place := self._place(without_seq(scan.stem), name, scan.is_segmentation):
                by_prefix[place[0]].setdefault(place[1], [scan])
        for subfolder in self._subfolders.get(folder, ()):
            prefix, role = self._place(posixpath.basename(subfolder), name, False) or ("", "")
            inside = self._listing.by_folder[subfolder]
            if role == self.truth:
                if prefix not in by_prefix and len(by_prefix) == 1:
                    (prefix,) = by_prefix
                if role not in by_prefix.get(prefix, ()):
                    by_prefix[prefix][role] = as_masks(inside)
            elif role not in by_prefix.get(prefix, ()) and all(scan.is_dicom for scan in inside):
                by_prefix[prefix][role] = [series_at(subfolder, [scan.source.file for scan in inside])]
        # A preview or a stray DICOM file must not decide whose folder this is.
        return {prefix: roles for prefix, roles in by_prefix.items() if self._is_telling(roles)} or by_prefix

    def _place(self, stem: str, folder_name: str, is_segmentation: bool) -> tuple[str, str] | None:
        """The prefix and the role that a name gives."""
        match = self._pattern.fullmatch(stem)
        prefix, role = (match[1], self._roles[match[2].lower()]) if match else (stem, "")
        if is_segmentation and role != self.truth:
            if self.truth != "seg":
                return None
            # Slicer names its file after the scan, or calls it Segmentation.
            is_own = re.match(rf"segmentation|{re.escape(folded(folder_name))}[-_. ]", folded(stem))
            is_numbered = any(letter.isdigit() for letter in stem)
            prefix, role = prefix if match or (is_numbered and not is_own) else None, "seg"
        if not role:
            return None
        return folder_name if folded(prefix or folder_name) == folded(folder_name) else prefix, role

    def _has_images(self, roles: dict[str, list[ScanFile]]) -> bool:
        fewest = 1 if self._may_lack and self.truth in roles else min(2, len(self.modalities))
        return len(roles.keys() - {self.truth}) >= fewest

    def _is_whole(self, roles: dict[str, list[ScanFile]]) -> bool:
        return bool(roles.keys() - {self.truth}) if self._may_lack else roles.keys() >= set(self.modalities)

    def _is_telling(self, roles: dict[str, list[ScanFile]]) -> bool:
        """Whether the files show a case by their names. Pictures and DICOM files do so only with a label."""
        scans = (scan for own in roles.values() for scan in own)
        has_volume = any(not scan.is_picture and not scan.is_dicom for scan in scans)
        return has_volume or (self._is_whole(roles) and self.truth in roles)

    def _is_prefixed(self, label: ScanFile) -> bool:
        """Whether a label without images still shows a case, by bearing its folder's name."""
        is_mask = label.source.structure or label.is_dicom or label.is_segmentation
        return not is_mask and label.stem.lower() != self.truth


def _by_start(scans: list[ScanFile], prefixes: list[str]) -> dict[str, list[ScanFile]]:
    """The scans whose names begin with each of `prefixes`, and with no longer one."""
    found: dict[str, list[ScanFile]] = {prefix: [] for prefix in prefixes}
    for scan in scans:
        if prefix := next((start for start in reversed(_starts(scan.stem)) if start in found), None):
            found[prefix].append(scan)
    return found


def _starts(name: str) -> list[str]:
    """Its first word, its first two, and so on."""
    return [name[: gap.start()] for gap in re.finditer(r"[-_. ]|$", name)]


def _has_prefix(scan: ScanFile, found: CaseFolder) -> bool:
    """Whether its name is the case's prefix and one word."""
    return bool(re.fullmatch(r"[-_. ]+[^\W\d_][^\W_]*", folded(scan.stem).removeprefix(folded(found.prefix))))


def _case_files(found: CaseFolder, listing: Listing, recipe: Recipe) -> CaseFiles:
    images = [
        Role(name, found.roles[name])
        if name in found.roles
        else _absence(found, name, " To do without it, use --modalities.")
        for name in modalities_of(recipe)
    ]
    labels = found.roles.get(truth_of(recipe), [])
    are_beside = all(scan.folder == found.folder for scan in labels)
    has_own_folder = found.case_id == posixpath.basename(found.folder) and found.folder not in listing.roots
    visit = _VISIT.fullmatch(found.case_id)
    return CaseFiles(
        found.case_id,
        images,
        as_label(labels, are_rivals=are_beside) or _absence(found, truth_of(recipe)),
        subject=visit[1] if visit else "",
        spare=() if has_own_folder else [scan for scan in found.neighbours if _has_prefix(scan, found)],
        left_out=found.left_out,
    )


def _absence(found: CaseFolder, role: str, or_else: str = "") -> Missing:
    cause = (
        f"It has no {role} file. It has {some((scan.name for scan in found.neighbours), 8) or 'no scans'}."
    )
    used = [scan for scans in found.roles.values() for scan in scans]
    spare = {words_of(s.stem.lower())[-1]: s for s in found.neighbours if s not in used}
    likely = difflib.get_close_matches(role, [word for word in spare if word not in _OTHER_NAME], n=1)
    remedy = "Add it."
    if likely:
        scan = spare[likely[0]]
        remedy = f"If {scan.name} is that file, rename it to {found.case_id}_{role}{scan.suffix}."
    return Missing(found.folder, cause, remedy + or_else, is_in_doubt=bool(likely))
