import itertools
import random

import numpy as np
import pytest
import tifffile
from PIL import Image

import voxelbeam
from tests.scans import as_the_last_release_wrote_it, built, save
from tests.sources.listings import Collected, touch
from voxelbeam import DataError, UsageError
from voxelbeam.sources.metadata import Metadata
from voxelbeam.sources.targets import attach_targets


@pytest.fixture
def study(source):
    touch(source, "dataset_description.json", "derivatives/labels/dataset_description.json")
    for session in ("a", "b"):
        folder, name = f"sub-1/ses-{session}", f"sub-1_ses-{session}"
        touch(source, *(f"{folder}/anat/{name}_{suffix}.nii.gz" for suffix in ("T1w", "FLAIR")))
        touch(source, f"{folder}/func/{name}_task-rest_bold.nii.gz", f"{folder}/dwi/{name}_dwi.bval")
        touch(source, f"derivatives/labels/{folder}/anat/{name}_FLAIR_lesion-manual.nii.gz")
    return source


def test_a_case_is_a_session_and_the_channels_are_suffixes(study):
    found = Collected(study)
    assert (found.layout, found.collection.channels, found.notices) == ("bids", ("FLAIR", "T1w"), {})
    assert {name: case.subject for name, case in found.cases.items()} == {
        "sub-1_ses-a": "sub-1",
        "sub-1_ses-b": "sub-1",
    }
    assert found.files["sub-1_ses-b"][2].endswith("ses-b_FLAIR_lesion-manual.nii.gz")


def test_the_label_is_that_of_the_first_channel(study):
    touch(study, "derivatives/labels/sub-1/ses-a/anat/sub-1_ses-a_T1w_lesion-manual.nii.gz")
    for channels in ("T1w,FLAIR", "FLAIR,T1w"):
        label = Collected(study, modalities=channels).files["sub-1_ses-a"][2]
        assert f"_{channels.split(',')[0]}_lesion" in label


def test_doubts_name_the_flag(study):
    touch(study, "derivatives/fmriprep/sub-1/ses-a/anat/sub-1_ses-a_desc-brain_mask.nii.gz")
    with pytest.raises(UsageError, match=r"fmriprep/desc-brain_mask, labels/lesion-manual.*--truth"):
        Collected(study)
    assert Collected(study, truth="labels").files == Collected(study, truth="lesion-manual").files
    touch(study, "sub-2/anat/sub-2_run-1_T1w.nii.gz", "sub-2/anat/sub-2_run-2_T1w.nii.gz")
    with pytest.raises(UsageError, match=r"--modalities.*FLAIR \(2\), T1w \(3\)"):
        Collected(study, truth="none")
    assert "--modalities run-1_T1w" in Collected(study, truth="none", modalities="T1w").faults["sub-2"]
    found = Collected(study, truth="none", modalities="run-2_T1w")
    assert found.files == {"sub-2": ["sub-2/anat/sub-2_run-2_T1w.nii.gz"]}
    assert "none of the channels" in found.notices["left_out"]


def subject(root, images, labels=(), name="sub-1"):
    touch(root, "dataset_description.json", *(f"{name}/anat/{name}_{image}.nii" for image in images))
    touch(root, *(f"derivatives/drawn/{name}/anat/{name}_{label}.nii" for label in labels))


def endings(found, case_id="sub-1"):
    return [path.rpartition(f"{case_id}_")[2].removesuffix(".nii") for path in found.files[case_id]]


def corrected(found):
    return " ".join(one.sentence for one in found.collection.corrections if one.revision == 2)


