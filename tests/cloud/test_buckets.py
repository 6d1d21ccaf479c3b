"""Builds, commands and loaders on `gs://`."""

import gzip
import io
import json
import os
import subprocess
import sys

import nibabel
import numpy as np
import pytest

import voxelbeam
from tests.cloud.builds import Disk, dataset, files, put_all, shards
from tests.cloud.fake_gcs import Storm, refusal
from tests.cloud.tls import serve_tensorflow
from voxelbeam import DataError, Recipe
from voxelbeam.cli import main
from voxelbeam.pipelines import build
from voxelbeam.storage import gcs as backend
from voxelbeam.transforms.export.exporter import export

RAW, OUT = "gs://bucket/raw", "gs://bucket/out"
COMPARE_BATCHES = """
import sys
import numpy as np
from voxelbeam import loaders

def batches(path):
    train = loaders.train_input(path, batch_size=2, patch=(32, 32, 32), dtype="float32", seed=1, shuffle_bytes=1 << 20)
    return list(train().take(2).as_numpy_iterator())

local, remote = map(batches, sys.argv[1:])
np.testing.assert_equal(remote, local)
assert remote[0][0].shape == (2, 32, 32, 32, 4) and np.std([image for image, _ in remote]) > 0
"""


@pytest.mark.slow
def test_real_brains_from_bucket_to_bucket_and_into_tensorflow(gcs, real_data, tmp_path):
    recipe, local, out = Recipe(dtype="bfloat16"), tmp_path / "local", "gs://other/real brains"
    gcs.put_folder(real_data / "brats2018", RAW)
    gcs.make_bucket("other")
    build(real_data / "brats2018", local, recipe)
    build(RAW, out, recipe)
    remote = dataset(gcs, out)
    assert len(shards(remote)) == 6
    assert bool(shards(remote) == shards(dataset(Disk(), local)))  # Too large for pytest to show.
    assert gcs.names(out) == sorted(remote)
    assert not gcs.requests("describe", name="raw/")
    assert len(gcs.requests("part")) == 12

    environment = os.environ | serve_tensorflow(gcs, tmp_path)
    command = [sys.executable, "-c", COMPARE_BATCHES, str(local), out]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "storage.googleapis.com:443" in gcs.tunnels
    assert not gcs.requests("download", name=".tfrecord")  # As voxelbeam's own client would ask for them.


def test_a_build_through_a_storm(gcs, source, unbroken, monkeypatch):
    for name in ("_RETRY", "_FIRST_RETRY"):
        monkeypatch.setattr(backend, name, getattr(backend, name).with_delay(initial=0.001, maximum=0.01))
    gcs.put_folder(source, RAW)
    put_all(gcs, OUT, unbroken("float16"))
    gcs.rule, gcs.page_size = Storm(0.3), 3
    build(RAW, OUT, overwrite=True)
    assert gcs.rule.count > 5 * len(Storm.FAULTS)
    assert files(gcs, OUT) == dataset(gcs, OUT)
    assert shards(dataset(gcs, OUT)) == shards(unbroken("float32"))


def test_a_storage_fault_is_no_faulty_case(gcs, source, capsys):
    gcs.put_folder(source, RAW)
    gcs.rule = lambda request: refusal(403, "No") if "case01_t2" in request.name else None
    assert main(["build", RAW, "--out", OUT, "--skip-bad"]) == 1
    assert "case01_t2.nii.gz: Permission denied" in capsys.readouterr().err
    assert dataset(gcs, OUT) is None


@pytest.mark.parametrize(
    ("raw", "out", "cause"),
    [
        ("gs://absent/raw", OUT, "There is no bucket gs://absent"),
        (RAW, "gs://absent/out", "There is no bucket gs://absent"),
        (RAW, "gs://bucket/read-only", "roles/storage.objectUser"),
    ],
)
def test_one_line_before_any_scan_is_read(gcs, source, capsys, raw, out, cause):
    gcs.put_folder(source, RAW)
    gcs.rule = lambda request: refusal(403, "No") if request.kind == "upload" else None
    assert main(["build", raw, "--out", out]) == 1
    assert cause in capsys.readouterr().err.splitlines()[-1]
    assert not gcs.requests("download")


