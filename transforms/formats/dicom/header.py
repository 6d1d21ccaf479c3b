"""What one file's header says, as far as a build needs it."""

import functools
import posixpath
import re
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import xxhash

from voxelbeam.errors import BadFile, Fault
from voxelbeam.storage import Entry
from voxelbeam.transforms.case import Correction
from voxelbeam.transforms.formats.dicom import SUFFIXES, planes, tags
from voxelbeam.transforms.formats.dicom.acquisition import (
    Acquisition,
    Concatenation,
    acquisition_of,
    concatenation_of,
)
from voxelbeam.transforms.formats.dicom.elements import (
    DicomFile,
    Elements,
    FrameGroups,
    Refusal,
    begins_as_dicom,
    frame_groups,
    read_elements,
    read_start,
    reading,
)
from voxelbeam.transforms.formats.dicom.mapping import Mapping, mappings_of, states_unit
from voxelbeam.transforms.formats.dicom.pixels import Encoding, encoding_of, has_pixels
from voxelbeam.transforms.formats.dicom.planes import Plane, plane_of
from voxelbeam.transforms.formats.dicom.references import References, read_references
from voxelbeam.transforms.formats.dicom.suv import IN_ONE_ZONE, Uptake, read_uptake
from voxelbeam.transforms.formats.scan import FETCH_AGAIN, failed_download

FLAT_MODALITIES = ("DX", "CR", "MG")
MODALITIES = ("CT", "MR", "PT", *FLAT_MODALITIES)
LOCALISER = "localisers"
_USE_DCM2NIIX = (
    "Convert it with dcm2niix, and build its NIfTI files, with --truth none if they have no labels. For those of "
    "several volumes, add --frames channels or --frames cases."
)

_DIRECTORY_CLASS = "1.2.840.10008.1.3.10"
_STORAGE = "1.2.840.10008.5.1.4.1.1."
_PARAMETRIC_MAP_CLASS = _STORAGE + "30"
_CAPTURE_CLASS = re.compile(re.escape(_STORAGE) + r"7(\.\d)?")
# The classes that always hold pixels. Among MR's (4) only the spectra (4.2) do not.
_IMAGE_CLASS = re.compile(
    re.escape(_STORAGE) + r"(?!4\.2$)([1-7]|1[2-4]|20|30|66\.[478]|77|128|130|481\.1)(\.\d+)*"
)
_VENDORS_CLASS = re.compile(r"(?!1\.2\.840\.10008\.)[\d.]+")
_ON_REQUEST = ("RTDOSE", "NM", "US")
_MEASURING = ("CT", "PT", "NM", "RTDOSE")
_SCREENSHOTS = "screenshots"
_NOT_SCANS = {
    **dict.fromkeys(("SR", "DOC", "KO", "PR"), "reports and notes"),
    **dict.fromkeys(("RTPLAN", "RTDOSE", "RTRECORD", "RTIMAGE", "PLAN"), "radiotherapy plans and doses"),
}
_LOCALISER_WORDS = re.compile(r"locali[sz]er|scout|topogram|surview|scanogram", re.IGNORECASE)
_COMPONENTS = {"P": "phase", "R": "real", "I": "imaginary"}
_COMPONENTS |= {name.upper(): name for name in _COMPONENTS.values()}
_FRAME_TYPES = (tags.MR_IMAGE_FRAME_TYPE, tags.CT_IMAGE_FRAME_TYPE, tags.PET_FRAME_TYPE)
_MOST_UNDESCRIBED_FRAMES = 100_000
_NOT_INVERTED = Correction(2, "MONOCHROME1 no longer inverts values that have a unit.")
_MAPPED = Correction(2, "A Real World Value Mapping now gives the values where there is no rescale.")
_UNSWAPPED = Correction(2, "Pixels of 8 bits or fewer in big-endian words are no longer swapped in pairs.")

Role = Literal["image", "label", "left_out", "damaged", "directory", "foreign"]


