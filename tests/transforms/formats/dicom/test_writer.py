"""The SEG that `restore` writes, as highdicom, dciodvfy and a build read it."""

import json
import os
import shutil
import subprocess

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
from scipy.spatial.transform import Rotation

import voxelbeam
from tests.dicom_files import (
    ACCESSION,
    BIRTH_DATE,
    enhanced,
    instance,
    item,
    read,
    repeated,
    save,
    series,
    uid_of,
    voxels_of,
    with_pixels,
    write,
)
from tests.scans import built
from tests.transforms.formats.dicom.drawing import structures_in
from tests.transforms.formats.dicom.test_on_request import dose, nuclear, ultrasound
from voxelbeam import DataError, storage
from voxelbeam.transforms.formats.dicom.seg_writer import as_seg
from voxelbeam.transforms.formats.writer import RestoredLabel

SHAPE = (6, 9, 11)
VOXELS = voxels_of(shape=SHAPE)
LABEL = np.choose(VOXELS % 3, [0, 2, 7]).astype(np.uint8) * (np.arange(6) != 1)[:, None, None]
NAMES = {2: "liver", 3: "absent", 7: "肿瘤"}
TILTED = {"orientation": (1, 0, 0, 0, np.cos(0.3), -np.sin(0.3)), "step": (0, 0, 2)}
OBLIQUE = {"orientation": Rotation.random(random_state=1).as_matrix()[:2].ravel()}


def without(slices, *keywords):
    for one in slices:
        for keyword in keywords:
            delattr(one, keyword)
    return slices


def radiograph(**elements):
    return without(
        [with_pixels(instance("DX", "P1", 1, "chest", 0, **elements), VOXELS[0])], "FrameOfReferenceUID"
    )


# Each source's files, the planes of the label that they hold, and the gap that its SEG must state.
EVERY = list(range(6))
SOURCES = {
    "axial": (series(VOXELS, SpacingBetweenSlices=5), EVERY, 2),
    "tilted": (series(VOXELS, **TILTED), EVERY, 2 * np.cos(0.3)),
    "oblique": (series(VOXELS, **OBLIQUE), EVERY, 2),
    "no thickness": (without(series(VOXELS), "SliceThickness", "PatientName", "AccessionNumber"), EVERY, 2),
    "no frame of reference": (without(series(VOXELS), "FrameOfReferenceUID"), EVERY, 2),
    "uneven": (series(VOXELS)[:3] + series(VOXELS)[4:], [0, 1, 2, 4, 5], None),
    "enhanced": ([enhanced(series(VOXELS, **TILTED)[::-1])], EVERY, 2 * np.cos(0.3)),
    "one slice": (series(VOXELS[:1], PatientIdentityRemoved="YES"), [0], None),
    "radiograph": (radiograph(ImagerPixelSpacing=[0.2, 0.1]), [0], None),
    "radiograph without a spacing": (radiograph(), [0], None),
    "placed radiograph": (series(VOXELS[:1], "DX", orientation=(1, 0, 0, 0, 0, -1)), [0], None),
}


def written(folder, files, label=LABEL, names=NAMES):
    paths = write(folder / "images", files[::-1])
    grid = read(folder / "images", spacing="median")[0].grid
    recorded = (str(paths[0]), str(folder / "images"))
    data = as_seg(RestoredLabel("case", label[: grid.shape[0]], grid, names, files=recorded))
    (folder / "seg.dcm").write_bytes(data)
    return folder / "seg.dcm"


