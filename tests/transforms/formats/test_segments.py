"""`restore --segments`: reading the file, and what a SEG and an RTSTRUCT then hold."""

import json

import highdicom
import numpy as np
import pydicom
import pytest
from highdicom.color import CIELabColor

import voxelbeam
from tests.dicom_files import series, write
from tests.scans import built
from tests.transforms.formats.dicom.test_rtstruct_writer import LABEL, labelled
from tests.transforms.formats.dicom.test_writer import VOXELS, errors_in
from voxelbeam.errors import BadFile
from voxelbeam.manifest import Label
from voxelbeam.transforms.formats.dicom.display_colours import to_cielab, to_rgb
from voxelbeam.transforms.formats.segments import KEYS, read_segments

__all__ = ["errors_in"]

CLASSES = [("background", 0), ("kidney_left", 2), ("tumour", 7)]
LABELS = [Label(index=n, name=name, voxels=1, value=value) for n, (name, value) in enumerate(CLASSES)]
CATEGORY, TYPE = "SegmentedPropertyCategoryCodeSequence", "SegmentedPropertyTypeCodeSequence"


def code(value, meaning):
    return {"CodeValue": value, "CodingSchemeDesignator": "SCT", "CodeMeaning": meaning}


KIDNEY = {
    "labelID": 2,
    "SegmentLabel": "Left kidney",
    "SegmentDescription": "Without the hilum",
    "SegmentAlgorithmType": "SEMIAUTOMATIC",
    "SegmentAlgorithmName": "Nephros 2",
    CATEGORY: code("123037004", "Anatomical Structure"),
    TYPE: code("64033007", "Kidney"),
    "SegmentedPropertyTypeModifierCodeSequence": code("7771000", "Left"),
    "AnatomicRegionSequence": code("818981001", "Abdomen"),
    "AnatomicRegionModifierSequence": code("255561001", "Medial"),
    "recommendedDisplayRGBValue": [185, 102, 83],
    "TrackingIdentifier": "kidney 1",
    "TrackingUniqueIdentifier": "2.25.1234",
}
TUMOUR = {
    "labelID": 7,
    "SegmentAlgorithmType": "MANUAL",
    "RecommendedDisplayCIELabValue": [39000, 45000, 40000],
}
SERIES = {
    "SeriesDescription": "Nieren, geprüft",
    "SeriesNumber": "300",
    "InstanceNumber": 2,
    "ContentLabel": "KIDNEYS",
    "ContentDescription": "Second reading",
    "ContentCreatorName": "Doe^Jane",
    "BodyPartExamined": "ABDOMEN",
    "ClinicalTrialSeriesID": "Visit 1",
    "ClinicalTrialTimePointID": "1",
}


def saved(folder, *entries, **more):
    path = folder / "segments.json"
    path.write_text(json.dumps({"@schema": "seg", "segmentAttributes": [[one] for one in entries]} | more))
    return str(path)


def restored(out, predictions, folder, format, *entries, **more):
    segments = saved(folder, *entries, **more) if entries else None
    return voxelbeam.restore(out, predictions, to=folder / "to", format=format, segments=segments)[0]


def test_a_seg_holds_all_of_it(source, out, tmp_path, errors_in):
    stored = labelled(source, out, label_map={2: 1, 7: 2})[1]
    plain = pydicom.dcmread(restored(out, stored, tmp_path, "dicom-seg"))
    path = restored(out, stored, tmp_path, "dicom-seg", TUMOUR, KIDNEY, **SERIES)
    seg = highdicom.seg.segread(path)
    assert errors_in(path) == [] and seg.PixelData == plain.PixelData
    assert seg.SOPInstanceUID != plain.SOPInstanceUID
    assert all(str(seg[keyword].value) == str(value) for keyword, value in SERIES.items())
    kidney, tumour = map(seg.get_segment_description, (1, 2))
    assert (kidney.segment_label, kidney.SegmentDescription) == ("Left kidney", "Without the hilum")
    assert (kidney.algorithm_type.value, kidney.SegmentAlgorithmName) == ("SEMIAUTOMATIC", "Nephros 2")
    assert (kidney.tracking_id, kidney.tracking_uid) == ("kidney 1", "2.25.1234")
    assert CIELabColor.from_dicom_value(kidney.RecommendedDisplayCIELabValue).to_rgb() == (185, 102, 83)
    check_codes(kidney, kidney.SegmentedPropertyTypeCodeSequence[0])
    assert (tumour.segment_label, tumour.algorithm_type.value) == ("class 2", "MANUAL")
    assert tumour.RecommendedDisplayCIELabValue == TUMOUR["RecommendedDisplayCIELabValue"]