class Frame(NamedTuple):
    plane: Plane
    slope: float
    intercept: float
    image_type: str
    component: str
    echo: float
    acquisition: Acquisition


@dataclass(frozen=True, slots=True)
class Header:
    file: Entry
    role: Role
    reason: str = ""
    """Why it is left out. An image that has a reason is built only on request."""
    fault: Fault | None = None
    subject: str = ""
    study: str = ""
    series: str = ""
    frame_of_reference: str = ""
    modality: str = ""
    description: str = ""
    series_number: str = ""
    instance: str = ""
    identity: str = ""
    """The same in every copy of an instance."""
    encoding: Encoding | None = None
    offset: int = 0
    """Where its pixels begin."""
    frames: tuple[Frame, ...] = ()
    uptake: Uptake | None = None
    references: References | None = None
    concatenation: Concatenation | None = None
    corrections: tuple[Correction, ...] = ()
    is_flat: bool = False
    """Whether it is an image with no place in the patient. Its frames, if it has several, are no stack."""
    values: Literal["stored", "rescaled", "mapped", "identity"] = "stored"
    """What gives them: nothing, a rescale, a Real World Value Mapping, or one that changes nothing."""

    def unmapped(self) -> "Header":
        """A classic file's header as if it had no mapping."""
        assert self.encoding
        return replace(
            self,
            values="rescaled",
            frames=tuple(frame._replace(slope=1.0, intercept=0.0) for frame in self.frames),
            encoding=replace(self.encoding, mapped=False),
            corrections=tuple(one for one in self.corrections if one != _MAPPED),
        )

    @property
    def series_key(self) -> str:
        """What the files of one series share, even where an anonymiser has emptied their UIDs."""
        if self.role in ("damaged", "directory", "foreign"):
            return "folder " + posixpath.dirname(self.file.path)
        series = self.series or (self.frame_of_reference, self.series_number, self.description)
        return repr((self.subject, self.study, self.modality, series))


def read_header(file: Entry) -> Header:
    """The header of any file, from its first bytes. Only a failing storage raises an error."""
    try:
        start = read_start(file) if file.version else b""
        if not begins_as_dicom(start):
            return _not_dicom(file, start)
        with reading(file.path):
            return _header(file, read_elements(file, start))
    except BadFile as error:
        return Header(file, "damaged", fault=error.fault)


def _not_dicom(file: Entry, start: bytes) -> Header:
    """A file that is named like a slice may be one that a copy has ruined, and its series would lack it."""
    name = posixpath.basename(file.path).lower()
    cause = failed_download(start) or (None if start.strip(b"\0") else "It begins with nothing but zeros.")
    cause = cause if file.version else "This is a broken link."
    if name.endswith(SUFFIXES) or (cause and re.fullmatch(r"[a-z_]*[\d._-]+", name)):
        fault = Fault(file.path, cause or "It does not begin with a DICOM header.", FETCH_AGAIN)
        return Header(file, "damaged", fault=fault)
    return Header(file, "foreign")


def _header(file: Entry, dicom: DicomFile) -> Header:
    elements = dicom.elements
    if dicom.sop_class == _DIRECTORY_CLASS or tags.DIRECTORY_RECORDS in elements:
        return Header(file, "directory")
    instance = elements.text(tags.SOP_INSTANCE)
    # Some anonymisers give every instance one UID, and some give none.
    identity = (
        elements.raw(tags.INSTANCE_NUMBER).strip() + b" " + instance.encode() if instance else dicom.header
    )
    header = Header(
        file,
        "image",
        subject=elements.text(tags.PATIENT_ID),
        study=elements.text(tags.STUDY_INSTANCE),
        series=elements.text(tags.SERIES_INSTANCE),
        frame_of_reference=elements.text(tags.FRAME_OF_REFERENCE),
        modality=elements.text(tags.MODALITY).upper(),
        description=elements.text(tags.SERIES_DESCRIPTION) or elements.text(tags.PROTOCOL_NAME),
        series_number=elements.text(tags.SERIES_NUMBER),
        instance=instance,
        identity=xxhash.xxh3_64_hexdigest(identity),
    )
    try:
        with reading(file.path):
            if header.modality in ("SEG", "RTSTRUCT"):
                return _label(replace(header, role="label"), dicom)
            if reason := _why_left_out(header, dicom):
                if not _can_be_requested(header, dicom, reason):
                    return replace(header, role="left_out", reason=reason)
                header = replace(header, reason=reason)
            if _is_flat(header, elements):
                header = replace(header, is_flat=True)
            return _image(header, dicom)
    except BadFile as error:
        if not (header.series or header.frame_of_reference or header.reason):
            raise
        role: Role = "label" if header.modality in ("SEG", "RTSTRUCT") else "image"
        return replace(header, role=role, fault=error.fault)


