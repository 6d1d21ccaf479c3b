"""The releases' datasets in `open`, `info`, `verify`, `report` and `restore`. None of this needs TensorFlow."""

from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import Image

import voxelbeam
from tests.released.catalogue import DICOM, HERE, LABELLED, PICTURES, RELEASED, move_paths
from tests.released.oracle import assert_is_source_label, source_file, stored_case, weighed
from tests.scans import manifest_of, rows_of
from voxelbeam import Manifest


def assert_holds(value, stored):
    """Each key of the JSON is an attribute or an item, of the same value."""
    if isinstance(stored, dict):
        for key, part in stored.items():
            assert_holds(value[key] if isinstance(value, dict) else getattr(value, key), part)
    elif isinstance(stored, list):
        for ours, part in zip(value, stored, strict=True):
            assert_holds(ours, part)
    else:
        assert value == stored


@pytest.mark.parametrize("name", RELEASED)
def test_the_manifest_is_read_whole(name, stored, cli):
    out = stored(name)
    assert_holds(Manifest.load(out), manifest_of(out))
    status, printed, _ = cli("info", out)
    assert status == 0
    assert all(split in printed for split in manifest_of(out)["splits"])


@pytest.mark.parametrize("name", LABELLED)
def test_open_gives_every_case(name):
    out, released = HERE / "datasets" / name, RELEASED[name]
    dataset = voxelbeam.open(out)
    assert dataset.cases() == list(rows_of(out))
    tolerance = {"float32": 1e-6, "float16": 1e-3, "bfloat16": 1e-2}[manifest_of(out)["dtype"]]
    for case_id, row in rows_of(out).items():
        case, (image, label) = dataset[case_id], stored_case(name, out, row)
        label, weight = (None, None) if label is None else weighed(label)
        np.testing.assert_allclose(case.image, image, rtol=tolerance, atol=tolerance)
        np.testing.assert_array_equal(case.label, label)
        np.testing.assert_array_equal(case.weight, weight if released.ignores else None)
        np.testing.assert_equal(dict(case.targets), released.targets.get(case_id, {}))


@pytest.mark.parametrize("name", PICTURES)
def test_open_gives_every_picture(name):
    out = HERE / "datasets" / name
    dataset = voxelbeam.open(out)
    assert dataset.cases() == list(rows_of(out))
    for case_id in dataset:
        with Image.open(source_file("pictures/{0}", case_id)) as picture:
            np.testing.assert_array_equal(dataset[case_id].image[0], picture.convert("RGB"))


@pytest.mark.parametrize("name", RELEASED)
def test_verify_reads_every_shard(name, stored, cli):
    out = stored(name)
    assert cli("verify", out)[0] == 0
    shards = list(out.glob("data-*/*.tfrecord*"))
    for shard in shards:
        shard.write_bytes(shard.read_bytes()[::-1])
    status, printed, errors = cli("verify", out)
    assert status == 1
    assert all(f"{shard.parent.name}/{shard.name}" in printed + errors for shard in shards)


@pytest.mark.parametrize("name", RELEASED)
@pytest.mark.slow
def test_the_report_shows_every_case(name, stored, cli):
    out = stored(name)
    assert cli("report", out, "--to", "report.html")[0] == 0
    page = Path("report.html").read_text(encoding="utf-8")
    assert [case_id for case_id in rows_of(out) if case_id not in page] == []
    assert "data:image/" in page


def restored(name, out, cli, *flags):
    """The file that `restore` makes of each case's own classes, by case."""
    labelled = {case_id: row for case_id, row in rows_of(out).items() if row["label_voxels"]}
    assert len(labelled) >= 2
    for case_id, row in labelled.items():
        np.save(f"{case_id}.npy", stored_case(name, out, row)[1])
    status, _, errors = cli("restore", out, *Path().glob("*.npy"), "--to", "restored", *flags)
    assert status == 0, errors
    for case_id in labelled:
        (file,) = Path("restored").glob(f"{case_id}.*")
        yield case_id, file


@pytest.mark.parametrize("name", LABELLED)
def test_restore_gives_the_source_labels_back(name, stored, cli):
    for case_id, file in restored(name, stored(name), cli):
        assert_is_source_label(name, case_id, file)


@pytest.mark.parametrize("name", DICOM)
def test_restore_writes_a_seg_on_the_source_series(name, stored, cli):
    out = stored(name)
    move_paths(out, Path.cwd())
    for case_id, file in restored(name, out, cli, "--format", "dicom-seg"):
        assert_is_source_label(name, case_id, file)
        image = pydicom.dcmread(next(source_file(RELEASED[name].images[0], case_id).iterdir()))
        assert pydicom.dcmread(file).ReferencedSeriesSequence[0].SeriesInstanceUID == image.SeriesInstanceUID
