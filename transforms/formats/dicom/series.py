"""From the headers of one series to its volumes and label files. Names and order of files play no part."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import xxhash

from voxelbeam.errors import BadFile, Fault, some
from voxelbeam.storage import Entry
from voxelbeam.transforms.case import Correction
from voxelbeam.transforms.formats.dicom.copies import each_once
from voxelbeam.transforms.formats.dicom.frames import frame_words, volumes_of
from voxelbeam.transforms.formats.dicom.header import (
    FLAT_MODALITIES,
    LOCALISER,
    Header,
    is_named_localiser,
)
from voxelbeam.transforms.formats.dicom.images import Pile, former_stack_of, headers_of, images_of, stack_of
from voxelbeam.transforms.formats.dicom.kinds import ONE_EXPORT, Kind, kinds_of, traits, variant
from voxelbeam.transforms.formats.dicom.lone_slices import lie_in_one_plane, lined_up
from voxelbeam.transforms.formats.dicom.planes import Plane
from voxelbeam.transforms.formats.dicom.references import References
from voxelbeam.transforms.formats.dicom.stack import Stack
from voxelbeam.transforms.formats.scan import FETCH_AGAIN

_STRAY = "single images in a plane or of a type of their own, such as localisers and projections"
_FLAT = ((0.0, 0.0, 0.0), (1.0, 0.0, 0.0, 0.0, 1.0, 0.0))
_UNKNOWN = "unknown-"
_ALL_PARTS = "Export or copy all of its parts."
_JOINED = Correction(2, "Series of one slice that are alike and line up are now one volume.")
_WHOLE_CONCATENATIONS = Correction(2, "A concatenation that lacks a part is now a fault.")


@dataclass(frozen=True)
class Item:
    """A volume, a label file, or a file too damaged to tell: one row of the index."""

    scan: str
    """The id that a scan's frames share. It is made of their own headers, so other files do not change it."""
    kind: Literal["volume", "label", "damaged"]
    subject: str
    study_id: str
    study: str
    series: str
    frame_of_reference: str
    modality: str
    series_description: str
    files: tuple[Entry, ...]
    fault: Fault | None = None
    stack: Stack | None = None
    instances: tuple[str, ...] = ()
    """Of its files, and kept only where the series' UID does not tell this volume from all others."""
    references: References | None = None
    warnings: tuple[tuple[str, str], ...] = ()
    corrections: tuple[Correction, ...] = ()
    variant: str = ""
    """The words that tell its scan from the others of its series, as `phase echo2`."""
    frame: str = ""
    """Those that tell it from the other frames of its scan, as `b1000`, if there are any."""
    frame_number: int = 0
    """Orders them."""
    reason: str = ""
    """Why it is left out, unless it is asked for."""
    former_stack: Stack | None = None
    """With the SUV that release 0.2.0 gave it, if that differs."""

    @property
    def id(self) -> str:
        return "_".join([self.scan, *self.frame.split()])

    @property
    def images(self) -> set[tuple[str, int]]:
        """The ways in which a label may refer to its images: by instance, and by a frame's number or 0."""
        slices = self.stack.slices if self.stack and self.instances else ()
        return {(self.instances[one.file], number) for one in slices for number in (0, one.frame + 1)}

    @property
    def scan_description(self) -> str:
        return _with_words(self.series_description, self.variant)

    @property
    def description(self) -> str:
        return _with_words(self.series_description, f"{self.variant} {self.frame}".strip())

    @property
    def patient_id(self) -> str:
        """Empty where the files have none, and the subject is made of the study."""
        return "" if self.subject.startswith(_UNKNOWN) else self.subject

    @property
    def title(self) -> str:
        """How a message names it."""
        return f"{self.modality} {self.description!r}" if self.description else self.modality

    @property
    def scan_title(self) -> str:
        return replace(self, frame="").title


def _with_words(description: str, words: str) -> str:
    return f"{description} ({words})".lstrip() if words else description


@dataclass
class Series:
    """What became of each file of a series, or of a folder's files that belong to none."""

    items: list[Item] = field(default_factory=list)
    copies: list[Entry] = field(default_factory=list)
    """Repeated instances and directories of a disc: sound DICOM that adds nothing."""
    left_out: list[tuple[Entry, str]] = field(default_factory=list)
    damaged: list[tuple[Entry, Fault]] = field(default_factory=list)
    """Too damaged to tell their series."""
    foreign: list[Entry] = field(default_factory=list)
    """Not DICOM."""
    one_slice: list[Header] = field(default_factory=list)
    """Those of its images, if they lie in one plane: other series may hold the rest of their volume."""

    @property
    def files(self) -> list[Entry]:
        used = (file for item in self.items for file in item.files)
        return [*used, *self.copies, *self.foreign, *(file for file, _ in (*self.left_out, *self.damaged))]


def sort_into_series(headers: Iterable[Header]) -> list[Series]:
    """Every series among the `headers`."""
    by_series = defaultdict(list)
    for header in headers:
        by_series[header.series_key].append(header)
    return with_slices_joined([assemble(by_series[key]) for key in sorted(by_series)])


