"""The real scans, against their published figures and plain nibabel and NumPy."""

import json

import nibabel
import numpy as np
import pytest

from tests.released.catalogue import one_hash
from tests.scans import MODALITIES, built, records_of, shard_bytes, volumes_of
from voxelbeam import DataError, loaders
from voxelbeam.geometry import Box

BRATS = {
    "flair": (8285591, 1916.879420912763, 3920.509568261014),
    "t1": (8285614, 1843.5540833787334, 2980.6700447456287),
    "t1ce": (8285609, 1722.9692628508055, 2746.529875571478),
    "t2": (8285613, 2484.6066803989033, 4300.616539055535),
}
# Of the shards that release 0.1.0 wrote.
BRATS_HASH = "639001416f330613a56493deeeeb8fc3a9d1230fb2c8cb843c5a510e92f24944"
HIPPOCAMPUS_HASH = "36e9e8cb436377dfb30569f917e53a206ba15eb15bb41fb815623282289cc1d8"


def as_lps(path):
    """[D, H, W] float64."""
    return nibabel.as_closest_canonical(nibabel.squeeze_image(nibabel.load(path))).get_fdata()[::-1, ::-1].T


@pytest.mark.slow
def test_brats_from_download_to_batches(real_data, out):
    manifest = built(real_data / "brats2018", out, workers=2)
    assert one_hash(out) == BRATS_HASH
    assert manifest.box == Box((0, 43, 46), (143, 217, 191))
    assert [label.voxels for label in manifest.labels] == [20820152, 342308, 427505, 57375]
    for channel in manifest.channels:
        assert (channel.count, channel.mean, channel.std) == pytest.approx(BRATS[channel.name], rel=1e-9)
    (warning,) = manifest.warnings
    assert "--normalize case" in warning.message

    box, seen = np.s_[0:143, 43:217, 46:191], 0
    for record in records_of(out):
        (folder,) = real_data.glob(f"brats2018/*/{record['case_id']}")
        read = {role: as_lps(folder / f"{folder.name}_{role}.nii.gz")[box] for role in (*MODALITIES, "seg")}
        for index, (name, (_, mean, std)) in enumerate(BRATS.items()):
            assert np.abs(record["image"][..., index] - (read[name] - mean) / std).max() < 1e-6
        assert np.array_equal(record["label"], np.minimum(read["seg"], 3))
        seen += 1
    assert seen == 6

    image, label = next(iter(loaders.train_input(out, batch_size=2, patch=(128, 128, 128))()))
    assert (image.shape, image.dtype.name, label.shape) == (
        (2, 128, 128, 128, 4),
        "bfloat16",
        (2, 128, 128, 128),
    )


@pytest.mark.parametrize("left_out", range(6))
@pytest.mark.slow
def test_fit_from_never_cuts_tissue(real_data, tmp_path, left_out):
    cases = sorted(real_data.glob("brats2018/*/*"))
    new = cases.pop(left_out)
    options = {"modalities": "flair", "normalize": "none", "workers": 2}
    parent = built(cases, tmp_path / "parent", **options)
    fitted = built(new, tmp_path / "new", fit_from=tmp_path / "parent")
    (record,) = records_of(tmp_path / "new")
    flair = as_lps(new / f"{new.name}_flair.nii.gz")
    assert np.count_nonzero(record["image"]) == np.count_nonzero(flair)
    assert np.count_nonzero(record["label"]) == np.count_nonzero(as_lps(new / f"{new.name}_seg.nii.gz"))
    fits = np.count_nonzero(flair[parent.box.slices()]) == np.count_nonzero(flair)
    assert [warning.kind for warning in fitted.warnings] == ([] if fits else ["own_box"])


