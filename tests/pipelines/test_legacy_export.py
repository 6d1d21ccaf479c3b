"""`voxelbeam preprocess`, read as a training script for the older records reads it."""

import shutil

import nibabel
import numpy as np
import pytest
import tensorflow as tf

from tests.cloud.fixtures import gcs, gcs_server
from tests.scans import brain, built, rows_of, volumes_of, write_brains, write_case
from tests.transforms.formats.legacy import older_records as older
from voxelbeam import storage
from voxelbeam.cli import main
from voxelbeam.errors import StorageError

pytestmark = pytest.mark.usefixtures("without_beam")

__all__ = ["gcs", "gcs_server"]


def preprocess(source, out, *flags, modalities="t1ce,flair"):
    words = [
        "--in_locs",
        source,
        "--modalities",
        modalities,
        "--truth",
        "seg",
        "--out_loc",
        out,
        "--workers",
        1,
    ]
    return main(["preprocess", *map(str, [*words, *flags])])


def exported(out):
    """Each case's x and y, by its name, and the prepro dict."""
    prepro = np.load(out / "prepro.npy", allow_pickle=True).item()
    h, w, d, c = (prepro["size"][side] for side in "hwdc")
    features = {
        "x": tf.io.FixedLenFeature([h * w * d * c], tf.float32),
        "y": tf.io.FixedLenFeature([h * w * d], tf.float32),
    }
    cases = {}
    for split, folder in (("train", "train"), ("validation", "val")):
        names = [name for name, row in rows_of(out).items() if row["split"] == split]
        assert len(list(out.glob(f"{folder}/*.tfrecord"))) == len(names)
        for number, name in enumerate(names, start=1):
            (record,) = tf.data.TFRecordDataset(str(out / folder / f"{number}.tfrecord"))
            parsed = tf.io.parse_single_example(record, features)
            cases[name] = parsed["x"].numpy().reshape(h, w, d, c), parsed["y"].numpy().reshape(h, w, d)
    return cases, prepro


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_export_is_the_sources_own_axes_cropped_and_normalised(tmp_path, capsys):
    scans = {f"case{number}": brain(number) for number in range(4)}
    scans["case0"]["seg"][5, 5, 4] = 7
    for number, (name, volumes) in enumerate(scans.items()):
        write_case(tmp_path / ("HGG", "LGG")[number % 2], name, volumes, np.eye(4)[[1, 2, 0, 3]])
    out = tmp_path / "out"

    assert preprocess(f"{tmp_path}/HGG,{tmp_path}/LGG", out, "--create_val") == 0

    assert "need retraining" in capsys.readouterr().err
    cases, prepro = exported(out)
    images = {name: np.stack([scan["t1ce"], scan["flair"]], axis=-1) for name, scan in scans.items()}
    occupied = np.any([images[name].any(axis=-1) | (scan["seg"] > 0) for name, scan in scans.items()], axis=0)
    box = tuple(slice(indices.min(), indices.max() + 1) for indices in occupied.nonzero())
    train = [images[name] for name, row in rows_of(out).items() if row["split"] == "train"]
    voxels = np.ma.masked_equal(train, 0).reshape(-1, 2)
    mean, std = voxels.mean(axis=0).data, voxels.std(axis=0).data
    assert len(train) == 3
    np.testing.assert_allclose(prepro["norm"]["mean"], mean.reshape(1, 1, 1, 2), strict=True)
    np.testing.assert_allclose(prepro["norm"]["std"], std.reshape(1, 1, 1, 2), strict=True)
    for name, scan in scans.items():
        np.testing.assert_allclose(cases[name][0], (images[name][box] - mean) / std, atol=1e-6)
        np.testing.assert_array_equal(cases[name][1], np.minimum(scan["seg"][box], 3))