def _is_without_image(header: Header, dicom: DicomFile) -> bool:
    """Whether it has no pixels and should have none. An image that is cut between two elements has none either."""
    if has_pixels(dicom) and tags.ROWS in dicom.elements:
        return False
    if header.modality == "RTDOSE":  # It may hold only histograms.
        return not dicom.elements.unsigned(tags.ROWS)
    if dicom.sop_class:
        return not _IMAGE_CLASS.fullmatch(dicom.sop_class)
    return tags.ROWS not in dicom.elements and header.modality not in ("", "SEG", *MODALITIES)


def _why_left_out(header: Header, dicom: DicomFile) -> str | None:
    elements = dicom.elements
    if header.modality in _NOT_SCANS:
        return _NOT_SCANS[header.modality]
    if _is_without_image(header, dicom):
        return "DICOM files without an image"
    if tags.ROWS not in elements and header.modality in ("", *MODALITIES):
        raise ValueError("it ends within its header")
    image_type = elements.text(tags.IMAGE_TYPE).upper()
    placed = tags.IMAGE_POSITION in elements or tags.PER_FRAME_FUNCTIONAL_GROUPS in elements
    lacks_place = not placed and header.modality not in FLAT_MODALITIES
    if "SCREEN" in image_type or (lacks_place and _CAPTURE_CLASS.fullmatch(dicom.sop_class)):
        return _SCREENSHOTS
    if header.modality not in MODALITIES:
        return f"images of the modality {header.modality[:16] or 'none'}, which is not read"
    photometric = elements.text(tags.PHOTOMETRIC_INTERPRETATION)
    if elements.unsigned(tags.SAMPLES_PER_PIXEL, 1) > 1 or photometric.startswith("PALETTE"):
        return "screenshots and colour images"
    if header.modality not in FLAT_MODALITIES and _names_localiser(image_type):
        return LOCALISER
    if lacks_place and _VENDORS_CLASS.fullmatch(dicom.sop_class):
        return "vendors' own objects"
    return None


def _can_be_requested(header: Header, dicom: DicomFile, reason: str) -> bool:
    derived = dicom.sop_class == _PARAMETRIC_MAP_CLASS or _CAPTURE_CLASS.fullmatch(dicom.sop_class)
    is_read = header.modality in _ON_REQUEST or bool(derived)
    return is_read and reason != LOCALISER and not _is_without_image(header, dicom)


def _is_flat(header: Header, elements: Elements) -> bool:
    is_radiograph = header.modality in FLAT_MODALITIES
    if not (is_radiograph or header.reason) or header.modality == "RTDOSE" or _is_tomogram(header, elements):
        return False
    own = elements.item(tags.PER_FRAME_FUNCTIONAL_GROUPS)
    if is_radiograph:
        return not own or elements.number(tags.NUMBER_OF_FRAMES) <= 1  # The rest is tomosynthesis.
    first = FrameGroups(elements, elements.item(tags.SHARED_FUNCTIONAL_GROUPS), own)
    if plane_of(first).is_placed and (own or elements.number(tags.NUMBER_OF_FRAMES) <= 1):
        return False
    if first.items(tags.PLANE_POSITION_VOLUME):
        cause = "it is a volume that does not say where it lies in the patient"
        raise Refusal(cause, "Export it with its position in the patient, or as NRRD or NIfTI.")
    return True


