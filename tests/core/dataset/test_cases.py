import dataclasses
import pickle
import shutil
import subprocess
import sys

import nibabel
import numpy as np
import pytest
from PIL import Image

import voxelbeam
from tests.released.catalogue import HERE, SCANS
from tests.released.oracle import stored_case
from tests.scans import brain, built, manifest_of, rows_of, save, write_case
from voxelbeam import DataError, UsageError

RELEASED = HERE / "datasets"


@pytest.mark.parametrize("name", SCANS)
def test_every_released_case_is_what_numpy_makes_of_its_source(name):
    out, dataset = RELEASED / name, voxelbeam.open(RELEASED / name)
    assert dataset.cases() == list(dataset) == list(rows_of(out))
    tolerance = {"float32": 1e-5, "float16": 1e-3, "bfloat16": 1e-2}[manifest_of(out)["dtype"]]
    for case_id, row in rows_of(out).items():
        case, (image, label) = dataset[case_id], stored_case(name, out, row)
        np.testing.assert_allclose(case.image, image, rtol=tolerance, atol=tolerance)
        np.testing.assert_array_equal(case.label, label)
        assert case.image.dtype == np.float32 and case.image.flags.writeable
        assert (case.subject, case.split, case.weight, case.targets) == (
            row["subject"],
            row["split"],
            None,
            {},
        )
        assert (case.affine is None) == (row["grid"]["affine"] is None)


@pytest.mark.parametrize("options", [{"crop": "case"}, {"crop": "20x4", "records": "slices"}], ids=str)
def test_the_affine_puts_each_stored_voxel_where_the_source_has_it(source, out, options):
    affine = np.array([[0, 0, -3, 10], [2, 0, 0, -20], [0, 1.5, 0, 5], [0, 0, 0, 1]])
    write_case(source, "case0", volumes := brain(0), affine)
    built(source, out, normalize="none", **options)
    case = voxelbeam.open(out)["case0"]
    stored = np.argwhere(case.image[..., 0].T)
    places = np.rint(nibabel.affines.apply_affine(np.linalg.inv(affine) @ case.affine, stored)).astype(int)
    assert len(stored) > 100
    np.testing.assert_array_equal(case.image[..., 0].T[tuple(stored.T)], volumes["flair"][tuple(places.T)])
    assert case.spacing == (1.5, 2, 3)
    with pytest.raises(dataclasses.FrozenInstanceError):
        case.split = "test"


def test_cases_by_split_and_fold():
    dataset, rows = voxelbeam.open(RELEASED / "folds"), rows_of(RELEASED / "folds")
    held_out = [name for name, row in rows.items() if row["split"] == "fold1"]
    assert dataset.cases("validation", fold=1) == dataset.cases("fold1") == held_out
    assert dataset.cases("train", fold=1) == [name for name in rows if name not in held_out]
    assert len(dataset) == len(rows) and held_out[0] in dataset and "nobody" not in dataset
    for arguments, words in [({"split": "train"}, "has folds"), ({"fold": 1}, "give split")]:
        with pytest.raises(UsageError, match=words):
            dataset.cases(**arguments)
    with pytest.raises(KeyError, match="Did you mean"):
        dataset[held_out[0] + "x"]
    with pytest.raises(UsageError, match="has no case 0"):
        dataset[0]


def test_a_picture_is_a_case_of_one_slice():
    dataset = voxelbeam.open(RELEASED / "pictures")
    (name,) = (name for name in dataset if name.endswith("1.png"))
    expected = np.asarray(Image.open(HERE / "sources/pictures/1.png").convert("RGB"))
    np.testing.assert_array_equal(dataset[name].image, expected[None])
    with pytest.raises(UsageError, match="image_input"):
        dataset.patches(patch=(2, 2))


@pytest.mark.parametrize("name", ["volumes", "slices", "gzip", "pictures"])
def test_a_record_of_another_case_is_never_given(name, tmp_path):
    out = shutil.copytree(RELEASED / name, tmp_path / "out")
    first, second, *_ = (f'"case_id":"{case_id}"' for case_id in rows_of(out))
    table = out / manifest_of(out)["cases"]
    table.write_text(table.read_text().replace(first, "\0").replace(second, first).replace("\0", second))
    dataset = voxelbeam.open(out)
    with pytest.raises(DataError, match=r"tfrecord.* is not where cases\.jsonl says"):
        dataset[dataset.cases()[0]]
    if name != "pictures":
        with pytest.raises(DataError, match=r"is not where cases\.jsonl says"):
            list(dataset.patches(list(dataset.manifest.splits), patch=(2, 2)))


def test_a_pickle_refuses_a_dataset_that_was_built_again(tmp_path):
    out = shutil.copytree(RELEASED / "volumes", tmp_path / "out")
    saved = pickle.dumps(voxelbeam.open(out))
    assert pickle.loads(saved).cases() == list(rows_of(out))
    shutil.copytree(RELEASED / "slices", out, dirs_exist_ok=True)
    with pytest.raises(DataError, match="Open it again"):
        pickle.loads(saved)


def test_it_imports_no_framework_and_leaves_the_built_in_open_alone():
    code = f"""
import sys, voxelbeam
from voxelbeam import *
assert open is __builtins__.open and {{"open", *voxelbeam.__all__}} <= set(dir(voxelbeam))
dataset = voxelbeam.open({str(RELEASED / "bfloat16")!r})
dataset[dataset.cases()[0]], dataset.patches(patch=(2, 2, 2))[0]
assert not {{"tensorflow", "apache_beam"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_build_with_an_ignored_label_and_targets_reads_back_and_is_reported(source, out, cli):
    label = np.zeros((6, 5, 4), np.uint8)
    label[:2], label[4:] = 9, 1
    for number in range(2):
        save(source / f"{number}.nii", np.arange(1, 121, dtype=np.int16).reshape(6, 5, 4) + number)
    save(source / "label.nii", label)
    (source / "cases.csv").write_text(
        "case,t1,label,grade,age\na,0.nii,label.nii,low,61.5\nb,1.nii,label.nii,,\n"
    )
    built(source / "cases.csv", out, ignore_label=9, targets="grade,age")
    dataset = voxelbeam.open(out)
    np.testing.assert_array_equal(dataset["a"].label, label.T == 1)
    np.testing.assert_array_equal(dataset["a"].weight, label.T != 9)
    np.testing.assert_equal(
        [dataset[name].targets for name in "ab"], [{"grade": 0, "age": 61.5}, {"grade": -1, "age": np.nan}]
    )
    for patch in dataset.patches(patch=None):
        case = dataset[dataset.cases()[patch.pop("case")]]
        np.testing.assert_equal(
            patch, {"image": case.image, "label": case.label, "weight": case.weight, **case.targets}
        )
    assert cli("report", out)[0] == 0
    page = (out / "report.html").read_text()
    assert "Nobody annotated 80 more voxels" in page and "grade low · age 61.5" in page
