"""`restore --segments`: what a JSON file in dcmqi's form says of a dataset's classes, within DICOM's limits."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from voxelbeam.errors import BadFile, nearest, some
from voxelbeam.manifest import Label
from voxelbeam.recipe import MAX_CLASS
from voxelbeam.text import read_json

_ENTRIES, _ID = "segmentAttributes", "labelID"
_CODE_PARTS = {"CodeValue": 16, "CodingSchemeDesignator": 16, "CodeMeaning": 64}
_ALGORITHM_TYPES = ("AUTOMATIC", "SEMIAUTOMATIC", "MANUAL")
_LINE = (r"[^\x00-\x1f\x7f-\x9f\\]*", "one line of text, without a backslash or a control character")
_PROSE = (r"[^\x00-\x09\x0b\x0e-\x1f\x7f-\x9f]*", "text without tabs or other control characters")
_CAPITALS = (r"[A-Z0-9_ ]*", "capitals, digits, spaces and underscores")
_UID = (r"[012](\.(0|[1-9][0-9]*))+", "a UID, such as 2.25.1234")
_INTEGER = (r"[+-]?[0-9]{1,9}", "a whole number of up to 9 digits")
_PERSON = (r"(?!(.*\^){5})[^\x00-\x1f\x7f-\x9f\\=]*", "a name such as Family^Given")


class Code(NamedTuple):
    value: str
    scheme: str
    meaning: str


@dataclass(frozen=True)
class Segment:
    """What the file says of one class. All that it leaves out is empty."""

    name: str = ""
    description: str = ""
    algorithm_type: str = ""
    algorithm_name: str = ""
    category: Code | None = None
    type: Code | None = None
    type_modifier: Code | None = None
    region: Code | None = None
    region_modifier: Code | None = None
    rgb: tuple[int, ...] = ()
    cielab: tuple[int, ...] = ()
    tracking_id: str = ""
    tracking_uid: str = ""


@dataclass(frozen=True)
class Segments:
    path: str = ""
    described: Mapping[int, Segment] = field(default_factory=dict)
    """By class index, or after `by_value` by the class's value in one case's label."""
    series: Mapping[str, str] = field(default_factory=dict)
    """What it says of the whole file, by DICOM's keywords."""
    keys: tuple[str, ...] = ()
    """All that have a value in the file, known or not."""
    doubts: tuple[str, ...] = ()

    def by_value(self, values: Sequence[int]) -> "Segments":
        """For a case whose classes have these `values`. A dataset without classes has none, and keeps the indices."""
        if not values:
            return self
        return replace(self, described={values[index]: one for index, one in self.described.items()})

    def warnings(self, written: Collection[str]) -> list[str]:
        """For a format that holds the `written` ones of `KEYS`."""
        unknown = [
            f"Its key {key} is not known, and is not written.{nearest(key, KEYS)}"
            for key in self.keys
            if key not in KEYS
        ]
        left = [key for key in self.keys if key in KEYS and key not in written]
        no_room = [f"This format has no place for its {', '.join(left)}."] if left else []
        return [f"{self.path}: {text}" for text in (*self.doubts, *unknown, *no_room)]


class _Wrong(Exception):
    """What to give in place of a value."""


def _text(most_bytes: int, form: tuple[str, str] = _LINE) -> Callable[[Any], str]:
    def checked(value: Any) -> str:
        # Codes and series numbers are text, and people leave out their quotes.
        text = str(value).strip() if type(value) in (str, int) else None
        if not text or not re.fullmatch(form[0], text) or re.search(r"[\ud800-\udfff]", text):
            raise _Wrong(f"Give {form[1]}")
        if (length := len(text.encode())) > most_bytes:
            raise _Wrong(f"Shorten it from {length:,} bytes to the {most_bytes:,} that DICOM allows")
        return text

    return checked


def _code(value: Any) -> Code:
    if not isinstance(value, dict):
        raise _Wrong(f"Give one object with the keys {', '.join(_CODE_PARTS)}")
    if missing := [part for part in _CODE_PARTS if _is_empty(value.get(part))]:
        raise _Wrong(f"Add its {' and '.join(missing)}")
    if others := [key for key in value if key not in _CODE_PARTS]:
        raise _Wrong(f"Remove its {some(others)}: a code has only {', '.join(_CODE_PARTS)}")
    parts = []
    for part, most_bytes in _CODE_PARTS.items():
        try:
            parts.append(_text(most_bytes)(value[part]))
        except _Wrong as wrong:
            raise _Wrong(f"Mend its {part}. {wrong}") from None
    return Code(*parts)


def _colour(highest: int) -> Callable[[Any], tuple[int, ...]]:
    def checked(value: Any) -> tuple[int, ...]:
        is_triple = isinstance(value, list) and len(value) == 3
        if not (is_triple and all(type(one) is int and 0 <= one <= highest for one in value)):
            raise _Wrong(f"Give a list of three whole numbers from 0 to {highest}")
        return tuple(value)

    return checked


