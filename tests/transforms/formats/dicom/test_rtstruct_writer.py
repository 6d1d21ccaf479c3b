"""The RTSTRUCT that `restore` writes, as shapely, dciodvfy and a build read it."""

import copy

import nibabel
import numpy as np
import pydicom
import pytest
import shapely

import voxelbeam
from tests.dicom_files import point, read, series, uid_of, voxels_of, write
from tests.scans import built
from tests.transforms.formats.dicom.drawing import structures_in
from tests.transforms.formats.dicom.test_writer import SOURCES, VOXELS, errors_in
from voxelbeam.errors import BadFile, DataError
from voxelbeam.transforms.formats.dicom.rtstruct_writer import as_rtstruct
from voxelbeam.transforms.formats.writer import RestoredLabel

__all__ = ["errors_in"]

NAMES = {2: "liver", 3: "absent", 7: "肿瘤"}
LABEL = np.zeros(VOXELS.shape, np.uint8)
LABEL[0] = 2  # Up to the image's edges, with an island in a hole, and another class in that.
LABEL[0, 1:8, 1:8], LABEL[0, 3:6, 3:6], LABEL[0, 4, 4] = 0, 2, 7
LABEL[2, 8, 10] = LABEL[2, 7, 9] = 7
LABEL[3:] = np.random.default_rng(0).choice([0, 2, 7], LABEL[3:].shape, p=[0.15, 0.75, 0.1])
UNPLACED = ("no frame of reference", "radiograph", "radiograph without a spacing")


def written(folder, files, label=LABEL, names=NAMES, **more):
    paths = write(folder / "images", files[::-1])
    grid = read(folder / "images", spacing="median")[0].grid
    recorded = (str(paths[0]), str(folder / "images"))
    data = as_rtstruct(RestoredLabel("case", label[: grid.shape[0]], grid, names, files=recorded, **more))
    (folder / "rs.dcm").write_bytes(data)
    return folder / "rs.dcm"


def key_of(reference):
    return reference.ReferencedSOPInstanceUID, reference.get("ReferencedFrameNumber")


def slices_of(files):
    """Each slice with its own position, in the order of the label's planes, by what refers to it."""
    if "PerFrameFunctionalGroupsSequence" not in files[0]:
        return {(one.SOPInstanceUID, None): one for one in files}
    (file,), slices = files, {}
    for number, groups in reversed(list(enumerate(file.PerFrameFunctionalGroupsSequence, 1))):
        slices[file.SOPInstanceUID, number] = one = copy.deepcopy(groups.PlanePositionSequence[0])
        one.update(file.SharedFunctionalGroupsSequence[0].PlaneOrientationSequence[0])
        one.update(file.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0])
    return slices


def filled(rtstruct, slices, shape):
    """For each ROI, in how many of its contours each voxel's centre lies."""
    counts = np.zeros((len(rtstruct.ROIContourSequence), len(slices), *shape), int)
    for own, roi in zip(counts, rtstruct.ROIContourSequence, strict=True):
        for contour in roi.get("ContourSequence", ()):
            image = slices[key := key_of(*contour.ContourImageSequence)]
            origin = point(image, 0, 0)
            steps = [point(image, 1, 0) - origin, point(image, 0, 1) - origin]
            points = np.reshape(contour.ContourData, (contour.NumberOfContourPoints, 3)) - origin
            pixels = points @ np.linalg.inv([*steps, np.cross(*steps)])
            assert contour.ContourGeometricType == "CLOSED_PLANAR" and np.abs(pixels[:, 2]).max() < 1e-4
            polygon = shapely.Polygon(pixels[:, :2])
            own[list(slices).index(key)] += shapely.intersects_xy(polygon, *np.indices(shape)[::-1])
    return counts