@pytest.mark.parametrize(
    ("images", "labels", "channels", "truth", "expected"),
    [
        ("run-1_T1w run-2_T1w", "run-2_dseg", "run-1_T1w", None, None),
        ("run-1_T1w run-2_T1w", "run-2_dseg", "run-1_T1w", "run-2_dseg", None),
        ("run-1_T1w run-2_T1w", "run-2_T1w_seg", "run-1_T1w", None, None),
        ("run-1_T1w run-2_T1w", "run-2_dseg", "run-2_T1w", "run-2_dseg", "run-2_dseg"),
        ("run-1_T1w run-2_T1w", "run-1_dseg run-2_dseg", "run-2_T1w", None, "run-2_dseg"),
        ("run-1_T1w run-2_T1w", "run-1_dseg run-2_dseg", "run-2_T1w,run-1_T1w", "dseg", "run-2_dseg"),
        ("run-01_T1w run-02_T1w", "dseg run-2_dseg", "run-02_T1w", None, "run-2_dseg"),
        ("T1w acq-fast_T1w", "acq-fast_dseg", "T1w", None, None),
        ("T1w acq-fast_T1w", "T1w_seg", "acq-fast_T1w", None, None),
        ("T1w acq-sag_T2w", "acq-sag_T2w_seg", "T1w", None, None),
        ("T1w acq-sag_T2w", "dseg", "T2w", None, "dseg"),
        ("T1w FLAIR", "FLAIR_seg", "T1w", None, "FLAIR_seg"),
        ("T1w ce-gad_T1w", "ce-gad_dseg", "T1w,ce-gad_T1w", None, "ce-gad_dseg"),
        ("T1w ce-gad_T1w", "ce-gad_dseg", "T1w", None, None),
        ("T1w ce-gad_T1w", "ce-gad_dseg", "T1w", "ce-gad_dseg", "ce-gad_dseg"),
        ("T1w", "space-MNI_dseg", "T1w", None, None),
        ("space-MNI_T1w", "space-orig_dseg", "T1w", None, None),
        ("T1w", "space-MNI_dseg dseg", "T1w", None, "dseg"),
        ("T1w", "space-MNI_dseg space-orig_dseg", "T1w", None, "space-orig_dseg"),
        ("T1w T2w", "space-T1w_dseg space-T2w_dseg", "T2w", None, "space-T2w_dseg"),
        ("T1w", "desc-aseg_dseg dseg", "T1w", "dseg", "dseg"),
        ("bp-neck_T2w bp-back_T2w", "bp-neck_dseg", "bp-back_T2w", None, None),
    ],
)
def test_a_label_goes_with_the_image_whose_entities_it_has(source, images, labels, channels, truth, expected):
    subject(source, images.split(), labels.split())
    found = Collected(source, modalities=channels, truth=truth)
    assert endings(found)[channels.count(",") + 1 :] == ([expected] if expected else []) and not found.faults
    assert list(found.notices) == ([] if expected else ["left_out"])
    if not expected:
        assert f"sub-1_{labels}.nii is the label of another image" in found.cases["sub-1"].no_label.cause
        assert "another run" in corrected(found)
    elif " " not in labels:
        assert not corrected(found)


def test_a_label_of_one_run_is_not_taken_for_another_suffixs_run(source):
    subject(source, ["run-1_T1w", "run-2_T1w", "run-1_FLAIR", "run-2_FLAIR"], ["run-2_T1w_seg"])
    assert endings(Collected(source, modalities="run-1_T1w,run-2_FLAIR")) == ["run-1_T1w", "run-2_FLAIR"]
    assert endings(Collected(source, modalities="run-2_T1w,run-1_FLAIR"))[2:] == ["run-2_T1w_seg"]


def test_no_label_is_given_to_another_run_or_acquisition(tmp_path):
    draw = random.Random(0)
    scans = ["".join(words) for words in itertools.product(["", "acq-a_", "acq-b_"], ["run-1_", "run-2_"])]
    for turn in range(25):
        images = draw.sample(scans, 4)
        drawn, wanted = draw.sample(images, 2), draw.choice(images)
        ending = draw.choice(["dseg", "T1w_seg", "desc-x_mask"])
        subject(tmp_path / str(turn), [f"{scan}T1w" for scan in images], [scan + ending for scan in drawn])
        found = Collected(tmp_path / str(turn), modalities=f"{wanted}T1w")
        assert endings(found) == [f"{wanted}T1w", *[wanted + ending] * (wanted in drawn)], (images, drawn)