def check_codes(holder, kind):
    found = {
        CATEGORY: holder.SegmentedPropertyCategoryCodeSequence[0],
        TYPE: kind,
        "SegmentedPropertyTypeModifierCodeSequence": kind.SegmentedPropertyTypeModifierCodeSequence[0],
        "AnatomicRegionSequence": holder.AnatomicRegionSequence[0],
        "AnatomicRegionModifierSequence": holder.AnatomicRegionSequence[0].AnatomicRegionModifierSequence[0],
    }
    for key, one in found.items():
        assert {part: one[part].value for part in KIDNEY[key]} == KIDNEY[key]


def test_an_rtstruct_holds_most_and_names_the_rest(source, out, tmp_path, errors_in):
    stored = labelled(source, out, label_map={2: 1, 7: 2})[1]
    plain = pydicom.dcmread(restored(out, stored, tmp_path, "rtstruct"))
    with pytest.warns(UserWarning, match="no place for its ContentCreatorName, BodyPartExamined, TrackingId"):
        path = restored(out, stored, tmp_path, "rtstruct", TUMOUR, KIDNEY, **SERIES)
    theirs = pydicom.dcmread(path)
    assert errors_in(path) == [] and theirs.SOPInstanceUID != plain.SOPInstanceUID
    assert (theirs.StructureSetLabel, theirs.SeriesDescription) == ("KIDNEYS", "Nieren, geprüft")
    kidney, tumour = theirs.StructureSetROISequence
    assert (kidney.ROIName, kidney.ROIDescription) == ("Left kidney", "Without the hilum")
    assert (kidney.ROIGenerationAlgorithm, kidney.ROIGenerationDescription) == ("SEMIAUTOMATIC", "Nephros 2")
    assert (tumour.ROIName, tumour.ROIGenerationAlgorithm) == ("class 2", "MANUAL")
    converted = CIELabColor.from_dicom_value(TUMOUR["RecommendedDisplayCIELabValue"]).to_rgb()
    assert [tuple(roi.ROIDisplayColor) for roi in theirs.ROIContourSequence] == [(185, 102, 83), converted]
    observation = theirs.RTROIObservationsSequence[0]
    check_codes(observation, observation.RTROIIdentificationCodeSequence[0])


def test_colours_agree_with_highdicom():
    for rgb in [
        [0, 0, 0],
        [255, 255, 255],
        [3, 2, 9],
        *np.random.default_rng(0).integers(256, size=(50, 3)).tolist(),
    ]:
        assert to_cielab(rgb) == pytest.approx(CIELabColor.from_rgb(*rgb).value, abs=8)  # 257 are one unit.
        assert list(to_rgb(to_cielab(rgb))) == rgb


def test_a_class_is_found_under_the_value_that_one_case_has_for_it(tmp_path):
    segments = read_segments(saved(tmp_path, KIDNEY, TUMOUR), LABELS).by_value([0, 7, 3])
    assert {value: one.name for value, one in segments.described.items()} == {7: "Left kidney", 3: ""}


