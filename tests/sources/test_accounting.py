"""Each file and column of a source is used, is litter, or is named."""

import os
import random

import pytest
from PIL import Image

from tests.scans import built, write_brains
from tests.sources.listings import Collected, case_folder, describe, touch
from tests.transforms.formats.legacy import older_records
from voxelbeam import DataError, UsageError


def brats(root):
    for name in ("HGG/Brats18_A_1", "LGG/Brats18_B_1"):
        case_folder(root, name)


def folders(root):
    touch(root, *(f"{case}/{role}.nii.gz" for case in ("a1", "b2") for role in ("ct", "mask")))
    return {"modalities": "ct", "truth": "mask"}


def flat_folder(root):
    touch(root, *(f"{case}_{role}.nrrd" for case in ("a1", "b2") for role in ("ct", "pet", "seg")))
    return {"modalities": "ct,pet"}


def pairs(root):
    touch(root, *(f"{side}/{case}.nii" for case in "ab" for side in ("images", "labels")))


def task(root):
    touch(root, "imagesTr/a_0000.nii.gz", "labelsTr/a.nii.gz", "imagesTs/b_0000.nii.gz")
    describe(root)


def listed_task(root):
    touch(root, "x/a.nii.gz", "y/a.nii.gz")
    describe(root, dataset={"a": {"images": ["x/a.nii.gz"], "label": "y/a.nii.gz"}})


def bids(root):
    touch(root, "dataset_description.json")
    for subject in ("sub-1", "sub-2"):
        touch(
            root,
            f"{subject}/anat/{subject}_T1w.nii.gz",
            f"derivatives/m/{subject}/anat/{subject}_dseg.nii.gz",
        )


def knees(root):
    touch(root, "a.im", "a.seg", "more/b.im", "more/b.seg")


def table(root):
    touch(root, "scans/1.nii", "scans/2.nii", "drawn/1.nii", "drawn/2.nii")
    (root / "t.csv").write_text("case,t1,label\na,scans/1.nii,drawn/1.nii\nb,scans/2.nii,drawn/2.nii\n")


def pictures(root):
    touch(root, "a.jpg", "more/b.png")


def records(root):
    older_records.write_brains(root)


SOURCES = [brats, folders, flat_folder, pairs, task, listed_task, bids, knees, table, pictures, records]
STRAYS = ["stray", "a1_t1", "x9_seg", "c_0000", "c", "sub-3_T1w", "sub-1_T2w", "a_mask", "ct", "a_0001"]
SUFFIXES = [".nii.gz", ".nii", ".nrrd", ".mha", ".h5", ".im", ".tif", ".png", ".mgz", ".zip", ".dcm", ""]


@pytest.mark.parametrize("write", SOURCES)
def test_a_clean_source_with_its_notes_has_nothing_to_account_for(source, write):
    options = write(source) or {}
    touch(source, "README", "LICENSE.txt", "survival.csv", "notes/paper.pdf", ".DS_Store", "__MACOSX/a.nii")
    found = Collected(source, **options)
    assert (found.collection.accounts, found.notices, found.faults) == ((), {}, {})


@pytest.mark.parametrize("write", SOURCES)
def test_a_stray_file_or_folder_is_used_or_named(source, write):
    options, draw = write(source) or {}, random.Random(write.__name__)
    places = sorted({source, *(path for path in source.rglob("*") if path.is_dir())})
    outcomes = set()
    for _ in range(80):
        folder = draw.choice(places) / draw.choice(["", "", "new", "images", "seg", "c3/deep"])
        stray = folder / (draw.choice(STRAYS) + draw.choice(SUFFIXES))
        if stray.exists() or (write is pictures and stray.suffix == ".dcm"):  # That would start a job.
            continue
        touch(folder, stray.name)
        try:
            found = Collected(source, **options)
        except (DataError, UsageError):
            outcomes.add("refused")
        else:
            cases = found.collection.cases
            is_used = any(file.path == str(stray) for case in cases for file in case.files)
            is_faulty = any(stray.name in fault for fault in found.faults.values())
            short = str(stray.relative_to(source))
            assert is_used or is_faulty or short in found.accounted() | found.accounted(extra=True), short
            if short in found.accounted():
                assert short in found.notices["left_out"]
            elif not is_used and not is_faulty and stray.suffix not in (".png", ".tif"):
                # Without a warning goes only what lies with a case, or bears a case's name.
                assert any(name in short for name in found.cases), short
            outcomes.add("used" if is_used else "named")
        stray.unlink()
    assert "named" in outcomes


