"""BraTS: the layout `folders`, with what its label values mean in each year and challenge."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum

from voxelbeam.errors import DataError, UsageError, some
from voxelbeam.recipe import Recipe
from voxelbeam.sources.collection import Collection, LayoutFit, Sign
from voxelbeam.sources.labels import wants_labels
from voxelbeam.sources.layouts import folders
from voxelbeam.sources.layouts.folders import NEWER_NAMES, CaseFolder, could_be_brats
from voxelbeam.sources.listing import Listing
from voxelbeam.transforms.case import Case, Correction
from voxelbeam.transforms.scan.settings import Classes

LOOKS_FOR = (
    "a folder for each case, with <case>_{flair,t1,t1ce,t2,seg}.nii.gz or <case>-{t2f,t1n,t1c,t2w,seg}.nii.gz "
    "(name other files with --modalities and --truth)"
)
_ADULT = {0: "background", 1: "necrotic core", 2: "oedema", 3: "enhancing tumour"}
_PAEDIATRIC = {0: "background", 1: "enhancing tumour", 2: "non-enhancing tumour", 3: "cyst", 4: "oedema"}
_ANY_NAME = re.compile(r"brats.*\d", re.IGNORECASE)
_OLDER_NAME = re.compile(r"brats[-_ ]?(20)?(1[7-9]|2[0-2])_", re.IGNORECASE)
_NEWER_NAME = re.compile(r"brats-[a-z-]+-\d{5}", re.IGNORECASE)
_YEAR = re.compile(r"brats[-_ ]?(?:peds?[-_ ]?)?(202[3-9])", re.IGNORECASE)
_FOUR_IS_THREE, _THREE_WAS_FOUR, _THREE_WAS_THREE = {4: 3}, {3: 4}, {3: 3}
_AS_THEY_ARE: dict[int, int] = {}


class _Scheme(Enum):
    """What a label's values mean."""

    OLDER = "before 2023"
    NEWER = "from 2023 on"
    PAEDIATRIC = "BraTS-PED from 2024 on"
    UNDATED = "BraTS-PED of an unknown year"


@dataclass(frozen=True, slots=True)
class _Evidence:
    is_brats: bool
    scheme: _Scheme
    has_newer_files: bool


def recognise(listing: Listing, recipe: Recipe) -> Sign | None:
    is_asked = recipe.layout == "brats"
    if recipe.modalities and not is_asked and not could_be_brats(recipe):
        return None
    sign = None
    for found in folders.find(listing, recipe):
        if found.roles.keys() - {folders.truth_of(recipe)}:
            if is_asked or _shows_brats(found):
                return Sign(found.folder)
            # Without labels, a scan that is named after one modality may as well be a case by itself.
            is_loose = len(found.roles) == 1 and (recipe.fit_from or not wants_labels(recipe))
            if _asks_for_all_four(recipe) and not is_loose:  # A case is then BraTS's, or names what it lacks.
                sign = sign or Sign(found.folder, LayoutFit.PARTIAL)
    return sign


def collect(listing: Listing, recipe: Recipe) -> Collection:
    evidence: list[_Evidence] = []

    def noted() -> Iterator[CaseFolder]:
        for found in folders.find(listing, recipe):
            evidence.append(_evidence(found))
            yield found

    collection = folders.gather(listing, recipe, noted())
    if not could_be_brats(recipe):
        return collection
    cases = collection.cases
    labelled = [place for place, case in enumerate(cases) if case.labels and not case.faults]
    has_signs = any(own.is_brats for own in evidence)
    doubtful = [
        cases[place].case_id
        for place in labelled
        # Having all four modalities is a sign that one which may lack some cannot give.
        if not (evidence[place].is_brats or (has_signs and cases[place].missing_channels))
    ]
    if doubtful and recipe.layout != "brats":
        raise UsageError(
            f"Some cases are BraTS's, and others show no sign of it: {some(doubtful)}. Give --layout brats if "
            "their labels are BraTS's too, or --layout folders to keep all values as they are."
        )
    examples = {evidence[place].scheme: cases[place].case_id for place in labelled or range(len(cases))}
    classes = _classes(examples, recipe, has_labels=bool(labelled))
    corrections = collection.corrections
    fourth_by_files = "resection cavity" if any(own.has_newer_files for own in evidence) else _ADULT[3]
    if classes.names != _ADULT | {4: fourth_by_files} or any(
        own.has_newer_files == (own.scheme == _Scheme.OLDER) for own in evidence
    ):
        corrections += (
            Correction(
                1, "BraTS's classes now follow each case's year and challenge, and not its files' endings."
            ),
        )
    for place, own in enumerate(evidence):  # In place, as a second list of cases would double their memory.
        cases[place] = _with_meaning(cases[place], own.scheme)
    return replace(collection, classes=classes, corrections=corrections)