def test_check_writes_nothing(gcs, source, capsys):
    gcs.put_folder(source, RAW)
    gcs.put(f"{RAW}/case01/case01_t2.nii.gz", b"")
    gcs.put("gs://bucket/recipe.toml", b'modalities = ["t2"]')
    assert main(["check", RAW, "--recipe", "gs://bucket/recipe.toml"]) == 1
    assert f"{RAW}/case01/case01_t2.nii.gz" in "".join(capsys.readouterr())
    assert not gcs.requests("upload", "start", "delete")


def test_info_and_verify(store, out, unbroken, capsys):
    whole = unbroken("float32")
    put_all(store, out, whole)
    assert main(["info", out, "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == json.loads(whole["manifest.json"])
    assert main(["verify", out]) == 0
    capsys.readouterr()

    flipped, short, missing, sound = (name for name in whole if name.endswith(".tfrecord"))
    data = bytearray(whole[flipped])
    data[len(data) // 2] ^= 1
    put_all(store, out, {flipped: bytes(data), short: whole[short][:-1]})
    store.remove(f"{out}/{missing}")
    assert main(["verify", out]) == 1
    said = capsys.readouterr().out
    for finding in (f"{flipped} is damaged", f"{short} is truncated", f"{missing} is missing"):
        assert finding in said
    assert sound not in said


def test_report_and_restore(gcs, source, tmp_path):
    gcs.put_folder(source, RAW)
    build(RAW, OUT)
    assert main(["report", OUT]) == 0
    page = gcs.get(f"{OUT}/report.html").decode()
    assert "case03" in page and "data:image/" in page

    label = np.asarray(nibabel.load(source / "case01/case01_seg.nii.gz").dataobj)
    prediction = io.BytesIO()
    np.save(prediction, label[::-1, ::-1].T)  # From RAS to LPS, as D, H, W.
    gcs.put("gs://bucket/predicted/case01.npy", prediction.getvalue())
    assert main(["restore", OUT, "gs://bucket/predicted", "--to", "gs://bucket/restored"]) == 0
    restored = nibabel.Nifti1Image.from_bytes(gzip.decompress(gcs.get("gs://bucket/restored/case01.nii.gz")))
    np.testing.assert_array_equal(restored.dataobj, label)


def test_export_and_a_preprocessor(gcs, source, tmp_path, without_beam):
    gcs.put_folder(source, RAW)
    build(RAW, OUT, Recipe(records="tiles", modalities="t1"))
    for to in ("gs://bucket/nnunet", tmp_path / "nnunet"):
        assert [export(OUT, to).written for _ in range(2)] == [4, 0]
    assert files(gcs, "gs://bucket/nnunet") == files(Disk(), tmp_path / "nnunet")
    assert main(["restore", OUT, "gs://bucket/nnunet/labelsTr", "--to", "gs://bucket/restored"]) == 0
    gcs.put("gs://bucket/nnunet/dataset.json", b"{}")
    with pytest.raises(DataError, match="changed since: dataset"):
        export(OUT, "gs://bucket/nnunet")

    preprocessor, stored = voxelbeam.Preprocessor(f"{OUT}/manifest.json"), voxelbeam.open(OUT)["case01"]
    for given in (f"{RAW}/case01", {"t1": f"{RAW}/case01/case01_t1.nii.gz"}):
        np.testing.assert_array_equal((scan := preprocessor(given)).image, stored.image)
    assert gcs.get(scan.save(stored.label, to="gs://bucket/outgoing"))


def test_preprocess(gcs, source, tmp_path):
    gcs.put_folder(source, RAW)
    for raw, out in ((RAW, OUT), (str(source), str(tmp_path / "out"))):
        assert main(["preprocess", "--in_locs", raw, "--modalities", "t1ce,flair", "--out_loc", out]) == 0
    remote, local = files(gcs, OUT), files(Disk(), tmp_path / "out")
    assert all(remote[name] == local[name] for name in ("train/1.tfrecord", "prepro.npy"))


@pytest.mark.slow
def test_demo(gcs, tmp_path):
    environment = os.environ | serve_tensorflow(gcs, tmp_path)
    command = [sys.executable, "-m", "voxelbeam", "demo", "gs://bucket/demo"]
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "bfloat16" in done.stdout
    assert len(shards(dataset(gcs, "gs://bucket/demo/dataset"))) == 8
