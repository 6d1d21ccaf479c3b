"""Real scans give the shards of a local build, from a shared folder and from a bucket."""

import functools

import pytest

from tests.cloud.builds import Disk, dataset, shards
from tests.cluster.engines import Flink
from tests.cluster.network import NODES
from voxelbeam.cli import main

DICOM = (
    "ct_jpeg2000_totalseg/example_ct_dicom",
    "ct_philips_tilt_localiser",
    "rtstruct_ibsi_sts002/dicom",
    "seg_dcmqi/ct-3slice",
    "seg_dcmqi/24x38x3",
)
# By name: the folders below the real scans, and the recipe.
REAL = {
    "hippocampus": (["Task04_Hippocampus"], ["--shards=8", "--spacing=median"]),
    "brats": (["brats2018"], ["--shards=5", "--dtype=bfloat16"]),
    "tiles": (["Task04_Hippocampus"], ["--shards=8", "--records=tiles"]),
    "dicom": (
        [f"clinical/{folder}" for folder in DICOM],
        ["--modalities=CT", "--classes=tumour=GTV*", "--unlabelled=test", "--validation=0"],
    ),
}


@pytest.fixture(scope="session")
def local_shards(real_data, tmp_path_factory):
    @functools.cache
    def built(name):
        folders, recipe = REAL[name]
        out = tmp_path_factory.mktemp(name)
        assert (
            main(["build", *(str(real_data / folder) for folder in folders), "--out", str(out), *recipe]) == 0
        )
        return shards(dataset(Disk(), out))

    return built


@pytest.mark.parametrize("place", ["folder", "bucket"])
@pytest.mark.parametrize("name", REAL)
def test_real_scans(cluster, command, gcs, real_data, local_shards, out, name, place):
    folders, recipe = REAL[name]
    root, store = real_data, Disk()
    if place == "bucket":
        root, out, store = "gs://bucket/raw", "gs://bucket/out", gcs
        for folder in folders:
            gcs.put_folder(real_data / folder, f"{root}/{folder}")
    done = command(
        "build", *(f"{root}/{folder}" for folder in folders), "--out", out, *recipe, *cluster.flags
    )
    assert done.returncode == 0
    built = dataset(store, out)
    assert shards(built) == local_shards(name)
    assert {file for file in store.names(str(out)) if not file.startswith(".index/")} == set(built)
    assert all(bar in done.stderr for bar in ("Surveying", "Writing"))
    if isinstance(cluster, Flink):
        assert cluster.hosts_of("Survey") == cluster.hosts_of("WriteShards") == set(NODES)