@pytest.mark.parametrize("kind", [kind for kind in SOURCES if kind not in UNPLACED])
def test_its_contours_lie_on_their_images_and_give_the_same_voxels(tmp_path, errors_in, kind):
    files, planes, _ = SOURCES[kind]
    theirs, slices = pydicom.dcmread(path := written(tmp_path, files)), slices_of(files)
    expected = [LABEL[planes] == value for value in NAMES]
    np.testing.assert_array_equal(filled(theirs, slices, LABEL.shape[1:]), expected)
    assert [roi.ROIName for roi in theirs.StructureSetROISequence] == list(NAMES.values())

    (space,) = theirs.ReferencedFrameOfReferenceSequence
    (study,) = space.RTReferencedStudySequence
    (own,) = study.RTReferencedSeriesSequence
    spaces = {roi.ReferencedFrameOfReferenceUID for roi in theirs.StructureSetROISequence}
    assert (
        spaces
        == {space.FrameOfReferenceUID}
        == {theirs.FrameOfReferenceUID}
        == {files[0].FrameOfReferenceUID}
    )
    assert study.ReferencedSOPInstanceUID == theirs.StudyInstanceUID == files[0].StudyInstanceUID
    assert own.SeriesInstanceUID == files[0].SeriesInstanceUID
    assert list(map(key_of, own.ContourImageSequence)) == list(slices)

    ours, warnings = structures_in(path, tmp_path / "images")
    np.testing.assert_equal([mask[planes] for mask in ours.values()], expected[::2])
    assert not warnings and errors_in(path) == []


@pytest.mark.parametrize("kind", UNPLACED)
def test_images_without_a_place_are_sent_to_another_format(tmp_path, kind):
    with pytest.raises(BadFile, match=r"(?s)frame of reference.*--format dicom-seg"):
        written(tmp_path, SOURCES[kind][0])


def test_a_series_in_two_frames_of_reference_is_refused(tmp_path):
    files = series(VOXELS)
    files[3].FrameOfReferenceUID = uid_of("elsewhere")
    with pytest.raises(BadFile, match="2 frames of reference"):
        written(tmp_path, files)


def test_a_contour_of_more_than_64_kb_has_short_numbers(tmp_path):
    comb = np.ones((1, 2, 1500), np.uint8)
    comb[0, 0, ::2] = 0
    files = series(voxels_of(shape=comb.shape), origin=(-1234.56789, -1e-5, 1e-7), spacing=(1 / 3, 1 / 7))
    theirs = pydicom.dcmread(path := written(tmp_path, files, comb, {1: "comb"}))
    data = theirs.ROIContourSequence[0].ContourSequence[0].get_item("ContourData").value
    assert len(data) > 1 << 16 and max(map(len, data.split(b"\\"))) <= 16
    np.testing.assert_array_equal(filled(theirs, slices_of(files), comb.shape[1:]), [comb])
    np.testing.assert_array_equal(structures_in(path, tmp_path / "images")[0]["comb"], comb)


def test_empty_classes_with_awkward_names_are_told_apart(tmp_path, errors_in):
    names = ["a\\b\nc", "é" * 70, "é" * 71, "Lung", "lung", *map(str, range(40))]
    theirs = pydicom.dcmread(path := written(tmp_path, series(VOXELS), LABEL * 0, dict(enumerate(names, 1))))
    rois = theirs.StructureSetROISequence
    assert [roi.ROIName for roi in rois[:5]] == ["a/b c", "é" * 32, "é" * 30 + " (2)", "Lung", "lung (2)"]
    assert rois[2].ROIDescription == names[2]
    assert len({tuple(roi.ROIDisplayColor) for roi in theirs.ROIContourSequence}) == len(names)
    assert not any("ContourSequence" in roi for roi in theirs.ROIContourSequence) and errors_in(path) == []


@pytest.mark.parametrize(
    ("name", "theirs", "ours"),
    [("Müller^Zoë", "ISO_IR 192", "ISO_IR 100"), ("Иванова^Анна", "ISO_IR 144", "ISO_IR 192")],
)
def test_it_carries_the_patient_and_gets_uids_by_its_content(tmp_path, name, theirs, ours):
    files = series(VOXELS[:1], SpecificCharacterSet=theirs, PatientName=name)
    first, again, other = (
        pydicom.dcmread(written(tmp_path, files, one, {2: "liver"})) for one in (LABEL, LABEL, LABEL[::-1])
    )
    assert (first.PatientName, first.SpecificCharacterSet) == (name, ours)
    assert first.SOPInstanceUID == again.SOPInstanceUID != other.SOPInstanceUID