def test_the_export_converts_back_to_the_same_voxels_through_a_bucket(tmp_path, gcs):
    write_brains(tmp_path / "in")
    for out in (tmp_path / "out", "gs://bucket", "gs://bucket"):
        assert preprocess(tmp_path / "in", out, "--create_val") == 0

    built("gs://bucket", tmp_path / "back")

    first, back = volumes_of(tmp_path / "out"), volumes_of(tmp_path / "back")
    assert list(back) == ["train/1", "train/2", "val/1"]
    for before, after in zip(first.values(), back.values(), strict=True):
        for feature in ("image", "label", "background"):
            np.testing.assert_array_equal(before[feature], after[feature])


def test_a_real_case_keeps_its_voxels(tmp_path, real_data):
    case = min((real_data / "brats2018/LGG").iterdir())

    assert preprocess(case, tmp_path, modalities="t2") == 0

    cases, prepro = exported(tmp_path)
    scan, label = (nibabel.load(case / f"{case.name}_{role}.nii.gz").get_fdata() for role in ("t2", "seg"))
    box = tuple(slice(indices.min(), indices.max() + 1) for indices in (scan + label).nonzero())
    x, y = cases[case.name]
    np.testing.assert_array_equal(
        np.rint(x * prepro["norm"]["std"] + prepro["norm"]["mean"])[..., 0], scan[box]
    )
    np.testing.assert_array_equal(y, np.minimum(label[box], 3))


def test_a_rerun_writes_only_what_is_missing(tmp_path):
    write_brains(tmp_path / "in")
    out = tmp_path / "out"
    preprocess(tmp_path / "in", out)
    before, stamp = files(out), (out / "train/1.tfrecord").stat().st_mtime_ns
    (out / "train/2.tfrecord").rename(out / "train/.2.tfrecord.0a1b2c.partial")  # As a kill leaves it.

    assert preprocess(tmp_path / "in", out) == 0

    assert files(out) == before
    assert (out / "train/1.tfrecord").stat().st_mtime_ns == stamp


def test_other_options_replace_our_files_alone_even_after_a_failure(tmp_path, capsys, monkeypatch):
    write_brains(tmp_path / "in")
    out = tmp_path / "out"
    preprocess(tmp_path / "in", out, "--create_val")
    (out / "val/notes.txt").write_text("mine")
    before = files(out)

    assert preprocess(tmp_path / "in", out, modalities="t1") == 1
    assert "--overwrite, or choose another --out_loc" in capsys.readouterr().err
    assert files(out) == before

    def create(path, chunks, create=storage.create):
        if path.endswith("train/2.tfrecord"):
            raise StorageError("The disk is full.")
        return create(path, chunks)

    with monkeypatch.context() as patch:
        patch.setattr(storage, "create", create)
        assert preprocess(tmp_path / "in", out, "--overwrite", modalities="t1") == 1
    assert not (out / "prepro.npy").exists()

    assert preprocess(tmp_path / "in", out, "--overwrite", modalities="t2") == 0
    preprocess(tmp_path / "in", tmp_path / "fresh", modalities="t2")
    assert files(out) == files(tmp_path / "fresh") | {"val/notes.txt": b"mine"}


def test_an_older_scripts_files_are_never_replaced(tmp_path, capsys):
    write_brains(tmp_path / "in")
    older.write_brains(tmp_path / "theirs")
    out = tmp_path / "ours"
    preprocess(tmp_path / "in", out)
    shutil.copy(tmp_path / "theirs/train/1.tfrecord", out / "train/1.tfrecord")
    shutil.copy(out / "train/2.tfrecord", out / "train/copy.tfrecord")

    for folder, named in ((tmp_path / "theirs", "4 files"), (out, "train/1.tfrecord, train/copy.tfrecord")):
        before = files(folder)
        assert preprocess(tmp_path / "in", folder, "--overwrite") == 1
        assert named in capsys.readouterr().err
        assert files(folder) == before


@pytest.mark.parametrize("flags", [("--truth", "none"), ("--in_locs", " , "), ("--modalities", "t1,t1")])
def test_a_wrong_call_names_its_flag(tmp_path, capsys, flags):
    assert preprocess(tmp_path, tmp_path / "out", *flags) == 2
    assert flags[0] in capsys.readouterr().err
