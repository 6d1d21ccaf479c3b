"""What a table's columns stand for, and the forms that a table comes in."""

import datetime

import h5py
import openpyxl
import pytest

from tests.sources.listings import Collected, case_folder, touch
from voxelbeam import DataError, Recipe, UsageError
from voxelbeam.sources.layouts import table as table_layout
from voxelbeam.sources.listing import Listing
from voxelbeam.sources.tables import read_table
from voxelbeam.text import read_text


def table(source, text, **options):
    touch(source, "i.nii", "m.nii", "n.nii")
    (source / "t.csv").write_text(text, "utf-8")
    return Collected(source / "t.csv", **options)


@pytest.mark.parametrize(
    "header", ["ID,PatientID,t2,Mask", "case_id,participant_id,t2,seg", "Case ID,Subject ID,t2,segmentation"]
)
def test_other_names(source, header):
    found = table(source, f"{header}\na,p,i.nii,m.nii")
    assert (found.files, found.cases["a"].subject, found.notices) == ({"a": ["i.nii", "m.nii"]}, "p", {})
    assert found.collection.channels == ("t2",)


def test_a_proper_name_or_a_flag_wins(source):
    text = "id,case,patient,subject,t2,mask,label\n1,a,x,p,i.nii,n.nii,m.nii"
    found = table(source, text)
    assert (found.files, found.cases["a"].subject) == ({"a": ["i.nii", "m.nii"]}, "p")
    assert found.notices["unused_columns"].endswith("id, patient, mask")
    assert table(source, text, truth="mask").files == {"a": ["i.nii", "n.nii"]}
    assert table(source, text, modalities="t2,mask").files == {"a": ["i.nii", "n.nii", "m.nii"]}
    assert table(source, text, truth="none").files == {"a": ["i.nii"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("case,t2,mask,seg\na,i.nii,m.nii,n.nii", "mask, seg.*--truth"),
        ("case,t2,label\na,i.nii,benign", "--targets label"),
        ("case,patient,subject_id,t2\na,1,1,i.nii\nb,1,2,i.nii", "group the cases differently"),
        ('case,t2,note\na,i.nii,"open\nb,i.nii,', "Line 2 opens a quote"),
    ],
)
def test_two_readings_stop_the_build(source, text, message):
    with pytest.raises((UsageError, DataError), match=message):
        table(source, text)


def test_the_subject_may_name_the_case(source):
    assert list(table(source, "patient_id,t2\np1,i.nii").cases) == ["p1"]


def test_a_broken_table_does_not_hand_its_files_to_another_layout(source):
    touch(source, "a.nii", "a_mask.nii")
    (source / "t.csv").write_text("case,subject,t2,label\n,p,a.nii,a_mask.nii")
    with pytest.raises(DataError, match="no case name"):
        Collected(source)


def test_another_programs_list_does_not_displace_a_layout(source):
    case_folder(source, "a")
    (source / "mine.csv").write_text("id,path\na,a/a_t1.nii.gz")
    found = Collected(source)
    assert (found.layout, list(found.accounted())) == ("brats", ["mine.csv"])


def test_cells_that_name_folders_or_one_file_of_several_volumes(source):
    touch(source, "masks/liver.nii", "masks/spleen.nii", "series/notes.txt")
    for name in ("series/IM1", "series/IM2"):
        (source / name).write_bytes(bytes(128) + b"DICM")
    (case,) = table(source, "case,ct,label\na,series,masks").cases.values()
    assert (case.images[0].format, len(case.images[0].files)) == ("dicom", 2)
    assert [label.structure for label in case.labels] == ["liver", "spleen"]
    h5py.File(source / "all.h5", "w").close()
    (case,) = table(source, "case,t1,t2,mask\na,all.h5,all.h5,all.h5").cases.values()
    assert [own.part for own in case.sources] == ["t1", "t2", "mask"]


def test_a_headers_data_file_is_not_followed_out_of_the_source(source, tmp_path):
    touch(tmp_path, "outside.raw", "source/inside.raw")
    header = "ObjectType = Image\nNDims = 3\nDimSize = 1 1 1\nElementType = MET_UCHAR\nElementDataFile = "
    (source / "a.mhd").write_text(header + "inside.raw\n")
    (source / "b.mhd").write_text(header + "../outside.raw\n")
    found = table(source, "case,ct\na,a.mhd\nb,b.mhd")
    assert (len(found.cases["a"].files), list(found.faults)) == (2, ["b"])


def test_a_workbook_reads_as_its_csv(source):
    touch(source, "i.nii")
    book = openpyxl.Workbook()
    book.active.append(["About this study"])
    sheet = book.create_sheet("cases")
    day = datetime.date(2024, 2, 1)
    for row in [
        ["Knees"],
        [],
        ["Case", "t2", "day", "dose"],
        ["007", "i.nii", day, 1.5],
        [8, "i.nii", None, 2.0],
    ]:
        sheet.append(row)
    sheet["A5"].number_format = "000"
    book.save(source / "t.xlsx")
    (source / "t.csv").write_text("Knees\n\nCase,t2,day,dose\n007,i.nii,2024-02-01,1.5\n008,i.nii,,2")
    assert read_table(str(source / "t.xlsx")).rows == read_table(str(source / "t.csv")).rows
    assert list(Collected(source / "t.xlsx").cases) == ["007", "008"]
    book.copy_worksheet(sheet)
    book.save(source / "t.xlsx")
    with pytest.raises(DataError, match="both hold such a table"):
        Collected(source / "t.xlsx")
    (source / "t.xlsx").write_text("case,t2")
    with pytest.raises(DataError, match="no Excel workbook"):
        Collected(source / "t.xlsx")


@pytest.mark.parametrize("word", ["Иван", "Ωmega", "é", "李", "Ünal", "محمد", ""])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_short_text_in_any_script(tmp_path, word, encoding):
    (tmp_path / "t").write_text(f"case,split\n{word},test\n", encoding)
    assert read_text(str(tmp_path / "t")) == f"case,split\n{word},test\n"


def test_the_table_of_a_dicom_download_is_a_note(source):
    touch(source, "study/series/1-1.dcm")
    (source / "metadata.csv").write_text(
        "Series UID,Subject ID,File Location,First\n1.2,p,./study/series,1-1.dcm"
    )
    assert table_layout.recognise(Listing.of([source]), Recipe()) is None