def test_it_refers_to_each_of_many_series(source, out, tmp_path):
    lone = series(VOXELS)
    for number, one in enumerate(lone):
        one.SeriesInstanceUID = uid_of("lone", number)
    write(source, lone)
    built(source, out, crop="none")
    marks = dict.fromkeys(voxelbeam.open(out).cases(), LABEL)
    (path,) = voxelbeam.restore(out, marks, to=tmp_path / "to", format="rtstruct")
    study = pydicom.dcmread(path).ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0]
    assert [
        (own.SeriesInstanceUID, key_of(*own.ContourImageSequence)[0])
        for own in study.RTReferencedSeriesSequence
    ] == [(one.SeriesInstanceUID, one.SOPInstanceUID) for one in lone]


def labelled(source, out, **options):
    """A dataset of a series with `LABEL` in NIfTI. Returns its slices, and its stored label as a prediction."""
    write(source / "ct", slices := series(VOXELS))
    affine = np.array(read(source / "ct")[0].grid.affine)
    nibabel.save(
        nibabel.Nifti1Image(LABEL.T, affine).as_reoriented([[1, -1], [0, 1], [2, -1]]), source / "a.nii"
    )
    (source / "cases.csv").write_text("case,image,label\na,./ct,a.nii\n")
    built(source / "cases.csv", out, crop="none", **options)
    return slices, {"a": voxelbeam.open(out)["a"].label}


@pytest.mark.parametrize(
    ("options", "rois"),
    [
        ({"label_map": {2: 1}, "ignore_label": 7}, {"class 1": 2, "ignored": 7}),
        ({"label_map": {2: 0, 0: 1, 7: 2}}, {"class 1": 0, "class 2": 7}),
    ],
)
def test_the_ignored_label_is_an_roi_and_the_background_is_none(source, out, tmp_path, options, rois):
    slices, stored = labelled(source, out, **options)
    if "ignore_label" in options:
        stored["a"] = np.where(voxelbeam.open(out)["a"].weight, stored["a"], np.uint8(255))
    theirs = pydicom.dcmread(*voxelbeam.restore(out, stored, to=tmp_path / "to", format="rtstruct"))
    assert [roi.ROIName for roi in theirs.StructureSetROISequence] == list(rois)
    masks = filled(theirs, slices_of(slices), LABEL.shape[1:])
    np.testing.assert_array_equal(masks, [np.equal(LABEL, value) for value in rois.values()])
    seg = pydicom.dcmread(*voxelbeam.restore(out, stored, to=tmp_path / "to", format="dicom-seg"))
    assert (len(seg.SegmentSequence), seg.pixel_array.sum()) == (len(rois), np.sum(masks))


def test_it_lies_beside_a_seg_is_known_again_and_builds_as_the_same_label(source, out, tmp_path):
    slices, stored = labelled(source, out, label_map={2: 1, 7: 2})
    to = tmp_path / "to"
    for format in ("rtstruct", "dicom-seg", "rtstruct"):
        voxelbeam.restore(out, stored, to=to, format=format)
    assert sorted(path.name for path in to.iterdir()) == ["a.dcm", "a.rtstruct.dcm"]

    write(to / "ct", slices)
    built(to, tmp_path / "again", crop="none", truth="RTSTRUCT")
    again = voxelbeam.open(tmp_path / "again")
    np.testing.assert_array_equal(again[again.cases()[0]].label, stored["a"])

    corrected = pydicom.dcmread(to / "a.rtstruct.dcm")
    corrected.ApprovalStatus = "REJECTED"
    corrected.save_as(to / "a.rtstruct.dcm")
    with pytest.raises(DataError, match="changed since"):
        voxelbeam.restore(out, stored, to=to, format="rtstruct")
