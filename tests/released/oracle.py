"""What a released dataset must hold, worked out from its sources by other libraries than ours."""

import h5py
import nibabel
import numpy as np
import pydicom
import SimpleITK as sitk
from nibabel.orientations import axcodes2ornt, io_orientation, ornt_transform
from nibabel.processing import resample_from_to
from PIL import Image

from tests.released.catalogue import HERE, IGNORED, RELEASED
from tests.scans import LPS, manifest_of


def source_file(pattern, case_id, structure=""):
    """None for the label of a case without one."""
    pattern = pattern.format(case_id, patient=case_id.partition("_")[0], structure=structure)
    files = list((HERE / "sources").glob(pattern))
    assert len(files) <= 1
    return files[0] if files else None


def stored_case(name, out, row):
    """The case's image [D, H, W, C] in float64, and its classes [D, H, W], with any `IGNORED`, or None."""
    released, recipe = RELEASED[name], manifest_of(out)["recipe"]["resolved"]
    scans = [_open(source_file(pattern, row["case_id"])) for pattern in released.images]
    if recipe.get("align"):
        onto = scans[recipe["modalities"].index(recipe["align"])]
        scans = [resample_from_to(scan, onto, order=1, mode="nearest") for scan in scans]
    image = np.concatenate([_arranged(scan, recipe, _linear) for scan in scans], axis=-1)
    image = _boxed(image, row["box"])
    zeros = image == 0
    channels = zip(np.moveaxis(image, -1, 0), row["scaling"], recipe["normalize"], strict=True)
    for channel, scaling, method in channels:
        if method == "range":
            scaling = {"clip": None, "shift": channel.min(), "scale": np.ptp(channel)}
        channel[...] = (channel.clip(*scaling["clip"] or (-np.inf, np.inf)) - scaling["shift"]) / scaling[
            "scale"
        ]
    if recipe["zero_background"]:
        image[zeros] = 0

    if (label := source_label(name, row["case_id"])) is None:
        return image, None
    values = _boxed(_arranged(label, recipe, _nearest), row["box"]).astype(int)
    values = values @ np.arange(1, values.shape[-1] + 1)  # A knee has a mask for each class.
    return image, np.vectorize(lambda value: released.classes.get(value, value))(values)


def weighed(label):
    """The classes and the weights that a reader gives for a stored label."""
    return np.where(label == IGNORED, 0, label), label != IGNORED


def source_label(name, case_id):
    """The label's values on its own grid, where named structures are numbered as classes. None without one."""
    released = RELEASED[name]
    names = released.structures
    files = [source_file(released.label, case_id, structure) for structure in names or [""]]
    if not names:
        return files[0] and _open(files[0])
    image = _open(source_file(released.images[0], case_id))
    masks = [_mask(file, structure, image) for file, structure in zip(files, names, strict=True)]
    return _numbered(masks, image)


def assert_is_source_label(name, case_id, restored):
    released = RELEASED[name]
    if released.structures:
        theirs = source_label(name, case_id)
        if restored.name.endswith(".nii.gz"):
            ours = nibabel.load(restored)
        else:
            classes = [label["name"] for label in manifest_of(HERE / "datasets" / name)["labels"][1:]]
            ours = _numbered([_mask(restored, own, theirs) for own in classes], theirs)
        _assert_same(ours, theirs)
        return
    file = source_file(released.label, case_id)
    if file.suffix == ".seg":
        with h5py.File(restored) as ours, h5py.File(file) as theirs:
            np.testing.assert_array_equal(ours["data"], theirs["data"])
    elif file.suffix == ".npy":
        np.testing.assert_array_equal(nibabel.load(restored).dataobj, np.load(file))
    elif file.suffix == ".png":
        np.testing.assert_array_equal(_open(restored), _open(file))
    else:
        _assert_same(_open(restored), _open(file))


def _assert_same(ours, theirs):
    np.testing.assert_array_equal(ours.dataobj, theirs.dataobj)
    np.testing.assert_array_equal(ours.affine, theirs.affine)


def _open(file):
    """A nibabel image, or the array [D, H, W, …] of a file that states no position."""
    if file.is_dir():
        return _series(file)
    if file.suffix in (".im", ".seg"):
        with h5py.File(file) as knee:
            return np.moveaxis(knee["data"], 2, 0)
    if file.suffix == ".npy":
        return np.load(file).swapaxes(0, 2)
    if file.suffix == ".png":
        with Image.open(file) as picture:
            return np.asarray(picture)[None]
    if file.suffix in (".nrrd", ".mha", ".mhd"):
        image = sitk.ReadImage(file)
        axes = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
        return _placed(sitk.GetArrayFromImage(image), axes, image.GetOrigin())
    return nibabel.load(file)