def test_a_label_that_could_be_of_either_run_gives_a_warning(source):
    subject(source, ["run-1_T1w", "run-2_T1w"], ["dseg"])
    subject(source, ["run-1_T1w"], ["dseg"], "sub-2")
    found = Collected(source, modalities="run-1_T1w")
    assert [(one.kind, one.cases) for one in found.collection.notices] == [("label_in_doubt", ("sub-1",))]
    assert endings(found) == ["run-1_T1w", "dseg"] and not corrected(found)


def test_the_masks_of_two_cases_are_one_structure_whatever_their_runs(source):
    def structures(**options):
        found = Collected(source, **options)
        return [label.structure for case in found.cases.values() for label in case.labels], bool(
            corrected(found)
        )

    subject(source, ["run-1_T1w"], ["run-1_label-L_mask"])
    assert structures(truth="*mask") == (["run-1_label-L_mask"], False)
    subject(source, ["run-2_T1w"], ["run-2_label-L_mask"], "sub-2")
    assert (
        structures(truth="*mask") == structures(classes="lesion=label-L_mask") == (["label-L_mask"] * 2, True)
    )
    assert structures(classes="lesion=*label-L*") == (["run-1_label-L_mask", "run-2_label-L_mask"], False)


def test_masks_keep_the_order_that_released_identities_hold(source):
    subject(source, ["T1w"], ["label-b_mask"])
    subject(source, ["T1w"], ["label-a_mask", "label-b_mask"], "sub-2")
    assert endings(Collected(source, truth="*mask"), "sub-2") == ["T1w", "label-b_mask", "label-a_mask"]


def test_a_channel_without_entities_is_the_plain_image(source):
    subject(source, ["T1w", "ce-gad_T1w"])
    found = Collected(source, modalities="T1w,ce-gad_T1w", truth="none")
    assert (endings(found), found.notices, corrected(found)) == (["T1w", "ce-gad_T1w"], {}, "")
    assert (
        "can name (1): sub-1/anat/sub-1_ce-gad_T1w.nii" in Collected(source, truth="none").notices["left_out"]
    )
    subject(source, ["ce-gad_T1w"], name="sub-2")
    found = Collected(source, modalities="T1w,ce-gad_T1w", truth="none")
    assert "It has no T1w file" in found.faults["sub-2"] and corrected(found)


@pytest.mark.parametrize(
    ("other", "warns"),
    [("ce-gad_T1w", True), ("part-phase_T1w", True), ("part-mag_T1w", False), ("run-1_T1w", False)],
)
def test_a_channel_of_two_contrasts_gives_a_warning(source, other, warns):
    for name, image in {"sub-1": "T1w", "sub-2": other, "sub-3": "T1w"}.items():
        subject(source, [image], name=name)
    found = Collected(source, truth="none")
    assert [(one.kind, one.cases) for one in found.collection.notices] == [
        ("mixed_channel", ("sub-2",))
    ] * warns
    if warns:
        assert found.notices["mixed_channel"].endswith(f"--modalities {other}.")
        assert list(Collected(source, truth="none", modalities=other).cases) == ["sub-2"]


@pytest.mark.parametrize("place", ["", "derivatives/prep"])
def test_a_derivative_dataset_by_itself(source, place):
    names = ["desc-preproc_T1w", "dseg", "desc-brain_mask", "label-GM_probseg"]
    subject(source / place, [*names, *(f"space-MNI_{name}" for name in names)])
    touch(source, "dataset_description.json", f"./{place}/sub-1/anat/sub-1_from-T1w_to-MNI_xfm.h5")
    with pytest.raises(UsageError, match=r"desc-brain_mask, \w+/dseg.*--truth"):
        Collected(source)
    found = Collected(source, truth="dseg")
    assert (found.collection.channels, endings(found)) == (("T1w",), ["desc-preproc_T1w", "dseg"])
    assert "no channel" in corrected(found)
    found = Collected(source, modalities="space-MNI_T1w", truth="mask")
    assert (endings(found), found.notices) == (
        ["space-MNI_desc-preproc_T1w", "space-MNI_desc-brain_mask"],
        {},
    )
    assert endings(Collected(source, modalities="T1w,mask", truth="none")) == [
        "desc-preproc_T1w",
        "desc-brain_mask",
    ]


