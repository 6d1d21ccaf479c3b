"""`make_cases`: what becomes of files that are missing, doubled or unwanted, whichever layout has found them."""

from voxelbeam import Recipe
from voxelbeam.sources.cases import (
    SECOND_FORMATS,
    UNWANTED_LABELS,
    CaseFiles,
    Missing,
    Role,
    as_label,
    as_masks,
    make_cases,
)
from voxelbeam.sources.listing import scans_among
from voxelbeam.storage import Entry


def scans(*names):
    return scans_among([Entry(f"/a/{name}", 1, "1") for name in names])


def made(images, labels=(), channels=("ct",), **options):
    collection = make_cases([CaseFiles("a", images, labels)], channels, Recipe(**options))
    return collection.cases[0], collection


def paths(sources):
    return [source.file.path for source in sources]


def test_a_second_format_is_left_out_and_an_equal_one_is_a_fault():
    case, collection = made([Role("ct", scans("x.nrrd", "x.nii"))], as_label(scans("y.nii", "y.nii.gz")))
    assert (paths(case.sources), collection.left_out) == (["/a/x.nii"], {"/a/x.nrrd": SECOND_FORMATS})
    assert [fault.cause for fault in case.faults] == [
        "There are 2 candidates for the label: y.nii, y.nii.gz."
    ]


def test_a_missing_image_is_a_fault_and_a_missing_label_may_become_one():
    images = [Role("ct", scans("x.nii")), Missing("/a", "No pet.")]
    case, _ = made(images, Missing("", "No label."), ("ct", "pet"))
    assert [(fault.file, fault.cause) for fault in case.faults] == [("/a", "No pet.")]
    assert (case.no_label.file, case.images[0].channels) == ("/a/x.nii", 1)
    assert "--unlabelled test" in case.no_label.remedy


def test_unwanted_labels_are_extras_and_never_faults():
    image = [Role("ct", scans("x.nii"))]
    case, collection = made(image, as_label(scans("y.nii", "y.nii.gz", "y.mha")), truth="none")
    assert (case.labels, case.faults, collection.left_out) == ((), (), {})
    assert collection.extras == dict.fromkeys(["/a/y.nii", "/a/y.nii.gz", "/a/y.mha"], UNWANTED_LABELS)
    assert made(image, Missing("/a", "No label."), truth="none")[0].no_label is None


def test_masks_are_each_read_unless_two_have_one_name():
    def with_masks(*names):
        return made([Role("ct", scans("x.nii"))], as_label(as_masks(scans(*names)), are_rivals=False))[0]

    case = with_masks("liver.nii", "lung.nrrd")
    assert ([label.structure for label in case.labels], case.faults) == (["liver", "lung"], ())
    assert "two masks of liver" in with_masks("liver.nii", "Liver.nrrd").faults[0].cause


def test_one_file_for_several_channels_holds_them_all():
    (image,) = made([Role("the image", scans("x.nii"))], channels=("t1", "t2"))[0].images
    assert (image.channels, image.take) == (2, (0, 1))