def _asks_for_all_four(recipe: Recipe) -> bool:
    return _has_all_four(set(folders.modalities_of(recipe)))


def _has_all_four(words: set[str]) -> bool:
    return all(older in words or newer in words for older, newer in NEWER_NAMES.items())


def _shows_brats(found: CaseFolder) -> bool:
    if any(_ANY_NAME.match(name) for name in (found.prefix, found.case_id)):
        return True
    return _has_all_four(set(found.roles)) or _has_all_four(set(found.words()))


def _evidence(found: CaseFolder) -> _Evidence:
    stems = (scan.stem.lower() for scans in found.roles.values() for scan in scans)
    has_newer_files = any(stem.endswith(tuple(NEWER_NAMES.values())) for stem in stems)
    names = f"{found.prefix} {found.case_id}"
    if "brats-ped" in names.lower():
        # Its cases have the same names in each year, so only a folder above them can tell.
        years = _YEAR.findall(found.folder)
        scheme = (
            _Scheme.UNDATED if not years else _Scheme.NEWER if years[-1] == "2023" else _Scheme.PAEDIATRIC
        )
    elif _NEWER_NAME.search(names) or (has_newer_files and not _OLDER_NAME.search(names)):
        scheme = _Scheme.NEWER
    else:
        scheme = _Scheme.OLDER
    return _Evidence(_shows_brats(found), scheme, has_newer_files)


def _classes(examples: dict[_Scheme, str], recipe: Recipe, has_labels: bool) -> Classes:
    """From the schemes that occur, each with one of its cases."""
    schemes, label_map = set(examples), recipe.label_map or {}
    mixed = " and ".join(f"{scheme.value} ({case_id})" for scheme, case_id in examples.items())
    if schemes <= {_Scheme.OLDER, _Scheme.NEWER}:
        fourth = "resection cavity" if _Scheme.NEWER in schemes else _ADULT[3]
        if len(schemes) > 1 and has_labels:
            if 4 not in label_map:
                raise DataError(
                    f"The source mixes BraTS cases of two kinds: {mixed}. The value 4 is enhancing tumour "
                    "before 2023, and the resection cavity since. If no newer case has a 4, give "
                    "--label-map 4:3. Otherwise build the two kinds apart."
                )
            fourth = _ADULT[3] if label_map[4] == 3 else f"{_ADULT[3]} or resection cavity"
        return Classes(_ADULT | {4: fourth}, at_least=len(_ADULT))
    if schemes == {_Scheme.PAEDIATRIC}:
        return Classes(_PAEDIATRIC, at_least=len(_PAEDIATRIC))
    if len(schemes) > 1 and has_labels and not label_map:
        raise DataError(
            f"The source mixes BraTS cases of several kinds: {mixed}. From 2024 on, BraTS-PED gives every value "
            "another meaning. Build them apart, or give one meaning to all with --label-map, as in 2:1,3:1,4:1."
        )
    return Classes(at_least=len(_ADULT))


def _with_meaning(case: Case, scheme: _Scheme) -> Case:
    if scheme == _Scheme.OLDER:
        return replace(case, label_map=_FOUR_IS_THREE, source_values=_THREE_WAS_FOUR)
    return replace(case, label_map=_AS_THEY_ARE, source_values=_THREE_WAS_THREE)
