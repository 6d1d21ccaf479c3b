"""Which files restore replaces, and that one case's failure stops no other."""

import json
import shutil
import unicodedata
from pathlib import Path

import nibabel
import numpy as np
import pytest

import voxelbeam
from tests.scans import built, save
from voxelbeam import DataError, restore, storage
from voxelbeam.errors import StorageError

RANDOM = np.random.default_rng(0)
SHAPE = (8, 7, 6)
BLANK = np.zeros(SHAPE[::-1], np.uint8)


def write_task(root):
    """A Decathlon task, in which an image, its label and its result all have one name."""
    for part, name in (("Tr", "a"), ("Ts", "new")):
        save(root / f"images{part}/{name}.nii.gz", RANDOM.integers(1, 99, SHAPE).astype(np.int16))
    save(root / "labelsTr/a.nii.gz", RANDOM.choice([0, 1, 4], SHAPE).astype(np.int16))
    facts = {"modality": {"0": "MR"}, "labels": {"0": "background", "1": "organ", "4": "tumour"}}
    (root / "dataset.json").write_text(json.dumps(facts))


@pytest.fixture
def task(source, out):
    write_task(source)
    built(source, out, label_map="4:2")
    return out


def test_only_its_own_unchanged_files_are_replaced_without_overwrite(task, tmp_path, cli):
    to = tmp_path / "to"
    (path,) = restore(task, {"a": BLANK}, to=to)
    restore(task, {"a": BLANK + 1}, to=to)
    shutil.copytree(to, tmp_path / "copy")
    restore(task, {"a": BLANK}, to=tmp_path / "copy")

    ours = nibabel.load(path)
    corrected = np.asarray(ours.dataobj).copy()
    corrected[0] = 0
    nibabel.save(nibabel.Nifti1Image(corrected, None, ours.header), path)
    np.save(tmp_path / "a.npy", BLANK)
    status, _, errors = cli("restore", task, tmp_path / "a.npy", "--to", to)
    assert status == 1 and "give --overwrite" in errors
    np.testing.assert_array_equal(nibabel.load(path).dataobj, corrected)
    assert cli("restore", task, tmp_path / "a.npy", "--to", to, "--overwrite")[0] == 0
    assert not nibabel.load(path).get_fdata().any()


@pytest.mark.parametrize("format", ["nifti", "nrrd", "mha", "tiff", "hdf5"])
def test_a_change_in_place_makes_a_file_somebody_elses(task, tmp_path, format):
    restore(task, {"a": BLANK}, to=tmp_path / "to", format=format)
    (path,) = map(Path, restore(task, {"a": BLANK + 1}, to=tmp_path / "to", format=format))
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    with pytest.raises(DataError, match="changed since"):
        restore(task, {"a": BLANK}, to=tmp_path / "to", format=format)


@pytest.mark.parametrize("spacing", [None, "1.3,0.8,1"])
@pytest.mark.parametrize("transfer", [shutil.move, shutil.copytree])
def test_not_even_overwrite_replaces_a_moved_or_copied_source(source, out, tmp_path, transfer, spacing):
    write_task(source)
    built(source, out, label_map="4:2", spacing=spacing, orientation="SAR")
    dataset = voxelbeam.open(out)
    for case_id, folder in (("a", "labelsTr"), ("a", "imagesTr"), ("new", "imagesTs")):
        to = tmp_path / f"elsewhere {folder}"
        transfer(source / folder, to)
        before = (to / f"{case_id}.nii.gz").read_bytes()
        blank = np.zeros(dataset[case_id].image.shape[:3], int)
        with pytest.raises(DataError, match=f"moved or copied from {source / folder}"):
            restore(out, {case_id: blank}, to=to, overwrite=True)
        assert (to / f"{case_id}.nii.gz").read_bytes() == before


def test_results_without_a_mark_can_be_overwritten_wherever_the_sources_are(task, source, tmp_path):
    truth = np.asarray(nibabel.load(source / "labelsTr/a.nii.gz").dataobj).astype(np.uint8)
    for earlier in (truth, truth[::-1]):  # The first is a perfect result, while the label itself is at hand.
        for name in ("a", "new"):
            save(tmp_path / f"to/{name}.nii.gz", earlier)
        assert len(restore(task, {"a": BLANK, "new": BLANK}, to=tmp_path / "to", overwrite=True)) == 2
        shutil.rmtree(source, ignore_errors=True)