def _algorithm_type(value: Any) -> str:
    if value not in _ALGORITHM_TYPES:
        raise _Wrong(f"Give one of {', '.join(_ALGORITHM_TYPES)}")
    return str(value)


_OF_SERIES = {
    "SeriesDescription": _text(64),
    "SeriesNumber": _text(12, _INTEGER),
    "InstanceNumber": _text(12, _INTEGER),
    "ContentLabel": _text(16, _CAPITALS),
    "ContentDescription": _text(64),
    "ContentCreatorName": _text(64, _PERSON),
    "BodyPartExamined": _text(16, _CAPITALS),
    "ClinicalTrialSeriesID": _text(64),
    "ClinicalTrialTimePointID": _text(64),
    "ClinicalTrialCoordinatingCenterName": _text(64),
}
# Each key's field of `Segment`, and its check.
_OF_SEGMENT: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "SegmentLabel": ("name", _text(64)),
    "SegmentDescription": ("description", _text(1024, _PROSE)),
    "SegmentAlgorithmType": ("algorithm_type", _algorithm_type),
    "SegmentAlgorithmName": ("algorithm_name", _text(64)),
    "SegmentedPropertyCategoryCodeSequence": ("category", _code),
    "SegmentedPropertyTypeCodeSequence": ("type", _code),
    "SegmentedPropertyTypeModifierCodeSequence": ("type_modifier", _code),
    "AnatomicRegionSequence": ("region", _code),
    "AnatomicRegionModifierSequence": ("region_modifier", _code),
    "recommendedDisplayRGBValue": ("rgb", _colour(0xFF)),
    "RecommendedDisplayCIELabValue": ("cielab", _colour(0xFFFF)),
    "TrackingIdentifier": ("tracking_id", _text(1024, _PROSE)),
    "TrackingUniqueIdentifier": ("tracking_uid", _text(64, _UID)),
}
_NEEDS = {
    "SegmentedPropertyCategoryCodeSequence": "SegmentedPropertyTypeCodeSequence",
    "SegmentedPropertyTypeCodeSequence": "SegmentedPropertyCategoryCodeSequence",
    "SegmentedPropertyTypeModifierCodeSequence": "SegmentedPropertyTypeCodeSequence",
    "AnatomicRegionModifierSequence": "AnatomicRegionSequence",
    "TrackingIdentifier": "TrackingUniqueIdentifier",
    "TrackingUniqueIdentifier": "TrackingIdentifier",
}
KEYS = frozenset({*_OF_SERIES, *_OF_SEGMENT})
RTSTRUCT_KEYS = KEYS - {
    "ContentCreatorName",
    "BodyPartExamined",
    "TrackingIdentifier",
    "TrackingUniqueIdentifier",
}


def read_segments(path: str, labels: Sequence[Label]) -> Segments:
    """The file at `path`, for a dataset with these `labels`. Raises `BadFile` for what is wrong in it.

    A labelID is a class's value. In a dataset without classes, it is a value of the prediction.
    """
    document = read_json(path)
    described: dict[int, Segment] = {}
    entries = _entries(path, document)
    doubts: list[str] = []
    for number, entry in enumerate(entries, 1):
        label = _class_of(path, entry, number, labels)
        if label.index in described:
            remedy = "Give each class one entry, with its value as the labelID, even across the inner lists."
            raise BadFile(path, f"It has the labelID {label.value} twice.", remedy)
        described[label.index] = segment = _segment(path, entry)
        _check_names(path, segment, label, labels, described)
        doubts += _doubts(segment, label, labels)
    if left := [label for label in labels if label.index and label.index not in described]:
        doubts.append(f"It does not describe {_listed(left)}. Such a class is written as without --segments.")
    own = {key: value for key, value in document.items() if key not in (_ENTRIES, "@schema")}
    _check_places(path, own, entries)
    series = {key: _checked(path, f"Its {key}", own[key], _OF_SERIES[key]) for key in _given(own, _OF_SERIES)}
    keys = dict.fromkeys(key for part in (own, *entries) for key in _given(part, part) if key != _ID)
    return Segments(path, described, series, tuple(keys), tuple(doubts))


def _entries(path: str, document: Any) -> list[dict[str, Any]]:
    """dcmqi has a list of them for each label file that it is given."""
    lists = document.get(_ENTRIES) if isinstance(document, dict) else None
    lists = lists if isinstance(lists, list) else []
    entries = [entry for own in lists for entry in (own if isinstance(own, list) else [own])]
    if not entries or not all(isinstance(entry, dict) for entry in entries):
        remedy = (
            f'Give the form that dcmqi reads: {{"{_ENTRIES}": [[{{"{_ID}": 1, "SegmentLabel": "Liver"}}]]}}.'
        )
        raise BadFile(path, f"It has no {_ENTRIES} with an object for each class.", remedy)
    return entries