def _is_tomogram(header: Header, elements: Elements) -> bool:
    return header.modality == "NM" and header.reason != _SCREENSHOTS and planes.is_tomogram(elements)


def is_named_localiser(header: Header) -> bool:
    return header.modality not in FLAT_MODALITIES and _names_localiser(header.description)


@functools.lru_cache(64)
def _names_localiser(text: str) -> bool:
    return bool(_LOCALISER_WORDS.search(text))


def _label(header: Header, dicom: DicomFile) -> Header:
    if header.modality == "SEG" and _is_without_image(header, dicom):
        return replace(header, role="left_out", reason="segmentations without pixels, such as surfaces")
    references = read_references(dicom.elements, header.file.path)
    # Editors save a changed label under its old UID, so only its whole header tells a copy.
    header = replace(header, identity=xxhash.xxh3_64_hexdigest(dicom.header))
    if not references.structures:
        return replace(header, role="left_out", reason="label files without any region")
    if header.modality == "SEG":
        encoding, offset = encoding_of(dicom, header.file.size)
        header = replace(
            header, encoding=encoding, offset=offset, corrections=(_UNSWAPPED,) * encoding.swapped
        )
    frame_of_reference = references.frame_of_reference or header.frame_of_reference
    return replace(header, references=references, frame_of_reference=frame_of_reference)


def _image(header: Header, dicom: DicomFile) -> Header:
    elements = dicom.elements
    encoding, offset = encoding_of(dicom, header.file.size)
    if "MOSAIC" in elements.text(tags.IMAGE_TYPE).upper():
        raise Refusal("it is a mosaic, which holds a volume's slices side by side", _USE_DCM2NIIX)
    if elements.items(tags.MODALITY_LUT):
        raise Refusal(
            "its values go through a modality look-up table, which is not applied",
            "Apply it with pydicom's apply_modality_lut, or delete its ModalityLUTSequence to keep the stored values.",
        )
    groups = frame_groups(elements, encoding.frames)
    frames = _frames(header, elements, groups, encoding.frames)
    groups = groups or frame_groups(elements, 1) * len(frames)
    corrections = [_UNSWAPPED] * encoding.swapped
    is_radiograph = header.modality in FLAT_MODALITIES
    unscaled = not is_radiograph and any(frame.slope == 1 and not frame.intercept for frame in frames)
    mappings = mappings_of(groups, encoding) if unscaled and header.modality != "RTDOSE" else []
    if is_mapped := any(mappings):
        frames, encoding = _mapped(frames, encoding, mappings)
        corrections.append(_MAPPED)
    is_identity = unscaled and groups[0].items(tags.REAL_WORLD_VALUE_MAPPING)
    if encoding.inverted and not is_radiograph and (is_mapped or _measures(header, dicom, groups)):
        encoding = replace(encoding, inverted=False)
        corrections.append(_NOT_INVERTED)
    uptake = None
    if header.modality == "PT":
        uptake = read_uptake(elements, {own[0].unit if own else "" for own in mappings})
        corrections += [IN_ONE_ZONE] * uptake.was_misread
    return replace(
        header,
        encoding=encoding,
        offset=offset,
        frames=frames,
        uptake=uptake,
        values="mapped" if is_mapped else "identity" if is_identity else "stored" if unscaled else "rescaled",
        concatenation=concatenation_of(elements),
        corrections=() if header.reason else tuple(corrections),
    )


def _measures(header: Header, dicom: DicomFile, groups: list[FrameGroups]) -> bool:
    """Whether an image's values have a unit, so that MONOCHROME1 says only how to show them."""
    by_kind = header.modality in _MEASURING or dicom.sop_class == _PARAMETRIC_MAP_CLASS
    return (by_kind and header.reason != _SCREENSHOTS) or any(map(states_unit, groups))