@pytest.mark.parametrize("kind", SOURCES)
def test_a_seg_lies_on_its_images_and_states_their_true_gap(tmp_path, kind):
    files, planes, gap = SOURCES[kind]
    theirs = highdicom.seg.segread(path := written(tmp_path, files))
    uids, empty = [one.SOPInstanceUID for one in files], {"assert_missing_frames_are_empty": True}
    if kind == "enhanced":
        pixels = theirs.get_pixels_by_source_frame(uids[0], range(6, 0, -1), **empty)
    else:
        pixels = theirs.get_pixels_by_source_instance(uids, **empty)
    np.testing.assert_array_equal(pixels, LABEL[planes, ..., None] == list(NAMES))
    assert [segment.SegmentLabel for segment in theirs.SegmentSequence] == list(NAMES.values())
    for measures in theirs.SharedFunctionalGroupsSequence[0].get("PixelMeasuresSequence", ()):
        assert measures.get("SpacingBetweenSlices") == (gap and pytest.approx(gap))
    if kind != "enhanced" and "ImagePositionPatient" in files[0]:
        for groups in theirs.PerFrameFunctionalGroupsSequence:
            image = files[
                uids.index(groups.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID)
            ]
            assert groups.PlanePositionSequence[0].ImagePositionPatient == pytest.approx(
                list(image.ImagePositionPatient)
            )
    ours = structures_in(path, tmp_path / "images")[0]
    np.testing.assert_equal(
        [mask[planes] for mask in ours.values()], [LABEL[planes] == value for value in NAMES]
    )