@pytest.mark.slow
def test_hippocampus_in_three_forms(real_data, tmp_path):
    task = real_data / "Task04_Hippocampus"
    manifest = built(task, tmp_path / "decathlon")
    assert one_hash(tmp_path / "decathlon") == HIPPOCAMPUS_HASH
    assert {name: split.cases for name, split in manifest.splits.items()} == {"train": 260, "test": 130}
    (channel,) = manifest.channels
    expected = (16322713, 27825.369673342808, 83216.67505445764)
    assert (channel.count, channel.mean, channel.std) == pytest.approx(expected, rel=1e-9)
    assert [(label.name, label.voxels) for label in manifest.labels[1:]] == [
        ("Anterior", 445938),
        ("Posterior", 410816),
    ]
    image, _ = next(iter(loaders.train_input(tmp_path / "decathlon", batch_size=2, patch=(32, 32, 32))()))
    assert image.shape == (2, 32, 32, 32, 1)
    for name, record in list(volumes_of(tmp_path / "decathlon").items())[::20]:
        voxels = as_lps(next(task.glob(f"images*/{name}.nii.gz")))
        expected = (voxels - voxels[voxels != 0].mean()) / voxels[voxels != 0].std()
        assert np.abs(record["image"][..., 0] - expected).max() < 1e-5

    nnunet, lines = tmp_path / "Dataset004", ["case,mri,label,split"]
    for file in task.glob("*T[rs]/hippocampus*"):
        name, part = file.name.removesuffix(".nii.gz"), file.parent.name
        (nnunet / part).mkdir(parents=True, exist_ok=True)
        (nnunet / part / f"{name}{'_0000' * (part != 'labelsTr')}.nii.gz").symlink_to(file)
        if part != "labelsTr":
            lines.append(
                f"{name},{file}," + (f"{task}/labelsTr/{file.name},train" if part == "imagesTr" else ",test")
            )
    labels = {"background": 0, "Anterior": 1, "Posterior": 2}
    (nnunet / "dataset.json").write_text(json.dumps({"channel_names": {"0": "MRI"}, "labels": labels}))
    (tmp_path / "cases.csv").write_text("\n".join(lines))
    built(nnunet, tmp_path / "nnunet")
    built(tmp_path / "cases.csv", tmp_path / "table", normalize="case")
    assert (
        shard_bytes(tmp_path / "nnunet")
        == shard_bytes(tmp_path / "table")
        == shard_bytes(tmp_path / "decathlon")
    )


def test_every_nifti_is_read_as_nibabel_reads_it_or_refused(real_data, tmp_path, out):
    files = [file for file in (real_data / "nifti").iterdir() if file.name not in ("LICENSE", "air2.img.gz")]
    (tmp_path / "files.csv").write_text("case,image\n" + "\n".join(f"{file.name},{file}" for file in files))
    manifest = built(tmp_path / "files.csv", out, normalize="none", crop="none", skip_bad=True)
    refused = {fault.case_id: fault.cause for fault in manifest.skipped}
    assert refused.keys() == {"not-nifti.nii", "5D_small.nii"}
    assert "NIfTI header" in refused["not-nifti.nii"]
    assert "3 volumes" in refused["5D_small.nii"]
    volumes = volumes_of(out)
    assert len(volumes) == 6
    for name, record in volumes.items():
        assert np.array_equal(record["image"][..., 0], as_lps(real_data / "nifti" / name).astype(np.float32))


def ct_table(real_data, folder, image):
    (folder / "ct.csv").write_text(
        f"case,CT,label\nct,{real_data}/ct/{image},{real_data}/ct/example_seg.nii.gz"
    )
    return folder / "ct.csv"


def test_a_label_of_another_scan_is_refused_with_both_shapes(real_data, tmp_path, out):
    with pytest.raises(DataError) as refusal:
        built(ct_table(real_data, tmp_path, "example_ct.nii.gz"), out)
    for name in ("example_ct", "example_seg"):
        assert "×".join(map(str, nibabel.load(real_data / f"ct/{name}.nii.gz").shape[::-1])) in str(
            refusal.value
        )


def test_ct_statistics_are_numpys(real_data, tmp_path, out):
    (channel,) = built(ct_table(real_data, tmp_path, "example_ct_sm.nii.gz"), out, crop="none").channels
    voxels = as_lps(real_data / "ct/example_ct_sm.nii.gz")
    labelled = voxels[as_lps(real_data / "ct/example_seg.nii.gz") != 0]
    ends = np.percentile(labelled, [0.5, 99.5])
    assert channel.scaling.clip == pytest.approx(ends, rel=1e-12)
    assert (channel.count, channel.mean, channel.std) == pytest.approx(
        (labelled.size, labelled.mean(), labelled.std())
    )
    (record,) = records_of(out)
    assert (
        np.abs(record["image"][..., 0] - (voxels.clip(*ends) - labelled.mean()) / labelled.std()).max() < 1e-6
    )
