"""What a SEG or an RTSTRUCT holds, and which images it says that it was drawn on."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from voxelbeam.errors import BadFile
from voxelbeam.transforms.formats.dicom import tags
from voxelbeam.transforms.formats.dicom.elements import Elements, FrameGroups, Refusal

XOR = "CLOSEDPLANAR_XOR"
INTERPOLATED = "INTERPOLATED_PLANAR"  # Not in the standard: a closed contour that a program made between two.
CLOSED = ("CLOSED_PLANAR", XOR, INTERPOLATED)
_BACKGROUND_CODE = "125040"
_INSTANCES_KEPT = 32  # They only tell apart the volumes of one series.

ImageReference = tuple[str, int]
"""A SOPInstanceUID, and the number of one of its frames, or 0 for the whole instance."""


@dataclass(frozen=True, slots=True)
class References:
    structures: tuple[str, ...]
    series: tuple[str, ...]
    instances: tuple[str, ...]
    frame_of_reference: str = ""
    images: tuple[ImageReference, ...] = ()
    """Those that its own frames or contours refer to."""


def read_references(elements: Elements, path: str) -> References:
    """The structures and references of the SEG or RTSTRUCT at `path`."""
    if elements.text(tags.MODALITY).upper() == "SEG":
        series = elements.items(tags.REFERENCED_SERIES)
        images = [image for one in series for image in one.items(tags.REFERENCED_INSTANCES)]
        groups = elements.items(tags.PER_FRAME_FUNCTIONAL_GROUPS)
        shared = elements.item(tags.SHARED_FUNCTIONAL_GROUPS)
        own = (images_of_frame(FrameGroups(elements, shared, one)) for one in groups)
        images += elements.items(tags.SOURCE_IMAGES)
        return _references(segment_names(elements).values(), series, images, own)
    frames = elements.items(tags.REFERENCED_FRAMES_OF_REFERENCE)
    studies = [study for frame in frames for study in frame.items(tags.RT_REFERENCED_STUDIES)]
    series = [one for study in studies for one in study.items(tags.RT_REFERENCED_SERIES)]
    images = [image for one in series for image in one.items(tags.CONTOUR_IMAGES)]
    regions = regions_by_name(rois_by_name(elements))
    spaces = {
        roi.text(tags.REFERENCED_FRAME_OF_REFERENCE) for roi in elements.items(tags.STRUCTURE_SET_ROIS)
    } - {""}
    if len(spaces) > 1:
        cause = f"Its ROIs lie in {len(spaces)} frames of reference."
        raise BadFile(path, cause, "Export a structure set for each series.")
    stated = [*spaces, *(frame.text(tags.FRAME_OF_REFERENCE) for frame in frames), ""]
    own = (images_of_contour(one) for rois in regions.values() for roi in rois for one in roi)
    return _references(regions, series, images, own, stated[0])


def images_of_frame(frame: FrameGroups) -> list[ImageReference]:
    """The images that a SEG's frame says that it was drawn on."""
    derivation = frame[tags.DERIVATION_IMAGE]
    return [] if derivation is frame.elements else _images(derivation.items(tags.SOURCE_IMAGES))


def images_of_contour(contour: Elements) -> list[ImageReference]:
    return _images(contour.items(tags.CONTOUR_IMAGES))


def _images(items: list[Elements]) -> list[ImageReference]:
    return [
        (instance, int(frame))
        for item in items
        if (instance := item.text(tags.REFERENCED_SOP_INSTANCE))
        for frame in item.numbers(tags.REFERENCED_FRAME_NUMBER) or (0,)
    ]


def segment_names(elements: Elements) -> dict[int, str]:
    """A SEG's segments by number. A label map may describe its background too, which is none."""
    background = background_values(elements)
    return {number: name for number, name in described_names(elements).items() if number not in background}