def _placed(voxels, axes, origin):
    return nibabel.Nifti1Image(voxels.T.astype(float), LPS @ nibabel.affines.from_matvec(axes, origin))


def _series(folder):
    files = [pydicom.dcmread(file) for file in folder.iterdir()]
    plane = measures = files[0]
    if shared := files[0].get("SharedFunctionalGroupsSequence"):
        plane, measures = shared[0].PlaneOrientationSequence[0], shared[0].PixelMeasuresSequence[0]
    row, column = np.array(plane.ImageOrientationPatient, float).reshape(2, 3)
    frames = [frame for file in files for frame in _frames(file)]
    positions, planes = zip(*sorted(frames, key=lambda frame: np.cross(row, column) @ frame[0]), strict=True)
    height, width = map(float, measures.PixelSpacing)
    axes = np.transpose([row * width, column * height, positions[1] - positions[0]])
    return _placed(np.array(planes), axes, positions[0])


def _frames(file):
    """Each frame's position and values: in HU for a CT, and in SUV for a PET that gives a weight."""
    frames = file.pixel_array.reshape(-1, file.Rows, file.Columns).astype(float)
    for stored, groups in zip(frames, file.get("PerFrameFunctionalGroupsSequence", [None]), strict=True):
        place = groups.PlanePositionSequence[0] if groups else file
        scale = groups.PixelValueTransformationSequence[0] if groups else file
        if file.PhotometricInterpretation == "MONOCHROME1":
            stored = 2**file.BitsStored - 1 - stored
        values = stored * float(scale.get("RescaleSlope", 1)) + float(scale.get("RescaleIntercept", 0))
        values[stored == file.get("PixelPaddingValue")] = -1024
        if "PatientWeight" in file:  # The scan began one half-life after the injection.
            dose = file.RadiopharmaceuticalInformationSequence[0].RadionuclideTotalDose / 2
            values *= 1000 * file.PatientWeight / dose
        yield np.array(place.ImagePositionPatient, float), values


def _numbered(masks, image):
    """The later class wins."""
    values = np.max([number * mask for number, mask in enumerate(masks, 1)], axis=0)
    return nibabel.Nifti1Image(values.astype(float), image.affine)


def _mask(file, structure, image):
    """One structure [i, j, k], of a file that was drawn on the grid of `image`."""
    if file.suffix == ".dcm":
        label, mask = pydicom.dcmread(file), np.zeros(image.shape, bool)
        draw = _draw_segment if label.Modality == "SEG" else _draw_rectangles
        to_indices = np.linalg.inv(LPS @ image.affine)
        draw(label, structure, mask, lambda points: nibabel.affines.apply_affine(to_indices, points))
        return mask
    scan = _open(file)
    np.testing.assert_array_equal(scan.affine, image.affine)
    if file.suffix != ".nrrd":
        return scan.get_fdata() > 0
    header = sitk.ReadImage(file)
    (key,) = (
        key for key in header.GetMetaDataKeys() if header.GetMetaData(key) == structure and "_Name" in key
    )
    return scan.get_fdata() == int(header.GetMetaData(key.replace("_Name", "_LabelValue")))


def _draw_segment(label, structure, mask, indices_of):
    (number,) = (one.SegmentNumber for one in label.SegmentSequence if one.SegmentLabel == structure)
    for frame, groups in zip(label.pixel_array, label.PerFrameFunctionalGroupsSequence, strict=True):
        if groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber == number:
            i, j, k = indices_of(np.array(groups.PlanePositionSequence[0].ImagePositionPatient, float))
            assert (i, j) == (0, 0)
            mask[..., round(k)] = frame.T


def _draw_rectangles(label, structure, mask, indices_of):
    (number,) = (roi.ROINumber for roi in label.StructureSetROISequence if roi.ROIName == structure)
    (roi,) = (roi for roi in label.ROIContourSequence if roi.ReferencedROINumber == number)
    for contour in roi.ContourSequence:
        corners = np.ceil(indices_of(np.array(contour.ContourData, float).reshape(-1, 3))).astype(int)
        (left, top, k), (right, bottom, _) = corners.min(axis=0), corners.max(axis=0)
        mask[left:right, top:bottom, k] = True


def _arranged(scan, recipe, resample):
    """[D, H, W, C], oriented and resampled."""
    if isinstance(scan, np.ndarray):
        return _with_channels(scan)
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