def _class_of(path: str, entry: Mapping[str, Any], number: int, labels: Sequence[Label]) -> Label:
    classes = [label for label in labels if label.index]
    choices = (
        f"the value of its class: {_listed(classes, 20)}" if classes else f"a class from 1 to {MAX_CLASS}"
    )
    if _ID not in entry:
        raise BadFile(path, f"Its entry {number} has no {_ID}.", f'Add "{_ID}", spelt so, with {choices}.')
    if type(value := entry[_ID]) is int:
        if not labels and 0 < value <= MAX_CLASS:
            return Label(index=value, name=str(value), voxels=0, value=value)
        # A class that no case has may share its value with a real one.
        if fitting := [label for label in classes if label.value == value]:
            return max(fitting, key=lambda label: label.voxels)
        what = "the background" if labels and labels[0].value == value else "no class of the dataset"
    else:
        what = "not written as a whole number"
    cause = f"The {_ID} {_shown(value)} of its entry {number} is {what}."
    raise BadFile(path, cause, f"Remove the entry, or give it {choices}.")


def _segment(path: str, entry: Mapping[str, Any]) -> Segment:
    given, fields = _given(entry, _OF_SEGMENT), {}
    for key in given:
        name, check = _OF_SEGMENT[key]
        fields[name] = _checked(path, f"The {key} of {_ID} {entry[_ID]}", entry[key], check)
        if _NEEDS.get(key, key) not in given:
            cause = f"The {_ID} {entry[_ID]} has a {key}, so DICOM needs its {_NEEDS[key]}."
            raise BadFile(path, cause, "Give both, or neither.")
    return Segment(**fields)


def _check_names(
    path: str, segment: Segment, label: Label, labels: Sequence[Label], described: Mapping[int, Segment]
) -> None:
    """A file for another numbering of the classes would call each organ by another's name."""
    for key, text in (("SegmentLabel", segment.name), ("SegmentDescription", segment.description)):
        if other := _other_class(text, label, labels):
            cause = f"The {_ID} {label.value} is the class {label.name}, but its {key} names {other.name}."
            remedy = f"Give that entry the {_ID} {other.value}, or another {key}."
            raise BadFile(path, cause, remedy)
    if (
        segment.name
        and [one.name.casefold() for one in described.values()].count(segment.name.casefold()) > 1
    ):
        cause = f"The {_ID} {label.value} has the SegmentLabel of an earlier entry: {segment.name}."
        raise BadFile(path, cause, "Give each its own, since readers take one name for one structure.")


def _check_places(path: str, of_series: Mapping[str, Any], entries: Sequence[Mapping[str, Any]]) -> None:
    if keys := _given(of_series, _OF_SEGMENT):
        raise BadFile(path, f"Its {keys[0]} belongs to no class.", f"Move it into the entries of {_ENTRIES}.")
    if keys := [key for entry in entries for key in _given(entry, _OF_SERIES)]:
        raise BadFile(
            path, f"One class has a {keys[0]}, which is the whole file's.", f"Move it beside {_ENTRIES}."
        )


def _doubts(segment: Segment, label: Label, labels: Sequence[Label]) -> Iterator[str]:
    # This may be right, as for a kidney's cortex beside the class kidney.
    other = segment.type and _other_class(segment.type.meaning, label, labels)
    if other and _plain(label.name) not in (_plain(segment.name), _plain(segment.description)):
        yield (
            f"The {_ID} {label.value} is the class {label.name}, but its coded type names {other.name}. "
            f"If that is meant, give it the SegmentLabel {label.name}."
        )
    if segment.algorithm_type == "MANUAL" and segment.algorithm_name:
        yield f"The {_ID} {label.value} is MANUAL, so its SegmentAlgorithmName is not written."


def _other_class(text: str, own: Label, labels: Sequence[Label]) -> Label | None:
    if not _plain(text) or _plain(text) == _plain(own.name):
        return None
    return next((label for label in labels if label.index and _plain(label.name) == _plain(text)), None)


def _plain(name: str) -> list[str]:
    """So that `Left kidney` is `kidney_left`."""
    return sorted(re.findall(r"[^\W_]+", name.casefold()))


def _checked(path: str, subject: str, value: Any, check: Callable[[Any], Any]) -> Any:
    try:
        return check(value)
    except _Wrong as wrong:
        raise BadFile(path, f"{subject} cannot be written: {_shown(value)}.", f"{wrong}.") from None


def _given(values: Mapping[str, Any], keys: Collection[str]) -> list[str]:
    return [key for key in keys if not _is_empty(values.get(key))]


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False).encode(errors="replace").decode()
    return text if len(text) <= 120 else text[:119] + "…"


def _listed(labels: Sequence[Label], most: int = 5) -> str:
    return some((f"{label.value} ({label.name})" for label in labels), most)