def _mapped(
    frames: tuple[Frame, ...], encoding: Encoding, mappings: list[list[Mapping]]
) -> tuple[tuple[Frame, ...], Encoding]:
    """Mappings that are plain lines become the frames' rescales. Any others are applied as the pixels are read."""
    if not all(one.is_rescale_of(encoding) for own in mappings for one in own):
        return frames, replace(encoding, mapped=True)
    return tuple(
        frame._replace(slope=own[0].slope, intercept=own[0].intercept) if own else frame
        for frame, own in zip(frames, mappings, strict=True)
    ), encoding


def _frames(header: Header, elements: Elements, groups: list[FrameGroups], count: int) -> tuple[Frame, ...]:
    """`groups` is empty where a file of several frames describes them all as one."""
    is_tomogram = _is_tomogram(header, elements) and tags.PER_FRAME_FUNCTIONAL_GROUPS not in elements
    if not groups and not (header.is_flat or is_tomogram or header.modality == "RTDOSE"):
        raise Refusal(f"it has {count:,} frames, and does not say where they lie", _USE_DCM2NIIX)
    if not groups and count > _MOST_UNDESCRIBED_FRAMES:
        cause = f"it has {count:,} frames, and {_MOST_UNDESCRIBED_FRAMES:,} are read of one file"
        raise Refusal(cause, "Export it in several parts.")
    frames = tuple(map(_frame, groups or frame_groups(elements, 1)))
    first = frames[0]
    if header.modality == "RTDOSE":
        first = _in_gray(first, elements)
        return tuple(first._replace(plane=one) for one in planes.of_dose(elements, first.plane, count))
    if is_tomogram:
        return tuple(first._replace(plane=one) for one in planes.of_tomogram(elements, first.plane, count))
    if header.modality == "US" and not first.plane.spacing:
        spacing = planes.ultrasound_spacing(elements)
        frames = tuple(frame._replace(plane=frame.plane._replace(spacing=spacing)) for frame in frames)
    return frames if groups else frames * count


def _in_gray(frame: Frame, elements: Elements) -> Frame:
    if (units := elements.text(tags.DOSE_UNITS).upper()) != "GY":
        cause = f"its dose units are {units[:16] or 'not stated'}, not Gy"
        raise Refusal(cause, "Export it as an absolute dose.")
    if (scaling := elements.number(tags.DOSE_GRID_SCALING)) <= 0:
        raise Refusal("it does not give its DoseGridScaling, which turns its values into Gy")
    # A plan's dose and a beam's may share a series and a grid.
    image_type = f"{frame.image_type}\\{elements.text(tags.DOSE_SUMMATION_TYPE).upper()}"
    return frame._replace(slope=scaling, intercept=0.0, image_type=image_type)


@functools.lru_cache(64)
def _component(stated: str, image_type: str) -> str:
    words = [stated, *image_type.split("\\")[2:]]
    return next((_COMPONENTS[word] for word in words if word in _COMPONENTS), "")


def _frame(groups: FrameGroups) -> Frame:
    rescale, echo = groups[tags.PIXEL_VALUE_TRANSFORMATION], groups[tags.MR_ECHO]
    typed = next((one for tag in _FRAME_TYPES if tags.FRAME_TYPE in (one := groups[tag])), groups.elements)
    image_type = (typed.text(tags.FRAME_TYPE) or groups.elements.text(tags.IMAGE_TYPE)).upper()
    slope = rescale.number(tags.RESCALE_SLOPE, 1.0)
    # PET scanners give a slope of 0 to a slice without counts. Elsewhere it would blank a slice in silence.
    if not slope and groups.elements.text(tags.MODALITY) != "PT":
        raise Refusal("its rescale slope is 0")
    return Frame(
        plane_of(groups),
        slope=slope,
        intercept=rescale.number(tags.RESCALE_INTERCEPT),
        image_type=image_type,
        component=_component(typed.text(tags.COMPLEX_IMAGE_COMPONENT), image_type),
        echo=round(echo.double(tags.EFFECTIVE_ECHO_TIME) or echo.number(tags.ECHO_TIME), 3),
        acquisition=acquisition_of(groups),
    )
