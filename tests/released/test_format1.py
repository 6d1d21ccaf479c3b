"""The oldest stored dataset, from its records back to a label file."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import voxelbeam
from tests.scans import brain, rows_of, shard_bytes, write_brains, write_case
from voxelbeam import Manifest, loaders

# Built once by the first release from the synthetic brain(0, (6, 6, 6)) and brain(1, (6, 6, 6)), with
# --modalities t1 --crop none --validation 0.5. Never build it again. Its sources' times are not
# known, so no command can find it up to date.
FORMAT_1 = Path(__file__).parent / "format1"


def test_format_1_opens_whole(cli, tmp_path):
    import nibabel

    assert cli("verify", FORMAT_1)[0] == cli("report", FORMAT_1, "--to", tmp_path / "report.html")[0] == 0
    (channel,) = Manifest.load(FORMAT_1).channels
    for split, number in (("train", 0), ("validation", 1)):
        ((image, label, _),) = loaders.eval_input(FORMAT_1, split, batch_size=1, dtype="float32")()
        volumes = brain(number, (6, 6, 6))
        np.testing.assert_allclose(
            image[0, ..., 0], (volumes["t1"].T - channel.mean) / channel.std, atol=1e-6
        )
        case = voxelbeam.open(FORMAT_1)[f"case{number}"]
        np.testing.assert_equal((case.image, case.label), (image[0].numpy(), label[0].numpy()))
        (file,) = voxelbeam.restore(FORMAT_1, [(f"case{number}", label[0].numpy())], to=tmp_path)
        assert np.array_equal(nibabel.load(file).dataobj, volumes["seg"])


def test_a_fresh_build_has_the_bytes_of_format_1(cli, source, out):
    write_brains(source, 2, (6, 6, 6))
    flags = ["--modalities", "t1", "--crop", "none", "--validation", 0.5, "--workers", 1]
    assert cli("build", source, "--out", out, *flags)[0] == 0
    assert shard_bytes(out) == shard_bytes(FORMAT_1)


@pytest.mark.parametrize("appends", [True, False], ids=["append", "fit-from"])
def test_a_new_case_is_scaled_as_those_of_format_1(appends, cli, source, out):
    write_case(source, "case2", volumes := brain(2, (6, 6, 6)))
    if appends:
        shutil.copytree(FORMAT_1, out)
    flags = ["--append"] if appends else ["--fit-from", FORMAT_1]
    assert cli("build", source, "--out", out, *flags, "--workers", 1)[0] == cli("verify", out)[0] == 0
    assert rows_of(out).keys() == {"case2", *(rows_of(FORMAT_1) if appends else ())}
    (channel,) = Manifest.load(FORMAT_1).channels
    expected = (volumes["t1"].T - channel.mean) / channel.std
    np.testing.assert_allclose(voxelbeam.open(out)["case2"].image[..., 0], expected, atol=1e-6)
