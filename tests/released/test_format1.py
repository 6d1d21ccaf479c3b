"""The oldest stored dataset, from its records back to a label file."""

from pathlib import Path

import numpy as np

import voxelbeam
from tests.scans import brain
from voxelbeam import Manifest, loaders

# Built once by the first release from the synthetic brain(0, (6, 6, 6)) and brain(1, (6, 6, 6)), with
# --modalities t1 --crop none --validation 0.5. Never build it again.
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
        (file,) = voxelbeam.restore(FORMAT_1, [(f"case{number}", label[0].numpy())], to=tmp_path)
        assert np.array_equal(nibabel.load(file).dataobj, volumes["seg"])