def described_names(elements: Elements) -> dict[int, str]:
    segments = elements.items(tags.SEGMENTS)
    if not segments:
        raise Refusal("it describes no segment")
    names = {segment.unsigned(tags.SEGMENT_NUMBER): segment.text(tags.SEGMENT_LABEL) for segment in segments}
    if len(names) < len(segments):
        raise Refusal("two of its segments have one number")
    meanings = {segment.unsigned(tags.SEGMENT_NUMBER): _meaning(segment) for segment in segments}
    # Some tools give every segment one label. Those of one name become one structure, so their codes must agree.
    sharing = Counter(name for name, _ in {(names[number], meanings[number]) for number in names})
    for number, name in names.items():
        if name and meanings[number] and sharing[name] > 1:
            names[number] = f"{name} ({meanings[number]})"
    return {number: name or f"segment {number}" for number, name in names.items()}


def background_values(elements: Elements) -> set[int]:
    """The values of a label map that are no structure: its padding, and 0 unless that is described as another."""
    if elements.text(tags.SEGMENTATION_TYPE) != "LABELMAP":
        return set()
    segments = elements.items(tags.SEGMENTS)
    zero = next((one for one in segments if one.unsigned(tags.SEGMENT_NUMBER) == 0), None)
    padding = (
        {elements.unsigned(tags.PIXEL_PADDING_VALUE)} if elements.raw(tags.PIXEL_PADDING_VALUE) else set()
    )
    if not zero:
        return padding or {0}
    code = zero.item(tags.SEGMENTED_PROPERTY_TYPE_CODE)
    is_coded = code and code.text(tags.CODE_VALUE) == _BACKGROUND_CODE
    is_called = (_meaning(zero) if code else zero.text(tags.SEGMENT_LABEL)).casefold() == "background"
    return padding | {0} if is_coded or is_called else padding


def _meaning(segment: Elements) -> str:
    code = segment.item(tags.SEGMENTED_PROPERTY_TYPE_CODE)
    return code.text(tags.CODE_MEANING) if code else ""


def rois_by_name(elements: Elements) -> dict[str, list[list[Elements]]]:
    """The contours of each ROI, under its name, which several may share. They are joined by ROI number."""
    if tags.ROI_CONTOURS not in elements:
        raise ValueError("it ends before its contours")
    rois = elements.items(tags.STRUCTURE_SET_ROIS)
    names = {int(roi.number(tags.ROI_NUMBER)): roi.text(tags.ROI_NAME) for roi in rois}
    if len(names) < len(rois):
        raise Refusal("two of its ROIs have one number")
    found: dict[str, list[list[Elements]]] = {}
    for roi in elements.items(tags.ROI_CONTOURS):
        number = int(roi.number(tags.REFERENCED_ROI_NUMBER))
        found.setdefault(names.get(number) or f"ROI {number}", []).append(roi.items(tags.CONTOURS))
    return found


def regions_by_name(rois: dict[str, list[list[Elements]]]) -> dict[str, list[list[Elements]]]:
    """Only the closed contours, and only the names that have any: a POINT or an open line is no region."""
    closed = {
        name: [[one for one in roi if one.text(tags.CONTOUR_GEOMETRIC_TYPE) in CLOSED] for roi in same_name]
        for name, same_name in rois.items()
    }
    return {name: same_name for name, same_name in closed.items() if any(same_name)}


def _references(
    names: Iterable[str],
    series: list[Elements],
    images: list[Elements],
    of_parts: Iterable[list[ImageReference]],
    frame_of_reference: str = "",
) -> References:
    instances = sorted({image.text(tags.REFERENCED_SOP_INSTANCE) for image in images} - {""})
    return References(
        tuple(dict.fromkeys(names)),
        tuple(sorted({one.text(tags.SERIES_INSTANCE) for one in series} - {""})),
        tuple(instances[:: len(instances) // _INSTANCES_KEPT + 1]),
        frame_of_reference,
        tuple(dict.fromkeys(image for own in of_parts for image in own)),
    )