def test_without_classes_a_label_id_is_the_predicted_value(source, out, tmp_path):
    write(source, series(VOXELS))
    built(source, out, crop="none")
    marks = dict.fromkeys(voxelbeam.open(out).cases(), LABEL)
    path = restored(out, marks, tmp_path, "dicom-seg", KIDNEY, {"labelID": 9, "SegmentLabel": "cyst"})
    assert [one.SegmentLabel for one in pydicom.dcmread(path).SegmentSequence] == ["Left kidney", "7", "cyst"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labelID": 1}, r"labelID 1 of its entry 2 is no class.*2 \(kidney_left\), 7 \(tumour\)"),
        ({"labelID": 0}, "is the background"),
        ({"labelID": "2"}, "not written as a whole number"),
        ({"labelID": 7}, "labelID 7 twice"),
        ({"SegmentLabel": "Tumour"}, "class kidney_left, but its SegmentLabel names tumour.*labelID 7"),
        ({"SegmentDescription": "tumour"}, "its SegmentDescription names tumour"),
        ({"SegmentLabel": "MASS"}, "SegmentLabel of an earlier entry"),
        ({"SegmentLabel": "é" * 33}, "from 66 bytes to the 64"),
        ({"SegmentLabel": "a\\b"}, "without a backslash"),
        ({TYPE: {"CodeValue": "1", "CodeMeaning": ""}}, "Add its CodingSchemeDesignator and CodeMeaning"),
        ({TYPE: code("1" * 17, "Kidney")}, "CodeValue. Shorten it from 17 bytes to the 16"),
        ({TYPE: code("1", "Kidney") | {"cid": 4}}, "Remove its cid"),
        ({TYPE: [code("1", "Kidney")]}, "Give one object"),
        ({CATEGORY: None}, f"needs its {CATEGORY}"),
        ({"AnatomicRegionSequence": None}, "needs its AnatomicRegionSequence"),
        ({"TrackingIdentifier": ""}, "needs its TrackingIdentifier"),
        ({"TrackingUniqueIdentifier": "1.02"}, "Give a UID"),
        ({"SegmentAlgorithmType": "auto"}, "one of AUTOMATIC"),
        ({"recommendedDisplayRGBValue": [0.5, 0.5, 1.0]}, "three whole numbers from 0 to 255"),
        ({"recommendedDisplayRGBValue": [0, 0, 256]}, "three whole numbers"),
        ({"recommendedDisplayRGBValue": "#ff0000"}, "three whole numbers"),
        ({"SeriesNumber": 3}, "Move it beside"),
    ],
)
def test_a_wrong_entry_is_named_with_its_fix(tmp_path, change, message):
    with pytest.raises(BadFile, match=f"(?s)segments.json.*{message}"):
        read_segments(saved(tmp_path, TUMOUR | {"SegmentLabel": "mass"}, KIDNEY | change), LABELS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"segmentAttributes": [[]]}, "no segmentAttributes"),
        ({"segmentAttributes": [[{"LabelID": 2}]]}, "entry 1 has no labelID"),
        ({"SeriesNumber": "1.5"}, "whole number"),
        ({"ContentLabel": "Kidneys"}, "capitals"),
        ({"SegmentAlgorithmName": "Nephros"}, "Move it into"),
    ],
)
def test_a_wrong_file_is_named_with_its_fix(tmp_path, change, message):
    with pytest.raises(BadFile, match=f"(?s)segments.json.*{message}"):
        read_segments(saved(tmp_path, KIDNEY, **change), LABELS)


def test_what_is_doubtful_or_not_written_gets_a_warning(tmp_path):
    entry = TUMOUR | {"SegmentAlgorithmName": "Pen", "SegmentLable": "mass"}
    entry |= {CATEGORY: KIDNEY[CATEGORY], TYPE: code("18639004", "Left kidney")}
    warnings = read_segments(saved(tmp_path, entry, BodyPartExamined=""), LABELS).warnings(KEYS)
    expected = ("type names kidney_left", "is MANUAL", "not describe 2 (kidney_left)", "mean SegmentLabel?")
    assert all(words in warning for words, warning in zip(expected, warnings, strict=True))
    assert read_segments(saved(tmp_path, KIDNEY, TUMOUR, **SERIES), LABELS).warnings(KEYS) == []


def test_the_command_stops_before_it_writes_or_warns_and_goes_on(source, out, tmp_path, cli):
    np.save(tmp_path / "a.npy", labelled(source, out, label_map={2: 1, 7: 2})[1]["a"])
    call = (
        "restore",
        out,
        tmp_path / "a.npy",
        "--to",
        tmp_path / "to",
        "--segments",
        saved(tmp_path, {"labelID": 1}),
    )
    for format in ((), ("--format", "nrrd")):
        status, _, error = cli(*call, *format)
        assert status == 2 and "--format dicom-seg or rtstruct" in error
    status, _, error = cli(*call, "--format", "rtstruct")
    assert status == 1 and "is no class" in error and not (tmp_path / "to").exists()
    saved(tmp_path, TUMOUR)
    status, path, error = cli(*call, "--format", "rtstruct")
    assert status == 0 and path.endswith("a.rtstruct.dcm\n") and "does not describe 2" in error
