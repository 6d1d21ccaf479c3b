"""The BraTS guide, with its scans and its dataset in a bucket."""

import nibabel
import numpy as np
import pytest

from examples.score import dice_by_class
from tests.cloud.tls import serve_tensorflow
from tests.test_docs import BRATS, follow, snippets
from voxelbeam.cli.phantoms import write_phantoms


@pytest.mark.slow
def test_the_brats_guide_trains_from_a_bucket_by_tiles(gcs, tmp_path, monkeypatch):
    write_phantoms(scans := tmp_path / "scans")
    gcs.put_folder(scans, "gs://bucket/raw")
    for name, value in serve_tensorflow(gcs, tmp_path).items():
        monkeypatch.setenv(name, value)
    for name in ("GCS_READ_CACHE_BLOCK_SIZE_MB", "GCS_READ_CACHE_MAX_SIZE_MB"):
        monkeypatch.delenv(name, raising=False)

    (_, places), *job = snippets(BRATS)
    assert "export SCANS=" in places
    places = "export SCANS=gs://bucket/raw NEW=gs://bucket/raw CASE=gs://bucket/raw/phantom_000\n"
    done = follow([("sh", places + "export OUT=gs://bucket/brats RESULTS=.\n"), *job], tmp_path)
    assert "GCS_READ_CACHE_BLOCK_SIZE_MB" not in done.stderr, "a program imports TensorFlow too early"

    (tmp_path / "labels").mkdir()
    for case in scans.iterdir():
        (tmp_path / f"labels/{case.name}.nii.gz").symlink_to(case / f"{case.name}_seg.nii.gz")
        submitted = nibabel.load(tmp_path / f"submission/{case.name}.nii.gz")
        assert submitted.shape == (64, 64, 56) and set(np.unique(submitted.dataobj)) <= {0, 1, 2, 4}
    for folder in ("held-out", "one"):
        assert min(dice_by_class(tmp_path / folder, tmp_path / "labels")[2]) > 0.6
