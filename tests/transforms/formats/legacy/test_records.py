"""`--layout tfrecord`: the older scripts' knees, brains and pictures become format 1."""

import gzip
import io

import h5py
import numpy as np
import pytest
from PIL import Image

import voxelbeam
from tests.scans import brain, built, examples_of, records_of, rows_of, volumes_of, write_case
from tests.transforms.formats.legacy import older_records as older
from tests.transforms.formats.legacy.older_records import write_records
from voxelbeam import DataError, Recipe, UsageError
from voxelbeam.errors import FaultyCases
from voxelbeam.pipelines.preparation import prepare


def listed(*sources, **options):
    return prepare(sources, "out", Recipe(**options))


def causes(source, out, **options):
    with pytest.raises(FaultyCases) as raised:
        built(source, out, **options)
    return {fault.case_id: fault.cause for fault in raised.value.faults}


def test_knees_come_back_voxel_for_voxel_from_each_form(tmp_path):
    forms = {
        "train/000-of-001": lambda *knee: older.knee_slices(*knee, np.int16),
        "train/001-of-001": lambda *knee: older.knee_slices(*knee, np.int8),
        "valid_3d/000-of-001": lambda *knee: [older.knee_volume(*knee, np.int16)],
        "test/000-of-001": lambda *knee: [older.knee_volume(*knee, np.int8)],
    }
    knees = {name: older.knee(seed) for seed, name in enumerate(forms)}
    for name, form in forms.items():
        write_records(tmp_path / f"in/{name}.tfrecords", *form(*knees[name]))

    manifest = built(tmp_path / "in", tmp_path / "out")

    assert manifest.recipe.resolved["layout"] == "tfrecord"
    assert [row["split"] for row in rows_of(tmp_path / "out").values()] == [
        "train",
        "train",
        "validation",
        "test",
    ]
    assert (len(manifest.labels), manifest.labels[1].name) == (7, "femoral cartilage")
    volumes = volumes_of(tmp_path / "out")
    for name, (image, label) in knees.items():
        np.testing.assert_array_equal(volumes[name]["image"][..., 0], image)
        np.testing.assert_array_equal(volumes[name]["label"], label)

    (path,) = voxelbeam.restore(tmp_path / "out", {"test/000-of-001": label}, to=tmp_path / "restored")
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["data"], np.eye(7)[label][..., 1:].transpose(1, 2, 0, 3))


def test_a_knee_is_cropped_normalised_and_sliced_when_asked(tmp_path):
    image, label = older.knee(0)
    write_records(tmp_path / "in/000-of-000.tfrecords", older.knee_volume(image, label))

    built(tmp_path / "in", tmp_path / "out", records="slices", crop="global", normalize="global")

    slices = np.concatenate([record["image"][..., 0] for record in records_of(tmp_path / "out")])
    np.testing.assert_allclose(slices, (image[1:] - image[1:].mean()) / image[1:].std(), atol=1e-5)


def test_the_lowest_of_overlapping_masks_is_kept(tmp_path):
    image, label = older.knee(0)
    one_hot = np.eye(7)[label]
    one_hot[label == 2, 5] = 1
    write_records(tmp_path / "in/000-of-000.tfrecords", *older.knee_slices(image, one_hot))

    manifest = built(tmp_path / "in", tmp_path / "out")

    np.testing.assert_array_equal(volumes_of(tmp_path / "out")["000-of-000"]["label"], label)
    assert f"overlap in {(label == 2).sum()} voxels" in str(manifest.warnings[0])


