"""What a released dataset must hold, worked out from its sources by nibabel, h5py and NumPy."""

import h5py
import nibabel
import numpy as np
from nibabel.orientations import axcodes2ornt, io_orientation, ornt_transform

from tests.released.catalogue import HERE, RELEASED
from tests.scans import manifest_of


def source_file(pattern, case_id):
    """None for the label of a case without one."""
    files = list((HERE / "sources").glob(pattern.format(case_id)))
    assert len(files) <= 1
    return files[0] if files else None


def stored_case(name, out, row):
    """The case's image [D, H, W, C] in float64, and its classes [D, H, W] or None."""
    released, recipe = RELEASED[name], manifest_of(out)["recipe"]["resolved"]
    files = [source_file(pattern, row["case_id"]) for pattern in released.images]
    image = np.concatenate([_read(file, recipe, _linear) for file in files], axis=-1)
    image = _boxed(image, row["box"])
    zeros = image == 0
    for channel, scaling in zip(np.moveaxis(image, -1, 0), row["scaling"], strict=True):
        channel[...] = (channel.clip(*scaling["clip"] or (-np.inf, np.inf)) - scaling["shift"]) / scaling[
            "scale"
        ]
    if recipe["zero_background"]:
        image[zeros] = 0

    if not (file := source_file(released.label, row["case_id"])):
        return image, None
    values = _boxed(_read(file, recipe, _nearest), row["box"]).astype(int)
    values = values @ np.arange(1, values.shape[-1] + 1)  # A knee has a mask for each class.
    return image, np.vectorize(lambda value: released.classes.get(value, value))(values)


def assert_is_source_label(name, case_id, restored):
    file = source_file(RELEASED[name].label, case_id)
    if file.suffix == ".seg":
        with h5py.File(restored) as ours, h5py.File(file) as theirs:
            np.testing.assert_array_equal(ours["data"], theirs["data"])
    elif file.suffix == ".npy":
        np.testing.assert_array_equal(nibabel.load(restored).dataobj, np.load(file))
    else:
        ours, theirs = nibabel.load(restored), nibabel.load(file)
        np.testing.assert_array_equal(ours.dataobj, theirs.dataobj)
        np.testing.assert_array_equal(ours.affine, theirs.affine)


def _read(file, recipe, resample):
    """[D, H, W, C], oriented and resampled."""
    if file.suffix in (".im", ".seg"):
        with h5py.File(file) as knee:
            return _with_channels(np.moveaxis(knee["data"], 2, 0))
    if file.suffix == ".npy":
        return _with_channels(np.load(file).swapaxes(0, 2))
    scan = nibabel.load(file)
    if recipe["orientation"] != "keep":
        scan = scan.as_reoriented(
            ornt_transform(io_orientation(scan.affine), axcodes2ornt(recipe["orientation"]))
        )
    voxels = _with_channels(scan.get_fdata().swapaxes(0, 2))
    for axis, spacing in enumerate(recipe["spacing"] or ()):
        voxels = np.apply_along_axis(resample, axis, voxels, spacing / scan.header.get_zooms()[2 - axis])
    return voxels


def _with_channels(voxels):
    return voxels.reshape(*voxels.shape[:3], -1).astype(np.float64)


def _centres(line, step):
    return (np.arange(len(line) / step) + 0.5) * step - 0.5


def _linear(line, step):
    if step == 2:
        return np.convolve(np.pad(line, 1, "edge"), np.array([1, 3, 3, 1]) / 8, "valid")[::2]
    return np.interp(_centres(line, step), np.arange(len(line)), line)


def _nearest(line, step):
    return line[(_centres(line, step) + 0.5).astype(int)]


def _boxed(voxels, box):
    margin = 8
    padded = np.pad(voxels, [(margin, margin)] * 3 + [(0, 0)])
    ends = zip(box["start"], box["stop"], strict=True)
    return padded[tuple(slice(start + margin, stop + margin) for start, stop in ends)]