@pytest.fixture
def errors_in():
    if not shutil.which("dciodvfy"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("dciodvfy, of dicom3tools, is not on PATH")

    def errors_in(path):
        lines = (
            subprocess.run(["dciodvfy", path], capture_output=True)
            .stderr.decode(errors="replace")
            .splitlines()
        )
        assert {"Segmentation", "RTStructureSet"} & set(lines)
        return [line for line in lines if "Error" in line]

    return errors_in


@pytest.mark.parametrize("kind", SOURCES)
def test_dciodvfy_finds_no_error(tmp_path, errors_in, kind):
    assert errors_in(written(tmp_path, SOURCES[kind][0])) == []


def test_an_empty_prediction_and_awkward_names_make_a_sound_seg(tmp_path, errors_in):
    path = written(tmp_path, series(VOXELS), LABEL * 0, {1: "a\\b\nc", 2: "é" * 70})
    assert errors_in(path) == []
    masks = structures_in(path, tmp_path / "images")[0]
    assert list(masks) == ["a/b c", "é" * 32] and not np.any(list(masks.values()))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_what_an_anonymiser_has_spoilt_is_left_empty(tmp_path, errors_in):
    spoilt = {"StudyID": "a name that is too long", "PatientSex": "NONE", "StudyDate": "anonymous"}
    path = written(tmp_path, series(VOXELS, PatientWeight=70, DeidentificationMethod=["a", "b"], **spoilt))
    seg = pydicom.dcmread(path)
    assert errors_in(path) == [] and not any(seg[keyword].value for keyword in spoilt)
    assert (seg.AccessionNumber, seg.PatientBirthDate, seg.PatientWeight) == (ACCESSION, BIRTH_DATE, 70)


def test_it_carries_the_patient_in_any_character_set_and_gets_uids_by_its_content(tmp_path):
    files = series(
        VOXELS, SpecificCharacterSet="ISO_IR 144", PatientName="Иванова^Анна", IssuerOfPatientID="Клиника"
    )
    first, again, other = (
        pydicom.dcmread(written(tmp_path, files, one)) for one in (LABEL, LABEL, LABEL[::-1])
    )
    assert (first.PatientName, first.IssuerOfPatientID) == ("Иванова^Анна", "Клиника")
    assert first.SOPInstanceUID == again.SOPInstanceUID != other.SOPInstanceUID


def restored(out, to):
    """The SEG of each case, of a prediction that marks every voxel."""
    dataset = voxelbeam.open(out)
    marks = {name: np.ones(dataset[name].image.shape[:3], np.uint8) for name in sorted(dataset.cases())}
    return [pydicom.dcmread(path) for path in voxelbeam.restore(out, marks, to=to, format="dicom-seg")]


def images_of(seg):
    sources = (
        one.DerivationImageSequence[0].SourceImageSequence[0] for one in seg.PerFrameFunctionalGroupsSequence
    )
    return [(one.ReferencedSOPInstanceUID, one.get("ReferencedFrameNumber")) for one in sources]


def classic(slices):
    return [(one.SOPInstanceUID, None) for one in slices]


def as_released(out):
    """Release 0.2.0 did not record a volume's first slice."""
    (path,) = out.glob("data-*/cases.jsonl")
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    for row in rows:
        row["source"].pop("header", None)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.parametrize("align", [None, "venous", "late"])
def test_it_refers_to_the_series_that_the_case_lies_on(source, out, tmp_path, align):
    phases = {
        name: series(voxels_of(n, SHAPE), name=name) for n, name in enumerate(["arterial", "venous", "late"])
    }
    for name, slices in phases.items():
        write(source, slices, prefix=name)
    built(source, out, modalities=",".join(phases), align=align, validation=0, crop="none")
    for _ in range(2):
        (seg,) = restored(out, tmp_path / "to")
        slices = phases[align or "arterial"]
        assert images_of(seg) == classic(slices)
        assert [one.SeriesInstanceUID for one in seg.ReferencedSeriesSequence] == [
            slices[0].SeriesInstanceUID
        ]
        as_released(out)


def twice(**elements):
    """Two volumes at the same positions, each with its own value of the `elements`."""
    own = [{keyword: values[n] for keyword, values in elements.items()} for n in range(2)]
    return series(VOXELS, "MR", **own[0]), repeated(series(VOXELS + 1, "MR", **own[1]))


def frames_in(file, numbers):
    return [(file.SOPInstanceUID, number) for number in numbers]


@pytest.mark.parametrize(
    ("options", "echoes"),
    [({}, {0, 1}), ({"modalities": "echo1,echo2", "align": "echo2"}, {1}), ({"modalities": "echo2"}, {1})],
)
def test_it_refers_to_its_own_echo_of_an_enhanced_file(source, out, tmp_path, options, echoes):
    file = enhanced([one for slices in twice() for one in slices])
    for number, groups in enumerate(file.PerFrameFunctionalGroupsSequence):
        groups.MREchoSequence = [item(EffectiveEchoTime=5.0 + number // 6)]
    save(file, source / "mr.dcm")
    built(source, out, validation=0, crop="none", normalize="none", **options)
    dataset = voxelbeam.open(out)
    own = [int(dataset[name].image[..., -1].max() - VOXELS.max()) for name in sorted(dataset.cases())]
    assert set(own) == echoes
    for _ in range(2):
        expected = [frames_in(file, range(6 * echo + 1, 6 * echo + 7)) for echo in own]
        assert list(map(images_of, restored(out, tmp_path / "to"))) == expected
        as_released(out)


def test_an_older_row_that_does_not_tell_its_echo_says_so(source, out, tmp_path):
    file = enhanced([one for slices in twice() for one in slices])
    for number, groups in enumerate(file.PerFrameFunctionalGroupsSequence):
        groups.MREchoSequence = [item(EffectiveEchoTime=5.0 + number // 6)]
    save(file, source / "mr.dcm")
    options = {"validation": 0, "crop": "none", "modalities": "late=*echo2*"}
    built(source, out, **options)
    as_released(out)
    with pytest.raises(DataError, match=r"(?s)does not record which of.*in a new folder"):
        restored(out, tmp_path / "to")
    built(source, tmp_path / "new", **options)
    assert images_of(*restored(tmp_path / "new", tmp_path / "to")) == frames_in(file, range(7, 13))


@pytest.mark.parametrize("layout", ["tree", "table"])
@pytest.mark.parametrize("frames", ["cases", "channels"])
def test_it_refers_to_its_own_frame(source, out, tmp_path, layout, frames):
    times = twice(TemporalPositionIdentifier=(1, 2))
    write(source / "mr", [*times[1], *times[0]])
    if layout == "table":
        (source := source / "cases.csv").write_text("case,image\na,./mr\n")
    second = {"tree": "MR_t2", "table": "image_t2"}[layout]
    built(
        source, out, validation=0, crop="none", frames=frames, align=second if frames == "channels" else None
    )
    for _ in range(2):
        found = list(map(images_of, restored(out, tmp_path / "to")))
        assert found == list(map(classic, times if frames == "cases" else times[1:]))
        as_released(out)


def test_it_refers_to_each_of_many_series_and_to_each_part_of_a_concatenation(
    source, out, tmp_path, errors_in
):
    lone = series(VOXELS, subject="P1")
    for number, one in enumerate(lone):
        one.SeriesInstanceUID = uid_of("lone", number)
    parts = [enhanced(series(VOXELS, subject="P2")[at : at + 3]) for at in (0, 3)]
    for number, part in enumerate(parts, 1):
        part.update({"ConcatenationUID": uid_of("whole"), "InConcatenationNumber": number})
    for number, one in enumerate([*lone, *parts]):
        save(one, source / str(number) / "1.dcm")
    built(source, out, validation=0, crop="none")
    joined, concatenated = restored(out, tmp_path / "to")
    assert images_of(joined) == classic(lone)
    assert {
        own.SeriesInstanceUID: own.ReferencedInstanceSequence[0].ReferencedSOPInstanceUID
        for own in joined.ReferencedSeriesSequence
    } == {one.SeriesInstanceUID: one.SOPInstanceUID for one in lone}
    assert images_of(concatenated) == [*frames_in(parts[0], (1, 2, 3)), *frames_in(parts[1], (1, 2, 3))]
    assert errors_in(joined.filename) == errors_in(concatenated.filename) == []


@pytest.mark.parametrize("make", [dose, nuclear, ultrasound])
def test_it_refers_to_the_frames_of_an_image_on_request(source, out, tmp_path, errors_in, make):
    save(file := make(), source / "1.dcm")
    built(source, out, validation=0, crop="none", modalities=file.Modality, frames="cases")
    segs = restored(out, tmp_path / "to")
    assert [image for seg in segs for image in images_of(seg)] == frames_in(file, range(1, 5))
    assert errors_in(segs[-1].filename) == []


def test_a_label_in_nifti_with_other_axes_comes_back_on_the_series(source, out, tmp_path):
    write(source / "ct", slices := series(VOXELS))
    (source / "ct/-notes.txt").write_text("This sorts before the slices.")
    image = nibabel.Nifti1Image(np.uint8(LABEL.T > 0), np.array(read(source / "ct")[0].grid.affine))
    nibabel.save(image.as_reoriented([[1, -1], [0, 1], [2, -1]]), source / "mask.nii")
    (source / "cases.csv").write_text("case,image,label\na,./ct,mask.nii\n")
    built(source / "cases.csv", out, validation=0, crop="none")
    (path,) = voxelbeam.restore(
        out, {"a": voxelbeam.open(out)["a"].label}, to=tmp_path / "to", format="dicom-seg"
    )
    uids = [one.SOPInstanceUID for one in slices]
    pixels = highdicom.seg.segread(path).get_pixels_by_source_instance(
        uids, assert_missing_frames_are_empty=True
    )
    np.testing.assert_array_equal(pixels[..., 0], LABEL > 0)


def test_a_flat_export_is_listed_once(source, out, tmp_path, monkeypatch):
    patients = [series(voxels_of(n, SHAPE), subject=f"P{n}") for n in range(4)]
    for n, slices in enumerate(patients):
        write(source, slices, prefix=f"{n}-")
    built(source, out, validation=0, crop="none")
    listed, walk = [], storage.walk
    monkeypatch.setattr(
        storage, "walk", lambda root, *how, **more: listed.append(root) or walk(root, *how, **more)
    )
    assert list(map(images_of, restored(out, tmp_path / "to"))) == list(map(classic, patients))
    assert [root for root in listed if root.startswith(str(source))] == [str(source)]


def test_a_series_that_is_gone_or_has_no_uids_is_named_with_a_fix_that_works(source, out, tmp_path):
    last = write(source, series(VOXELS))[-1]
    built(source, out, validation=0)
    last.rename(tmp_path / "away")
    with pytest.raises(DataError, match="put that back"):
        restored(out, tmp_path / "to")
    (tmp_path / "away").rename(last)
    assert restored(out, tmp_path / "to")

    write(source, series(VOXELS, SeriesInstanceUID=""))
    built(source, out, validation=0, overwrite=True)
    with pytest.raises(DataError, match=r"(?s)no SeriesInstanceUID.*--format nifti"):
        restored(out, tmp_path / "to")
