"""What a SEG or an RTSTRUCT holds, and which images it says that it was drawn on."""

from collections import Counter
from dataclasses import dataclass

from voxelbeam.errors import BadFile
from voxelbeam.transforms.formats.dicom import tags
from voxelbeam.transforms.formats.dicom.elements import Elements

CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
_INSTANCES_KEPT = 32  # They only tell apart the volumes of one series.


@dataclass(frozen=True, slots=True)
class References:
    structures: tuple[str, ...]
    series: tuple[str, ...]
    instances: tuple[str, ...]
    frame_of_reference: str = ""


def read_references(elements: Elements, path: str) -> References:
    """The structures and references of the SEG or RTSTRUCT at `path`."""
    if elements.text(tags.MODALITY).upper() == "SEG":
        series = elements.items(tags.REFERENCED_SERIES)
        images = [image for one in series for image in one.items(tags.REFERENCED_INSTANCES)]
        return _references(
            list(segment_names(elements).values()), series, images + elements.items(tags.SOURCE_IMAGES)
        )
    frames = elements.items(tags.REFERENCED_FRAMES_OF_REFERENCE)
    studies = [study for frame in frames for study in frame.items(tags.RT_REFERENCED_STUDIES)]
    series = [one for study in studies for one in study.items(tags.RT_REFERENCED_SERIES)]
    images = [image for one in series for image in one.items(tags.CONTOUR_IMAGES)]
    regions = list(regions_by_name(rois_by_name(elements)))
    spaces = {
        roi.text(tags.REFERENCED_FRAME_OF_REFERENCE) for roi in elements.items(tags.STRUCTURE_SET_ROIS)
    } - {""}
    if len(spaces) > 1:
        cause = f"Its ROIs lie in {len(spaces)} frames of reference."
        raise BadFile(path, cause, "Export a structure set for each series.")
    stated = [*spaces, *(frame.text(tags.FRAME_OF_REFERENCE) for frame in frames), ""]
    return _references(regions, series, images, stated[0])


def segment_names(elements: Elements) -> dict[int, str]:
    """A SEG's segments by number. A label map may describe its background too, which is none."""
    segments = elements.items(tags.SEGMENTS)
    if not segments:
        raise ValueError("it describes no segment")
    names = {segment.unsigned(tags.SEGMENT_NUMBER): segment.text(tags.SEGMENT_LABEL) for segment in segments}
    if len(names) < len(segments):
        raise ValueError("two of its segments have one number")
    meanings = {segment.unsigned(tags.SEGMENT_NUMBER): _meaning(segment) for segment in segments}
    # Some tools give every segment one label. Those of one name become one structure, so their codes must agree.
    sharing = Counter(name for name, _ in {(names[number], meanings[number]) for number in names})
    for number, name in names.items():
        if name and meanings[number] and sharing[name] > 1:
            names[number] = f"{name} ({meanings[number]})"
    if elements.text(tags.SEGMENTATION_TYPE) == "LABELMAP":
        names.pop(elements.unsigned(tags.PIXEL_PADDING_VALUE), None)
    return {number: name or f"segment {number}" for number, name in names.items()}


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
        raise ValueError("two of its ROIs have one number")
    found: dict[str, list[list[Elements]]] = {}
    for roi in elements.items(tags.ROI_CONTOURS):
        number = int(roi.number(tags.REFERENCED_ROI_NUMBER))
        found.setdefault(names.get(number) or f"ROI {number}", []).append(roi.items(tags.CONTOURS))
    return found


def regions_by_name(rois: dict[str, list[list[Elements]]]) -> dict[str, list[list[Elements]]]:
    """Only the closed contours, and only the names that have any: a point or a line encloses no voxel."""
    closed = {
        name: [[one for one in roi if one.text(tags.CONTOUR_GEOMETRIC_TYPE) in CLOSED] for roi in same_name]
        for name, same_name in rois.items()
    }
    return {name: same_name for name, same_name in closed.items() if any(same_name)}


def _references(
    names: list[str], series: list[Elements], images: list[Elements], frame_of_reference: str = ""
) -> References:
    instances = sorted({image.text(tags.REFERENCED_SOP_INSTANCE) for image in images} - {""})
    return References(
        tuple(dict.fromkeys(names)),
        tuple(sorted({one.text(tags.SERIES_INSTANCE) for one in series} - {""})),
        tuple(instances[:: len(instances) // _INSTANCES_KEPT + 1]),
        frame_of_reference,
    )