def test_every_faulty_knee_is_listed_with_its_cause(tmp_path):
    image, label = older.knee(0)
    sound, one_hot = older.knee_volume(image, label), np.eye(7)[label]
    unlabelled = {name: value for name, value in sound.items() if name != "label_raw"}
    records = {
        "not 4×6×6 float32": [sound | {"depth": 6}],
        "not 1e+12×6×5 float32": [sound | {"height": 10**12}],
        "no feature width that is one positive integer": [sound | {"width": -6}],
        "not 4×6×5×7 int16 or int8": [older.knee_volume(image, label, np.int32)],
        "first channel is not the background": [older.knee_volume(image, one_hot[..., 1:])],
        "hold 2, beside 0 and 1": [older.knee_volume(image, one_hot * [1, 1, 2, 1, 1, 1, 1])],
        "no feature label_raw": [unlabelled],
        "more than one volume": [sound, sound],
        "differ in shape": [older.knee_volume(image[1], label[1]), older.knee_volume(image[1].T, label[1].T)],
        "num_channels is 8": [older.knee_volume(image[1], np.eye(count)[label[1]]) for count in (7, 8)],
        "NaN": [older.knee_volume(image * np.nan, label)],
        "It has x, y": [older.brain(0)],
        "is not a file of tf.train.Examples": [b"\xff\xff"],
    }
    whole = write_records(tmp_path / "sound", sound).read_bytes()
    contents = {
        "ends in the middle": whole[:-9],
        "fails its checksum": whole[:99] + b"?" + whole[100:],
        "is empty": b"",
        "gzip": gzip.compress(whole),
        "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    }
    expected = {f"{number:03}": cause for number, cause in enumerate([*records, *contents])}
    for name, cause in expected.items():
        path = write_records(tmp_path / f"in/{name}.tfrecords", *records.get(cause, []))
        if cause in contents:
            path.write_bytes(contents[cause])

    found = causes(tmp_path / "in", tmp_path / "out")

    assert {name: cause for name, cause in expected.items() if cause in found.get(name, "")} == expected


def test_labels_are_not_looked_at_under_truth_none(tmp_path):
    write_records(tmp_path / "in/0.tfrecords", older.knee_volume(*older.knee(0)) | {"label_raw": b""})
    assert built(tmp_path / "in", tmp_path / "out", truth="none").labels == ()


def test_brains_keep_their_voxels_and_know_their_background(tmp_path):
    cases = older.write_brains(tmp_path / "in")

    manifest = built([tmp_path / "in/train", tmp_path / "in/val"], tmp_path / "out", modalities="t1ce,flair")

    assert [channel.name for channel in manifest.channels] == ["t1ce", "flair"]
    splits = {name: row["split"] for name, row in rows_of(tmp_path / "out").items()}
    assert splits == {"train/1": "train", "train/2": "train", "val/1": "validation"}
    for name, record in volumes_of(tmp_path / "out").items():
        np.testing.assert_array_equal(record["image"], cases[name]["x"].transpose(2, 1, 0, 3))
        np.testing.assert_array_equal(record["label"], cases[name]["y"][..., 0].T)
        assert record["background"] == list(cases[name]["x"][0, 0, 0]) == [-2.5, -2.5]


def test_every_faulty_brain_is_listed_with_its_cause(tmp_path):
    sound = older.write_brains(tmp_path / "in", ["train/1"])["train/1"]
    write_records(tmp_path / "in/train/2.tfrecord", sound | {"x": sound["x"][1:]})
    write_records(tmp_path / "in/train/3.tfrecord", sound | {"y": sound["y"] / 2})
    write_records(tmp_path / "in/train/4.tfrecord", sound, sound)
    write_records(tmp_path / "in/far/away/5.tfrecord", sound)

    found = causes(tmp_path / "in", tmp_path / "out")

    assert found.pop("train/2") == "Its x has 96 values, and prepro.npy says 5×4×3×2."
    assert "not whole numbers" in found.pop("train/3")
    assert "more than one record" in found.pop("train/4")
    assert "no prepro.npy" in found.pop("5")
    assert not found


def test_brains_need_one_prepro_and_as_many_names_as_channels(tmp_path):
    older.write_brains(tmp_path / "a", ["1"])
    older.write_brains(tmp_path / "b", ["2"])
    assert len(listed(tmp_path).cases) == 2
    with pytest.raises(UsageError, match="have 2 channels"):
        listed(tmp_path, modalities="t1")

    np.save(tmp_path / "b/prepro.npy", older.prepro(mean=(1.0, 2.0)))
    with pytest.raises(DataError, match="statistics differ"):
        listed(tmp_path)

    (tmp_path / "b/prepro.npy").unlink()
    with pytest.raises(DataError, match=r"no prepro\.npy"):
        listed(tmp_path / "b")


def test_pictures_keep_their_names_bytes_and_duplicates(tmp_path):
    pictures = [older.picture(f"wall/é {n}.jpg", n, duplicates=n + 1) for n in range(4)]
    bitmap = older.picture("z.bmp", 9, form="BMP")
    write_records(tmp_path / "in/data-0.tfrecords", *pictures[:3])
    write_records(tmp_path / "in/data-1.tfrecords", pictures[3], bitmap | {"y": 24, "x": 20})

    built(tmp_path / "in", tmp_path / "out", image_crop=16)

    records = [
        {name: values[0] for name, values in record.items()} for record in examples_of(tmp_path / "out")
    ]
    *jpegs, png = sorted(records, key=lambda record: record["filename"])
    assert jpegs == pictures
    assert (png["y"], png["x"]) == (20, 24)
    np.testing.assert_array_equal(*(Image.open(io.BytesIO(record["bytes"])) for record in (png, bitmap)))
    assert sum(case.size for case in listed(tmp_path / "in").cases) == sum(
        path.stat().st_size for path in (tmp_path / "in").iterdir()
    )


def test_a_faulty_picture_costs_one_case_and_a_cut_file_its_tail(tmp_path):
    write_records(
        tmp_path / "in/data-0.tfrecords",
        older.picture("text", 0) | {"bytes": b"no picture"},
        older.picture("never", 1, duplicates=0),
        older.picture("often", 2, duplicates=10**9),
        older.picture("sound", 3),
    )
    cut = write_records(tmp_path / "in/data-1.tfrecords", older.picture("first", 4), older.picture("lost", 5))
    cut.write_bytes(cut.read_bytes()[:-50])

    manifest = built(tmp_path / "in", tmp_path / "out", image_crop=16, skip_bad=True)

    found = {fault.case_id: fault.cause for fault in manifest.skipped}
    assert sorted(rows_of(tmp_path / "out")) == ["first", "sound"]
    assert sorted(found) == ["data-1.tfrecords", "never", "often", "text"]
    assert "Only its first 1 picture can be read" in found["data-1.tfrecords"]


def test_auto_tells_older_records_from_others(tmp_path):
    write_records(tmp_path / "other.tfrecord", {"text": b"words"})
    with pytest.raises(DataError, match="its features are text"):
        listed(tmp_path)

    write_case(tmp_path, "case0", brain(0))
    assert listed(tmp_path).job.recipe.layout == "brats"

    older.write_brains(tmp_path / "prepared")
    with pytest.raises(UsageError, match="more than one layout"):
        listed(tmp_path)