def test_a_stray_column_is_used_or_named(source):
    table(source)
    touch(source, "x.nii", "x.png", "x.mgz")
    draw, lines = random.Random(0), (source / "t.csv").read_text().splitlines()
    for _ in range(60):
        heading = draw.choice(["Age", "mask", "seg", "Patient ID", "id", "t2", "notes", "", "fold"])
        cell, place = draw.choice(["x.nii", "x.png", "x.mgz", "7a", "p1"]), draw.randrange(4)
        rows = [line.split(",") for line in lines]
        for row, text in zip(rows, [heading, cell, cell], strict=True):
            row.insert(place, text)
        (source / "t.csv").write_text("\n".join(map(",".join, rows)))
        found = Collected(source / "t.csv")
        is_used = heading.lower() in found.collection.channels or found.cases["a"].subject == cell
        assert is_used != (f"t.csv: {heading or 'column'}" in found.notices.get("unused_columns", "")), rows


def test_the_warning_counts_by_reason_and_extras_give_none(source):
    brats(source)
    touch(source, "HGG/Brats18_A_1/pred_seg.nii.gz", "HGG/Brats18_A_1/old/t1.nii", "overview.png")
    found = Collected(source)
    assert (len(found.accounted(extra=True)), found.notices) == (3, {})
    touch(source, *(f"HGG/C{n}/T1w.nii" for n in range(7)), "rest.tar.gz", "x.mgz")
    found = Collected(source)
    assert len(found.accounted()) == 9
    for words in ("Left out 9 files", "layout brats (7): HGG/C0/T1w.nii", "…", "unpacked (1): rest.tar.gz"):
        assert words in found.notices["left_out"]


def test_many_pictures_are_no_previews(source):
    pairs(source)
    touch(source, *(f"photos/{number}.jpg" for number in range(21)))
    assert "--layout images builds (21)" in Collected(source).notices["left_out"]


def test_a_case_in_another_cases_folder_is_no_mere_extra(source):
    brats(source)
    touch(
        source, *(f"HGG/Brats18_A_1/Brats18_C_1_{role}.nii" for role in ("t1", "t2", "flair", "t1ce", "seg"))
    )
    assert set(Collected(source).accounted().values()) == {"whole cases in the folder of another"}


def test_files_that_a_table_reaches_through_a_link_are_used(source, tmp_path):
    touch(source, "a.nii")
    (tmp_path / "link").symlink_to(source)
    (source / "t.csv").write_text(f"case,t1\na,{tmp_path}/link/a.nii")
    assert Collected(source).collection.accounts == ()


def test_a_stray_name_that_is_not_utf8_can_be_stored(source):
    brats(source)
    touch(source, os.fsdecode(b"caf\xe9.nii"))
    assert "caf\\\\xe9.nii" in Collected(source).collection.accounts[0].model_dump_json()


def test_a_dataset_inside_the_source_is_not_the_users_scans(source):
    write_brains(source, 1)
    built(source, source / "out")
    touch(source, "out/restored/case0.nii.gz")
    older_records.write_brains(source / "out")
    assert Collected(source).notices == {}
    assert not any("restored" in files[0] for files in Collected(source, layout="pairs").files.values())


@pytest.mark.parametrize(
    ("names", "remedy"),
    [
        (["Task04.tar"], "Unpack Task04.tar"),
        (["a/imaging.nii", "a/segmentation.nii"], "--modalities imaging --truth segmentation"),
        (["1.nii", "2.nii"], "--truth none"),
        (["a.mgz"], "No format reads files such as a.mgz"),
        (["cases.xls"], "save it as .xlsx"),
    ],
)
def test_no_cases_says_what_to_do(source, names, remedy):
    touch(source, *names)
    with pytest.raises(DataError, match=f"(?s)No cases.*{remedy}"):
        Collected(source)


def test_pictures_of_which_few_have_a_mask_may_be_either(source):
    source.mkdir()
    for name in ("a", "b", "c", "a_mask"):
        Image.new("L", (4, 4)).save(source / f"{name}.png")
    with pytest.raises(UsageError, match=r"pairs .* and images .*--layout"):
        Collected(source)
    assert len(Collected(source, layout="images").cases) == 4


@pytest.mark.parametrize("name", ["brats2018", "Task04_Hippocampus"])
def test_public_data_gives_no_warning(real_data, name):
    found = Collected(real_data / name)
    assert (found.notices, found.collection.accounts, found.collection.corrections) == ({}, (), ())