def assemble(headers: Iterable[Header]) -> Series:
    """The volumes and labels among `headers`, which share their `series_key`."""
    series, by_reason = Series(), defaultdict(list)
    for header in sorted(headers, key=lambda header: header.file.path):
        if header.role == "foreign":
            series.foreign.append(header.file)
        elif header.role == "directory":
            series.copies.append(header.file)
        elif header.role == "damaged" and header.fault:
            series.damaged.append((header.file, header.fault))
        elif header.role == "left_out":
            series.left_out.append((header.file, header.reason))
        elif header.role == "image" and is_named_localiser(header):
            series.left_out.append((header.file, header.reason or LOCALISER))
        else:
            by_reason[header.reason].append(header)
    for reason, alike in sorted(by_reason.items()):
        instances, copies = each_once(alike)
        series.copies += copies
        sharing = Counter(header.identity for header in instances)
        for header in filter(_stands_alone, instances):
            name = header.identity if sharing[header.identity] == 1 else (header.identity, header.frames)
            series.items += _of_one_file(header, series, name)
        stacked = [header for header in instances if not _stands_alone(header)]
        if stacked:
            series.items += _volumes(stacked, series, reason or None)
        if len(by_reason) == 1 and len(stacked) == len(instances) and lie_in_one_plane(stacked):
            series.one_slice = stacked
    series.items.sort(key=_in_order)
    return series


def with_slices_joined(found: Sequence[Series]) -> list[Series]:
    """Some exports give each slice a series of its own. Those that are alike and line up become one."""
    result = [series for series in found if not series.one_slice]
    lone = [series for series in found if series.one_slice]
    for numbers in lined_up([series.one_slice for series in lone]):
        parts = [lone[number] for number in numbers]
        if len(parts) == 1:
            result += parts
            continue
        uid = min(part.one_slice[0].series for part in parts)
        whole = assemble(replace(header, series=uid) for part in parts for header in part.one_slice)
        whole.copies += [file for part in parts for file in part.copies]
        whole.left_out += [pair for part in parts for pair in part.left_out]
        whole.items = [
            replace(
                item,
                fault=item.fault and (_repeated_slice(parts) or item.fault),
                instances=_instances(item.files, [header for part in parts for header in part.one_slice]),
                warnings=(*item.warnings, ("joined_series", f"{len(parts):,} series")),
                corrections=(*item.corrections, _JOINED),
            )
            for item in whole.items
        ]
        result.append(whole)
    return result


def _repeated_slice(parts: Sequence[Series]) -> Fault | None:
    """Where a few of these series lie in another's place, as after a breath-hold was repeated."""
    by_place = defaultdict(list)
    for part in parts:
        by_place[part.one_slice[0].frames[0].plane.position].append(part.one_slice[0])
    usual = min(map(len, by_place.values()))
    if not (twins := next((headers for headers in by_place.values() if len(headers) > usual), None)):
        return None
    numbers = some(header.series_number or "without a number" for header in twins)
    cause = (
        f"Each slice of its volume is a series, and the series {numbers} lie in one place. "
        f"{twins[-1].file.path} is a file of the other."
    )
    return Fault(twins[0].file.path, cause, "Move away the files of the one that you do not want.")


def _stands_alone(header: Header) -> bool:
    """The other files of its series are other labels, views or doses, and make no stack with it."""
    is_whole_dose = header.modality == "RTDOSE" and len(header.frames) != 1
    return header.role == "label" or header.is_flat or header.modality in FLAT_MODALITIES or is_whole_dose


def _in_order(item: Item) -> tuple[str, int]:
    return item.scan, item.frame_number


def _of_one_file(header: Header, series: Series, name: object) -> list[Item]:
    if header.role == "label" or header.fault:
        return [replace(_item([header], name), fault=header.fault, references=header.references)]
    if not header.is_flat:
        return _volumes([header], series, name, is_alone=False)
    scan, images = _item([header], name), images_of([header])
    items = []
    for image, words in zip(images, frame_words([-1] * len(images)), strict=True):
        plane = image.frame.plane._replace(position=_FLAT[0], orientation=_FLAT[1], thickness=1.0)
        stack = stack_of([image._replace(frame=image.frame._replace(plane=plane))])
        item = replace(scan, stack=stack, instances=(header.instance,))
        items.append(_as_frame(item, words, image.number))
    return items


