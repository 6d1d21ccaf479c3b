import h5py
import numpy as np
import pytest

from tests.transforms.formats.opening import image_of, label_of
from voxelbeam import storage
from voxelbeam.errors import BadFile
from voxelbeam.transforms.formats.hdf5 import dataset_names

IMAGE = np.random.default_rng(0).random((6, 20, 20), np.float32)
LABEL = (IMAGE * 3).astype(np.uint8)


def saved(path, **datasets):
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            file.create_dataset(name, data=values, chunks=True)
    return path


@pytest.mark.parametrize("slice_axis", [0, 2])
def test_image_and_label_in_one_file_with_slices_on_either_axis(tmp_path, slice_axis):
    volumes = {"Image": IMAGE, "truth/label": LABEL, "masks": LABEL[..., None] == (1, 2)}
    path = saved(
        tmp_path / "a.h5", **{name: np.moveaxis(one, 0, slice_axis) for name, one in volumes.items()}
    )
    assert set(dataset_names(storage.stat(str(path)))) == volumes.keys()
    channels, scan = image_of(path, part="image", slice_axis=slice_axis)
    np.testing.assert_array_equal(channels[0], IMAGE)
    assert not scan.warnings
    for part in ("/truth/label", "masks"):
        np.testing.assert_array_equal(label_of(path, part=part, slice_axis=slice_axis)[0], LABEL)
    _, scan = image_of(path, part="image", slice_axis=2 - slice_axis)
    assert scan.warnings["slice_axis"].endswith(f"--slice-axis {slice_axis}")
    with pytest.raises(BadFile, match="no dataset called seg; it has Image, masks, truth/label"):
        label_of(path, part="seg")


@pytest.mark.parametrize(
    ("shape", "warns"),
    [((10, 256, 216), True), ((48, 48, 20), False), ((40, 40, 40), False), ((30, 40, 50), False)],
)
def test_which_shapes_suggest_slices_first(tmp_path, shape, warns):
    _, scan = image_of(saved(tmp_path / "a.h5", data=np.zeros(shape, np.uint8)))
    assert bool(scan.warnings) == warns


def test_one_slice_has_no_slice_axis(tmp_path):
    channels, scan = image_of(saved(tmp_path / "a.h5", image=IMAGE[:, 0]), slice_axis=0)
    np.testing.assert_array_equal(channels[0, 0], IMAGE[:, 0])
    assert not scan.warnings