def test_labels_in_a_dataset_of_their_own_need_that_of_their_images(source, tmp_path):
    subject(source, ["T1w"])
    subject(tmp_path / "drawn", ["dseg"])
    with pytest.raises(UsageError, match="only labels"):
        Collected(tmp_path / "drawn")
    assert endings(Collected(source, tmp_path / "drawn")) == ["T1w", "dseg"]


def test_derivatives_win_over_a_mask_beside_the_image_and_may_be_channels(source):
    subject(source, ["T1w", "mask"], ["dseg", "space-MNI_T1w", "space-MNI_dseg"])
    found = Collected(source, modalities="T1w")
    assert (endings(found), found.notices, corrected(found)) == (["T1w", "dseg"], {}, "")
    assert endings(Collected(source, modalities="space-MNI_T1w")) == ["space-MNI_T1w", "space-MNI_dseg"]


@pytest.mark.parametrize("described", [(), ("",), ("rawdata",), ("derivatives",), ("rawdata", "derivatives")])
def test_rawdata_beside_derivatives(source, described):
    files = ["rawdata/sub-4/sub-4_dir-ax_ct.nii.gz", "derivatives/sub-4/sub-4_dir-ax_seg-vert_msk.nii.gz"]
    touch(source, *files, *(f"./{folder}/dataset_description.json" for folder in described))
    for options in ({}, {"modalities": "ct", "truth": "msk"}):
        found = Collected(source, **options)
        assert (found.layout, found.files, found.notices) == ("bids", {"sub-4": files}, {})


def test_a_subject_of_verse_may_have_two_scans_and_previews(source):
    for name in ("sub-4_split-a", "sub-4_split-b"):
        touch(source, f"rawdata/sub-4/{name}_ct.nii.gz", f"derivatives/sub-4/{name}_seg-vert_msk.nii.gz")
        touch(source, f"derivatives/sub-4/{name}_seg-vert_snp.png")
    found = Collected(source, truth="msk")
    assert {name: case.subject for name, case in found.cases.items()} == dict.fromkeys(
        ["sub-4_split-a", "sub-4_split-b"], "sub-4"
    )
    assert not found.notices and not found.faults


def test_without_a_description_other_layouts_keep_what_they_could_read(source):
    touch(source, "rawdata/sub-4/sub-4_ct.nii", "derivatives/sub-4/sub-4_ct_seg.nii")
    assert Collected(source, modalities="ct", truth="none").layout == "folders"
    touch(source, "rawdata/sub-4/sub-4_ct_mask.nii")
    assert Collected(source).layout == "pairs"
    (source / "cases.csv").write_text("case,ct\na,rawdata/sub-4/sub-4_ct.nii")
    assert Collected(source, truth="none").layout == "table"


def test_ome_tiff(source, out):
    pixels = np.arange(60, dtype=np.uint8).reshape(3, 4, 5)
    label = "derivatives/drawn/sub-1/micr/sub-1_sample-a_SPIM_seg.ome.tif"
    for path, values in {"sub-1/micr/sub-1_sample-a_SPIM.ome.tif": pixels, label: pixels % 2}.items():
        touch(source, path, "dataset_description.json")
        tifffile.imwrite(source / path, values, photometric="minisblack", metadata={"axes": "ZYX"})
    manifest = built(source, out, truth="seg", normalize="none", crop="none")
    case = voxelbeam.open(out)["sub-1_sample-a"]
    assert [channel.name for channel in manifest.channels] == ["SPIM"]
    assert np.array_equal(case.image[..., 0], pixels) and np.array_equal(case.label, pixels % 2)
    assert Collected(source, modalities="SPIM.ome", truth="SPIM_seg.ome").files == Collected(source).files