def _volumes(headers: list[Header], series: Series, name: object, is_alone: bool = True) -> list[Item]:
    """`is_alone` says that the `headers` are all of their series."""
    try:
        if fault := next((header.fault for header in headers if header.fault), None):
            raise BadFile.of(fault)
        _check_concatenations(headers)
        kinds, copies, strays = kinds_of(images_of(headers))
    except BadFile as error:
        item = _item(headers, (name, "", 0.0))
        corrections = (_WHOLE_CONCATENATIONS,) if error.fault.remedy == _ALL_PARTS else ()
        return [replace(item, fault=error.fault, corrections=corrections)]
    series.copies += copies
    series.left_out += [(file, _STRAY) for file in strays]
    # Classic and enhanced files word their image types differently, so those count only where they must.
    brief = [
        (name, kind.pile.first.frame.component, min(image.frame.echo for image in kind.pile.images))
        for kind in kinds
    ]
    items: list[Item] = []
    for kind, own in zip(kinds, brief, strict=True):
        first = kind.pile.first
        unique = own if brief.count(own) == 1 else (own, traits(first), _rounded(first.frame.plane))
        items += _of_kind(kind, unique, variant(kind, kinds))
    is_told_by_series = is_alone and len(items) == 1 and headers[0].series
    return [replace(item, instances=()) for item in items] if is_told_by_series else items


def _of_kind(kind: Kind, name: object, words: str) -> Iterator[Item]:
    try:
        volumes = list(volumes_of(kind))
    except BadFile as error:
        yield replace(_described(kind.pile, name, words), fault=error.fault)
        return
    for number, volume in enumerate(volumes):
        own = (name, volume.overlapping) if volume.overlapping else name
        item = _described(volume.pile, own, f"{words} {volume.overlapping}".strip())
        item = replace(
            item,
            warnings=tuple(volume.warnings.items()),
            corrections=(*item.corrections, *volume.corrections),
        )
        stack = stack_of(volume.pile.images)
        if crooked := stack.crooked_slice():
            cause = (
                f"It is shifted by {crooked[1]:.3g} mm within its plane, against its series' other slices."
            )
            item = replace(item, fault=Fault(volume.pile.images[crooked[0]].path, cause, ONE_EXPORT))
        else:
            item = replace(item, stack=stack, former_stack=former_stack_of(volume.pile.images))
        yield _as_frame(item, volume.frame, number)


def _described(pile: Pile, name: object, words: str) -> Item:
    headers = headers_of(pile.images)
    item = _item(headers, name)
    return replace(item, variant=words, instances=tuple(header.instance for header in headers))


def _as_frame(item: Item, words: str, number: int) -> Item:
    return replace(item, frame=words, frame_number=number) if words else item


def _instances(files: Iterable[Entry], headers: Iterable[Header]) -> tuple[str, ...]:
    by_file = {header.file: header.instance for header in headers}
    return tuple(by_file[file] for file in files)


def _check_concatenations(headers: Iterable[Header]) -> None:
    """Nothing else would show that the first or the last part of one is missing."""
    by_uid = defaultdict(list)
    for header in headers:
        if header.concatenation and header.concatenation.number:
            by_uid[header.concatenation.uid].append((header.concatenation, header.file.path))
    for parts in by_uid.values():
        total = max(max(part.total, part.number) for part, _ in parts)
        if missing := sorted(set(range(1, total + 1)) - {part.number for part, _ in parts}):
            cause = f"It is a part of a concatenation, which lacks its part {some(missing)} of {total}."
            raise BadFile(parts[0][1], cause, _ALL_PARTS)


def _rounded(plane: Plane) -> list[float]:
    return [round(value, 3) + 0.0 for value in (*plane.orientation, *plane.spacing)]


def _item(headers: list[Header], name: object) -> Item:
    """An item of these files, with an id that `name` makes unique within their series."""
    first = headers[0]
    study = _digest(first.subject, first.study or first.frame_of_reference or first.series_key)
    subject = first.subject or _UNKNOWN + study
    # An id names files too, and a PatientID may hold any character.
    stem = re.sub(r"[^\w.-]+", "-", subject).lstrip(".-")[:64] or "subject"
    return Item(
        scan=f"{stem}_{first.modality}_{_digest(first.series_key, name)}",
        kind="label" if first.role == "label" else "volume",
        subject=subject,
        study_id=f"{stem}_{study}",
        study=first.study,
        series=first.series,
        frame_of_reference=first.frame_of_reference,
        modality=first.modality,
        series_description=first.description,
        reason=first.reason,
        files=tuple(header.file for header in headers),
        corrections=tuple(dict.fromkeys(one for header in headers for one in header.corrections)),
    )


def _digest(*parts: object) -> str:
    return xxhash.xxh3_64_hexdigest(ascii(parts).encode())[:10]


def damaged_neighbour(fault: Fault) -> Fault:
    """The fault of a volume in whose folder lies a file that is too damaged to tell its series."""
    remedy = f"{FETCH_AGAIN} It may be a slice of this volume. If it is not, move it away."
    return replace(fault, remedy=remedy)


def damaged_item(file: Entry, fault: Fault, taken: Container[str]) -> Item:
    """An item for a file that is too damaged to tell its series and lies beside none, with an id not yet `taken`."""
    # By the end of its path, so that the id stays when the tree is moved.
    names = (f"damaged_{_digest(file.path.split('/')[-parts:], file.size)}" for parts in itertools.count(2))
    name = next(name for name in names if name not in taken)
    return Item(name, "damaged", name, name, "", "", "", "", "", (file,), fault)
