"""How `--metadata` finds its cases, and `--multi-label`."""

import numpy as np
import pytest
from PIL import Image

import voxelbeam
from tests import dicom_files
from tests.cohorts import warned, write_graded
from tests.scans import built, examples_of, rows_of
from voxelbeam import DataError, UsageError

PATHS = ["p1/s1/view.png", "p1/s2/view.png", "p2/s1/other.png"]


@pytest.fixture
def ages(source, out, tmp_path):
    def run(text, **options):
        (tmp_path / "m.csv").write_text(text)
        manifest = built(source, out, metadata=tmp_path / "m.csv", targets="age", overwrite=True, **options)
        rows = sorted(rows_of(out).values(), key=lambda row: row["files"])
        return [row["targets"]["age"] for row in rows], warned(manifest)

    return run


@pytest.fixture
def pictures(source):
    for number, path in enumerate(PATHS):
        (source / path).parent.mkdir(parents=True)
        Image.fromarray(np.full((4, 6), number + 1, np.uint8)).save(source / path)


@pytest.mark.parametrize(
    "cells",
    [
        PATHS,
        [f"./source/{path}" for path in PATHS],
        [path.replace("/", "\\") for path in PATHS],
        ["s1/view.png", "s2/view.png", "other.png"],
        ["s1/view", "s2/view", "other"],
    ],
)
@pytest.mark.parametrize("heading", ["Path", "id"])
def test_a_file_by_its_name_or_path(pictures, ages, cells, heading):
    rows = [f"{age},{cell}" for age, cell in zip((31, 32, 33), cells, strict=True)]
    assert ages("\n".join([f"age,{heading}", *rows]))[0] == [31, 32, 33]


def test_a_name_that_several_files_have_names_none(pictures, ages):
    found, warnings = ages("file,age\nview.png,31\nother.png,33")
    assert (found, warnings["targets_unlisted"].count) == ([None, None, 33], 2)
    with pytest.raises(DataError, match="files' names or DICOM UIDs"):
        ages("file,age\nview.png,31")


def test_a_path_in_another_folder_is_another_file(pictures, ages):
    with pytest.raises(DataError, match="A path must be the end"):
        ages("file,age\n" + "\n".join(f"test/{path},3{number}" for number, path in enumerate(PATHS)))


def test_row_numbers_under_id_do_not_beat_the_files_names(source, ages):
    source.mkdir()
    for number in (1, 2):
        Image.fromarray(np.full((4, 6), number, np.uint8)).save(source / f"{number}.png")
    with pytest.raises(DataError, match="id names the case 1, and file the case 2"):
        ages("id,file,age\n1,2.png,32\n2,1.png,31")
    assert ages("file,age\n2.png,32\n1.png,31")[0] == [31, 32]


def test_each_slice_and_the_folder_name_their_series(source, ages):
    dicom_files.write(source / "a/ct", dicom_files.series(dicom_files.voxels_of()))
    assert ages("file,age\n3.dcm,31")[0] == ages("folder,age\na/ct/,31")[0] == [31]
    with pytest.raises(DataError, match="'31' here, and '32'"):
        ages("file,age\n0.dcm,31\n3.dcm,32")


def test_patients_that_only_the_table_knows_are_said_to_leak(pictures, ages):
    rows = [f"{path},{path[1]},3{number}" for number, path in enumerate(PATHS)]
    table = "\n".join(["Image Index,Patient ID,age", *rows])
    assert ages(table, folds=3)[1]["metadata_subjects"].count == 2
    assert "metadata_subjects" not in ages(table, folds=2, subject="(p.)")[1]


@pytest.mark.parametrize("uid", ["SeriesInstanceUID", "StudyInstanceUID", "SOPInstanceUID"])
@pytest.mark.parametrize("with_patient", [False, True])
def test_a_dicom_uid_also_beside_a_patient_who_has_several(source, ages, uid, with_patient):
    rows = []
    for number, patient in enumerate("aab"):
        (image,) = dicom_files.series(dicom_files.voxels_of(number)[:1], "MR", subject=patient, study=number)
        dicom_files.save(image, source / f"{number}/image.dcm")
        rows.append(f"{patient}," * with_patient + f"{getattr(image, uid)},3{number}")
    assert ages("\n".join(["PatientID," * with_patient + "UID,age", *rows]))[0] == [30, 31, 32]


CELLS = ["mass|nodule", "nodule", " effusion ; mass;", "", "n/a"]


@pytest.mark.parametrize("records", ["volume", "tiles"])
def test_cells_that_list_words(source, out, tmp_path, records):
    manifest = built(source, out, multi_label="dx", records=records, **write_graded(source, CELLS))
    (target,) = manifest.targets
    assert (target.words, target.missing, manifest.format) == (("effusion", "mass", "nodule"), 1, 3)
    assert {kind: one.cases for kind, one in warned(manifest).items()} == {"target_no_words": ("c03",)}
    expected = np.float32([[0, 1, 1], [0, 0, 1], [1, 1, 0], [0, 0, 0], [np.nan] * 3])
    dataset = voxelbeam.open(out)
    np.testing.assert_array_equal(
        [dataset[name].targets["dx"] for name in sorted(dataset)], expected, strict=True
    )
    stored = sorted(examples_of(out), key=lambda record: record["case_id"])
    np.testing.assert_array_equal([record["target/dx"] for record in stored], expected)

    more = write_graded(tmp_path / "more", ["mass", "mass|hernia"], first=5)
    with pytest.raises(DataError, match=r"'mass\|hernia'. The earlier dataset has only"):
        built(tmp_path / "more", out, append=True, metadata=more["metadata"])
    built(tmp_path / "more", tmp_path / "new", fit_from=out, skip_bad=True, metadata=more["metadata"])
    assert voxelbeam.open(tmp_path / "new")["c05"].targets["dx"].tolist() == [0, 1, 0]
    again = built(source, out, append=True, metadata=source.with_suffix(".csv"))
    assert "known_targets" not in warned(again)


def test_such_cells_without_the_flag_and_the_flag_without_a_target(source, out):
    options = write_graded(source, CELLS)
    assert "--multi-label dx" in warned(built(source, out, **options))["target_lists"].message
    with pytest.raises(UsageError, match="Name it in --targets too"):
        built(source, out, multi_label="findings", overwrite=True, **options)


def test_commas_and_blanks_in_a_list_and_spellings_in_a_stratum(source, out):
    options = write_graded(source, ['"a, b"', "a|NA", "a", "b"], site=["Ulm", "ulm"] * 2)
    warnings = warned(
        built(source, out, **options | {"targets": "dx"}, multi_label="dx", stratify="site", folds=2)
    )
    assert "'NA', 'a, b'" in warnings["target_odd_words"].message
    assert "Ulm and ulm" in warnings["target_spellings"].message
