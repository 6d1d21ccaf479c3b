import nibabel
import numpy as np

import voxelbeam
from tests.scans import built, save


def test_a_scan_of_one_slice_takes_a_prediction_without_that_axis(source, out, tmp_path):
    label = np.triu(np.ones((5, 4), np.uint8))[..., None]
    save(source / "images/a.nii", label + 7)
    save(source / "labels/a.nii", label)
    built(source, out)
    (file,) = voxelbeam.restore(out, {"a": label.T[0]}, to=tmp_path / "back")
    assert np.array_equal(nibabel.load(file).dataobj, label)
