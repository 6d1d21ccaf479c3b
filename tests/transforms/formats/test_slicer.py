import nrrd
import numpy as np
import pytest
import SimpleITK as sitk

from tests.transforms.formats.opening import image_of, label_of, oblique, opened
from voxelbeam.errors import BadFile

SHAPE = (8, 10, 12)
VALUES = np.random.default_rng(0).integers(0, 3, SHAPE).astype(np.uint8)


@pytest.fixture
def onto(tmp_path):
    sitk.WriteImage(oblique(VALUES), tmp_path / "image.nrrd")
    return image_of(tmp_path / "image.nrrd")[1].grid


def saved(path, image, *segments):
    """Each segment is (name, layer, value), or a name alone as Slicer wrote it before 4.11."""
    for number, segment in enumerate(segments):
        image.SetMetaData(f"Segment{number}_ID", f"Segment_{number}")
        for key, value in zip(("Name", "Layer", "LabelValue"), segment, strict=False):
            image.SetMetaData(f"Segment{number}_{key}", str(value))
    sitk.WriteImage(image, path, True)
    return path


def structures(path, onto, wanted=None):
    with opened(path) as scan:
        return dict(scan.read_structures(onto, wanted or scan.structures)), scan.warnings


def test_one_value_names_another_segment_in_each_layer(tmp_path, onto):
    layers = oblique(np.stack([VALUES, VALUES[::-1]], -1), isVector=True)
    named = [("Läsion: 肝", 0, 1), ("a\\b", 0, 2), ("vessel ", 1, 1), ("vessel", 1, 2), ("none", 1, 9)]
    masks, warnings = structures(saved(tmp_path / "a.seg.nrrd", layers, *named), onto)
    expected = {
        "Läsion: 肝": VALUES == 1,
        "a\\b": VALUES == 2,
        "vessel": VALUES[::-1] > 0,
        "none": VALUES > 9,
    }
    np.testing.assert_equal(masks, expected)
    assert not warnings
    assert list(structures(tmp_path / "a.seg.nrrd", onto, ["vessel"])[0]) == ["vessel"]

    (tmp_path / "a.seg.nrrd").rename(tmp_path / "plain.nrrd")
    with pytest.raises(BadFile, match=r"End its name with \.seg\.nrrd"):
        label_of(tmp_path / "plain.nrrd")


def test_older_files_have_a_layer_for_each_segment(tmp_path, onto):
    layers = oblique(np.stack([VALUES == 1, VALUES == 2], -1).astype(np.uint8) * 255, isVector=True)
    masks, _ = structures(saved(tmp_path / "a.seg.nrrd", layers, ["x"], ["y"]), onto)
    np.testing.assert_equal(masks, {"x": VALUES == 1, "y": VALUES == 2})


@pytest.mark.parametrize(
    "moved",
    [
        lambda image: image[2:9, 1:7, 3:6],
        lambda image: sitk.ConstantPad(image, (2, 1, 3), (1, 1, 1)),
        lambda image: sitk.PermuteAxes(image[9:2:-1, 1:7, 3:6], (2, 0, 1)),
        lambda image: sitk.Expand(image[2:9, 1:7, 3:6], (3, 3, 1), sitk.sitkNearestNeighbor),
        lambda image: sitk.Shrink(image[1:10, :9, :], (3, 3, 1)),
    ],
    ids=["cropped", "padded", "turned", "finer", "coarser"],
)
def test_segments_are_placed_by_position(tmp_path, onto, moved):
    image = moved(oblique(VALUES))
    masks, warnings = structures(saved(tmp_path / "a.seg.nrrd", image, ("x", 0, 2)), onto)
    expected = sitk.Resample(image, oblique(VALUES), interpolator=sitk.sitkNearestNeighbor)
    np.testing.assert_array_equal(masks["x"], sitk.GetArrayFromImage(expected) == 2)
    assert masks["x"].any() and not warnings


def test_what_lies_outside_the_image_is_counted_or_refused(tmp_path, onto):
    image = oblique(VALUES)
    image.SetOrigin(image.TransformIndexToPhysicalPoint((0, 0, 6)))
    _, warnings = structures(saved(tmp_path / "a.seg.nrrd", image, ("x", 0, 1), ("y", 0, 2)), onto)
    assert warnings == {"segments_outside": f"{np.count_nonzero(VALUES[2:])} voxels"}
    image.SetOrigin((500, 0, 0))
    with pytest.raises(BadFile, match="wholly outside"):
        structures(saved(tmp_path / "a.seg.nrrd", image), onto)


def test_one_voxel_stands_for_nothing_drawn(tmp_path, onto):
    masks, _ = structures(
        saved(tmp_path / "a.seg.nrrd", sitk.Image(1, 1, 1, sitk.sitkUInt8), ("x", 0, 1)), onto
    )
    np.testing.assert_equal(masks, {"x": np.zeros(SHAPE, bool)})


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, "names no segments"),
        ({"Segment0_Name": "x", "Segment0_Layer": "1"}, "layer 1 of 1"),
        ({"Segment0_Name": "x", "Segment0_LabelValue": "one"}, "damaged"),
        ({"Segment0_Name": "x", "Segmentation_SourceRepresentation": "Fractional labelmap"}, "fractional"),
    ],
)
def test_faults(tmp_path, onto, keys, words):
    nrrd.write(str(tmp_path / "a.seg.nrrd"), VALUES.T, keys)
    with pytest.raises(BadFile, match=words):
        structures(tmp_path / "a.seg.nrrd", onto)


def test_the_real_segmentation(real_data):
    folder = real_data / "clinical/nrrd_slicer"
    masks, _ = structures(
        folder / "SegmentationOverlapping.seg.nrrd", image_of(folder / "CTChest4.nrrd")[1].grid
    )
    assert {name: int(mask.sum()) for name, mask in masks.items()} == {
        "ribs": 8487,
        "cervical vertebral column": 1216,
        "thoracic vertebral column": 2712,
        "lumbar vertebral column": 3259,
        "right lung": 34450,
        "left lung": 33700,
        "tissue": 154589,
        "overlapping sphere": 19139,
    }