def test_a_result_that_became_a_label_is_a_source(task, source, tmp_path):
    guess = RANDOM.integers(0, 3, BLANK.shape)
    restore(task, {"new": guess}, to=source / "labelsTr")
    (source / "imagesTs/new.nii.gz").rename(source / "imagesTr/new.nii.gz")
    built(source, tmp_path / "second", label_map="4:2")
    restore(task, {"new": guess}, to=tmp_path / "to")
    restore(tmp_path / "second", {"a": BLANK}, to=tmp_path / "to")
    restore(task, {"a": BLANK}, to=tmp_path / "to")
    (source / "labelsTr").rename(tmp_path / "moved")
    with pytest.raises(DataError, match="moved or copied"):
        restore(tmp_path / "second", {"new": BLANK}, to=tmp_path / "moved")


def test_a_broken_link_a_folder_and_another_cases_result_are_not_replaced(task, tmp_path):
    to = tmp_path / "to"
    (to / "a.nii.gz").mkdir(parents=True)
    (to / "new.nii.gz").symlink_to("a.nii.gz/not fetched")
    with pytest.raises(DataError, match=r"(?s)A folder of this name.*did not write.*0 files written"):
        restore(task, {"a": BLANK, "new": BLANK}, to=to)


def write_cases(root, names):
    save(root / "image.nii", np.ones(SHAPE, np.int16))
    (root / "cases.csv").write_text(
        "case,image\n" + "".join(f"{name},image.nii\n" for name in names), "utf-8"
    )
    return root / "cases.csv"


def test_two_ids_that_are_one_file_on_this_disk(source, out, tmp_path):
    built(write_cases(source, ["x/a", "X/a"]), out)
    assert len(restore(out, {"x/a": BLANK, "X/a": BLANK + 1}, to=tmp_path / "apart")) == 2
    (tmp_path / "to/x").mkdir(parents=True)
    (tmp_path / "to/X").symlink_to("x")  # As a disk that ignores letter case has it.
    with pytest.raises(DataError, match="result of another case"):
        restore(out, {"x/a": BLANK, "X/a": BLANK + 1}, to=tmp_path / "to")


def test_long_ids_and_decomposed_accents(source, out, tmp_path):
    names = ["x" * 300, "y" * 230, "Müller/é"]
    built(write_cases(source, names), out)
    with pytest.raises(DataError, match=r"(?s)307 bytes.*2 files written"):
        restore(out, dict.fromkeys(names, BLANK), to=tmp_path / "to")
    decomposed = unicodedata.normalize("NFD", names[2])
    (tmp_path / "npy" / decomposed).parent.mkdir(parents=True)
    np.save(tmp_path / "npy" / decomposed, BLANK)
    for predictions in (tmp_path / "npy", {decomposed: BLANK}):
        assert restore(out, predictions, to=tmp_path / "to") == [f"{tmp_path}/to/Müller/é.nii.gz"]


@pytest.mark.parametrize("error", [StorageError("Cannot write."), MemoryError(), RuntimeError("surprise")])
def test_no_failure_of_one_case_stops_another(task, tmp_path, monkeypatch, error):
    create = storage.create

    def failing(path, chunks):
        if path.endswith("/a.nii.gz"):
            raise error
        return create(path, chunks)

    monkeypatch.setattr(storage, "create", failing)
    with pytest.raises(DataError, match=r"(?s)1 prediction cannot.*1 file written"):
        restore(task, {"a": BLANK, "new": BLANK}, to=tmp_path / "to")
    assert (tmp_path / "to/new.nii.gz").exists()


def test_a_disk_that_takes_nothing_stops_the_model(source, out, tmp_path):
    built(write_cases(source, range(9)), out)
    (tmp_path / "file").touch()
    predictions = ((str(number), BLANK) for number in range(9))
    with pytest.raises(StorageError, match="rest were not tried"):
        restore(out, predictions, to=tmp_path / "file")
    assert len(list(predictions)) == 4