def test_the_nearest_table_whose_entities_a_label_has_names_its_classes(source):
    subject(source, ["T1w"], ["desc-a_dseg"])
    for place, (path, name) in enumerate(
        {
            "dseg.tsv": "top",
            "desc-a_dseg.tsv": "own",
            "sub-1/desc-b_dseg.tsv": "own",
            "sub-1/anat/sub-1_desc-a_dseg.tsv": "beside",
        }.items()
    ):
        (source / "derivatives/drawn" / path).write_text(
            f"index\tname\n1\t{'other' if place == 2 else name}\n"
        )
        assert Collected(source).collection.classes.names == {1: name}
    assert not Collected(source, truth="none").collection.classes.names


def test_tables_that_disagree_or_cannot_be_read(source):
    def with_table(text):
        (source / "derivatives/drawn/sub-2/sub-2_dseg.tsv").write_text(text)
        return Collected(source)

    for name in ("sub-1", "sub-2"):
        subject(source, ["T1w"], ["dseg"], name)
    (source / "derivatives/drawn/dseg.tsv").write_text("index\tname\n1\tliver\n")
    classes = with_table("name\tindex\nLiver\t1\ncortex\t2035\nn/a\t3\n").collection.classes
    assert (classes.names, classes.at_least) == ({1: "liver", 2035: "cortex"}, 0)
    for row in ("1\tspleen", "2\tliver"):
        with pytest.raises(DataError, match=r"sub-2_dseg.tsv(?s:.*)drawn/dseg.tsv has 1 for liver"):
            with_table(f"index\tname\n{row}\n")
    for text in ("id\tlabel\n1\tx\n", "index\tname\none\tx\n", "index\tname\n1\tx\n1\ty\n"):
        assert "sub-2_dseg.tsv" in with_table(text).notices["unread_class_names"]


def test_class_names_reach_the_manifest_and_a_rerun_says_so(source, out):
    values = np.arange(60, dtype=np.uint8).reshape(3, 4, 5)
    touch(source, "dataset_description.json")
    save(source / "sub-1/anat/sub-1_T1w.nii", values)
    save(source / "derivatives/drawn/sub-1/anat/sub-1_dseg.nii", values % 4)
    built(source, out)
    as_the_last_release_wrote_it(out)
    assert built(source, out).revision == 1
    (source / "derivatives/drawn/dseg.tsv").write_text(
        "index\tname\tcolor\n1\tGrey matter\t#ff0000\n2\tCSF\t\n"
    )
    with pytest.raises(DataError, match=r"dseg\.tsv now names the classes"):
        built(source, out)
    names = [label.name for label in built(source, out, overwrite=True).labels]
    assert names == ["background", "Grey matter", "CSF", "class 3"]


def test_real_microscopy(real_data, out):
    source = real_data / "clinical/bids_2d_sem"
    classes = "axon=seg-axon-manual,myelin=seg-myelin-manual"
    manifest = built(source, out, classes=classes, normalize="none", crop="none")
    assert [label.name for label in manifest.labels] == ["background", "axon", "myelin"]
    found = Collected(source, classes=classes, targets="species")
    (species,) = attach_targets(
        found.collection.cases, Metadata(found.recipe, found.collection.tables)
    ).targets
    assert species.words == ("rattus norvegicus",)
    case = voxelbeam.open(out)["sub-rat3_sample-data10"]
    assert (case.subject, np.bincount(case.label.ravel())[1:].tolist()) == ("sub-rat3", [131482, 165750])
    pixels = Image.open(source / "sub-rat3/micr/sub-rat3_sample-data10_SEM.png")
    assert np.array_equal(case.image[0, ..., 0], pixels)
