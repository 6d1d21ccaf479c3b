"""Trees of DICOM and their index tables, from the command line to stored cases."""

import csv
import gzip
import shutil

import numpy as np
import pytest
from PIL import Image

import voxelbeam
from tests.dicom_files import (
    ACCESSION,
    BIRTH_DATE,
    NAME,
    box,
    catalogue_of,
    entries,
    instance,
    rtstruct,
    save,
    seg,
    series,
    structures,
    voxels_of,
    with_pixels,
    write,
    write_study,
)
from tests.scans import built, rows_of, shard_bytes
from tests.scans import save as save_nifti
from voxelbeam import Recipe, UsageError
from voxelbeam.cli import main
from voxelbeam.errors import DataError
from voxelbeam.manifest import Channel
from voxelbeam.pipelines import file_job, runners
from voxelbeam.pipelines.inheritance import check_channels
from voxelbeam.sources.dicom.cases import cases_of
from voxelbeam.sources.dicom.index_table import problem_of, read_rows, table_bytes
from voxelbeam.sources.dicom.selection import ChosenSeries
from voxelbeam.transforms.formats.dicom import header
from voxelbeam.transforms.formats.dicom.header import read_header
from voxelbeam.transforms.formats.dicom.series import sort_into_series
from voxelbeam.transforms.scan.settings import Inherited

RAW = {"normalize": "none", "crop": "none", "dtype": "float32"}
VOXELS = voxels_of()


def collected(source, **options):
    """The layout's cases, without running its job."""
    return cases_of(ChosenSeries(catalogue_of(source), (str(source),)), Recipe(**options))


def folders(sources):
    return [source.file.path.split("/")[-2] for source in sources]


def causes(collection):
    return [fault.cause + fault.remedy for case in collection.cases for fault in case.faults]


@pytest.fixture
def headers_read(monkeypatch):
    paths, read_start = [], header.read_start
    monkeypatch.setattr(header, "read_start", lambda file: paths.append(file.path) or read_start(file))
    return paths


def test_an_export_to_a_dataset_and_back_to_a_seg(cli, source, out, tmp_path):
    studies = {subject: write_study(source, subject, seed) for seed, subject in enumerate(["P1", "P2"])}
    write(
        source / "P1/ct",
        series(VOXELS[:1], name="top", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]),
        "top",
    )
    shutil.copy(voxelbeam.__file__, source / "viewer.exe")
    (source / "P1/key.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    manifest = built(source, out, **RAW)
    assert manifest.recipe.resolved["layout"] == "dicom"
    assert [label.name for label in manifest.labels] == ["background", "liver"]
    assert "localisers" in next(str(warning) for warning in manifest.warnings if warning.kind == "left_out")
    dataset = voxelbeam.open(out)
    for case_id in dataset.cases():
        case = dataset[case_id]
        _, voxels, mask = studies[case.subject]
        np.testing.assert_array_equal(case.image[..., 0], voxels)
        np.testing.assert_array_equal(case.label, mask)
        assert len(rows_of(out)[case_id]["files"]) <= 3
        (path,) = voxelbeam.restore(out, {case_id: case.label}, to=tmp_path / "seg", format="dicom-seg")
        np.testing.assert_equal(structures(path, source / case.subject / "ct"), ({"liver": mask}, {}))

    kept = tmp_path / "index"
    assert cli("index", source, "--to", kept / "series.csv")[0] == 0
    assert cli("report", out, "--to", kept / "report.html")[0] == 0
    for path in (path for path in [*out.rglob("*"), *kept.rglob("*")] if path.is_file()):
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert [
            secret for secret in (*NAME.split("^"), BIRTH_DATE, ACCESSION) if secret.encode() in data
        ] == []


@pytest.mark.slow
def test_shuffling_renaming_and_duplicating_changes_no_byte(source, out, tmp_path, monkeypatch):
    monkeypatch.setattr(file_job, "_FEWEST_FILES_FOR_PROCESSES", 20)
    for seed, subject in enumerate(["P1", "P2"]):
        write_study(source, subject, seed)
    built(source, out)
    files, random = sorted(source.rglob("*.dcm")) * 2, np.random.default_rng(0)
    for number, index in enumerate(random.permutation(len(files))):
        (folder := tmp_path / "mixed" / str(number % 3)).mkdir(parents=True, exist_ok=True)
        shutil.copy(files[index], folder / f"IM{number}")
    manifest = built(tmp_path / "mixed", tmp_path / "again", workers=2)
    assert shard_bytes(tmp_path / "again") == shard_bytes(out)
    assert "left_out" not in [warning.kind for warning in manifest.warnings]


def test_a_rerun_and_an_append_read_only_new_headers(cli, source, out, headers_read, monkeypatch):
    write_study(source, "P1")
    built(source, out, **RAW)
    first = set(rows_of(out))
    assert len(headers_read) == 6
    with monkeypatch.context() as patch:
        patch.delattr(runners, "run_graph")
        assert built(source, out, **RAW).fingerprint == voxelbeam.Manifest.load(out).fingerprint
    for seed, subject in enumerate(["P0", "P2"], 1):
        headers_read.clear()
        write_study(source, subject, seed)
        built(source, out, append=True)
        assert sorted(headers_read) == sorted(map(str, (source / subject).rglob("*.dcm")))
    assert sorted(rows_of(out)) == [one.id for one in catalogue_of(source).items if one.kind == "volume"]
    assert first < set(rows_of(out))
    assert [path.name for path in (out / ".index").iterdir()] == ["v4"]


def test_a_mended_file_is_read_again_and_a_spoilt_index_is_made_again(cli, source, out, headers_read):
    write_study(source)
    whole = (path := source / "P1/ct/4.dcm").read_bytes()
    path.write_bytes(whole[:300])
    status, _, error = cli("build", source, "--out", out)
    assert status == 1 and str(path) in error
    path.write_bytes(whole)
    headers_read.clear()
    assert cli("build", source, "--out", out)[0] == 0 and headers_read == [str(path)]
    for kept in (out / ".index").rglob("*.gz"):
        kept.write_bytes(kept.read_bytes()[:-9])
    assert "up to date" in cli("build", source, "--out", out)[2] and len(headers_read) == 7


def test_a_tree_without_dicom_runs_no_index_job(source, out):
    save_nifti(source / "a/a_t1.nii.gz", VOXELS)
    (source / "LICENSE").write_text("Free to use.")
    built(source, out, modalities="t1", truth="none")
    assert not (out / ".index").exists()


def test_the_kept_rows_of_an_index_are_built(cli, source, out, tmp_path, headers_read):
    slices, voxels, mask = write_study(source, name='=HYPERLINK("http://x");@SUM(1)')
    write(source / "thin", thin := series(voxels_of(1), name="thin"))
    save(rtstruct(thin, {"-vessel": [box(thin[0], 1, 1, 3, 3)]}, "thin plan"), source / "thin.dcm")
    save(rtstruct(slices, {"LIVER": [box(slices[0], 1, 1, 3, 3)]}, "draft"), source / "draft.dcm")
    table = tmp_path / "series.csv"
    assert "2 volumes: 2 CT\n3 labels: 3 RTSTRUCT" in cli("index", source, "--to", table)[1]
    rows = {row["description"]: row for row in csv.DictReader(table.read_text("utf-8-sig").splitlines())}
    assert sorted(rows) == ["'=HYPERLINK(\"http://x\");'@SUM(1)", "draft", "plan", "thin", "thin plan"]
    assert [rows["thin"][name] for name in ("shape", "spacing", "path")] == [
        "5×8×10",
        "2×0.5×0.75",
        "./source/thin",
    ]
    assert [rows["thin plan"][name] for name in ("structures", "belongs_to")] == [
        "'-vessel",
        rows["thin"]["item"],
    ]

    rows["plan"] |= {"Grade": "2,5", "subject": "P2"}
    # As a spreadsheet in a German locale saves it. The label of the deleted volume must not pass to the other.
    with table.open("w", encoding="cp1252", newline="") as file:
        writer = csv.DictWriter(file, [*rows["thin"], "split", "Prüfer", "Grade"], delimiter=";")
        writer.writeheader()
        writer.writerows(
            row | {"split": "Test"} for name, row in rows.items() if name not in ("thin", "draft")
        )
    headers_read.clear()
    manifest = built(table, out, targets="grade", **RAW)
    (case,) = map(voxelbeam.open(out).__getitem__, rows_of(out))
    np.testing.assert_equal((case.image[..., 0], case.label, case.split), (voxels, mask, "test"))
    assert headers_read == [] and case.targets == {"grade": 2.5}
    assert any("cells under subject differ" in str(warning) for warning in manifest.warnings)
    assert any(str(warning).endswith("series.csv: Prüfer") for warning in manifest.warnings)
    assert "--overwrite" in cli("index", source, "--to", table)[2] and "Prüfer" in table.read_text("cp1252")

    shutil.rmtree(tmp_path / ".series.index")
    built(table, tmp_path / "again", targets="grade", **RAW)
    assert shard_bytes(tmp_path / "again") == shard_bytes(out)
    shutil.rmtree(source / "P1/ct")
    with pytest.raises(DataError, match=r"(?s)series\.csv, line \d.*does not exist.*index again"):
        built(table, tmp_path / "third")


def test_belongs_to_settles_whose_label_it_is(cli, source, out, tmp_path):
    write(source / "thick", thick := series(VOXELS))
    write(source / "thin", series(voxels_of(1), name="thin"))
    save(rtstruct(thick, {"lung": [box(thick[0], 1, 1, 3, 3)]}, refers=False), source / "rs.dcm")
    table = tmp_path / "series.csv"
    assert "1 row with a problem" in cli("index", source, "--to", table)[1]
    rows = {row["description"]: row for row in csv.DictReader(table.read_text("utf-8-sig").splitlines())}

    def build_with(owner):
        lines = [f"{row['item']},,{row['path']},{owner * (name == 'plan')}" for name, row in rows.items()]
        table.write_text("\n".join(["Item,Kind,Path,Belongs To", *lines]))
        return cli("build", table, "--out", out, "--skip-bad")

    assert "Its belongs_to is 'thin'" in build_with("thin")[2]
    assert build_with(rows["thin"]["item"])[0] == 0
    assert list(rows_of(out)) == [rows["thin"]["item"]]


def test_a_tables_cells_may_name_a_series_folder_and_a_label_file(source, out, tmp_path):
    _, voxels, mask = write_study(source)
    (source / "cases.csv").write_text("case,ct,label\na,P1/ct,P1/rs/1-1.dcm\n")
    built(source / "cases.csv", out, **RAW)
    case = voxelbeam.open(out)["a"]
    np.testing.assert_equal((case.image[..., 0], case.label), (voxels, mask))

    affine = np.array([[-0.75, 0, 0, 10], [0, -0.5, 0, -20], [0, 0, 2, 30], [0, 0, 0, 1]])
    save_nifti(source / "ct.nii.gz", voxels.T, affine)
    (source / "cases.csv").write_text("case,ct,label\na,ct.nii.gz,P1/rs/1-1.dcm\n")
    built(source / "cases.csv", tmp_path / "nifti", **RAW)
    assert shard_bytes(tmp_path / "nifti") == shard_bytes(out)
    np.testing.assert_array_equal(case.affine, affine)


def test_modalities_pick_a_studys_volumes(source):
    for name, modality in [
        ("ct", "CT"),
        ("AX T1_TSE", "MR"),
        ("ax T2 FLAIR", "MR"),
        ("ax T10", "MR"),
        ("wb", "PT"),
    ]:
        write(source / name, series(VOXELS, modality, name=name))
    with pytest.raises(UsageError, match=r"CT \(1 volume\), MR \(3 volumes\), PT \(1 volume\).*--modalities"):
        collected(source)
    collection = collected(source, modalities="flair,pet,t1,CT")
    assert [folders(case.images) for case in collection.cases] == [["ax T2 FLAIR", "wb", "AX T1_TSE", "ct"]]
    assert collection.methods == (None, None, None, "global")
    assert {path.split("/")[-2] for path in collection.left_out} == {"ax T10"}
    for names, count in [("MR", "3 volumes"), ("dwi", "no volume"), ("t2,flair", "another channel's volume")]:
        (cause,) = causes(collected(source, modalities=names))
        assert f"names {count}" in cause and "MR 'ax T10'" in cause and "PT 'wb'" in cause


def test_which_labels_a_case_takes(source):
    ct, pet, mr = (series(VOXELS, name, name=name) for name in ("CT", "PT", "MR"))
    for name, slices in (("ct", ct), ("pet", pet), ("mr", mr)):
        write(source / name, slices)
    save(seg(ct, {"liver": VOXELS > 0}), source / "ct seg/1.dcm")
    save(rtstruct(ct, {"lung": [box(ct[0], 1, 1, 3, 3)]}), source / "ct rs/1.dcm")
    save(seg(pet, {"liver": VOXELS > 9}), source / "pet seg/1.dcm")

    def labels(**options):
        (case,) = collected(source, **options).cases
        return sorted(folders(case.labels)), bool(case.no_label)

    assert (
        labels(modalities="CT,PT") == labels(modalities="PT,CT", align="ct") == (["ct rs", "ct seg"], False)
    )
    assert labels(modalities="PT,CT") == labels(modalities="MR,PT") == (["pet seg"], False)
    assert labels(modalities="CT", truth="rtstruct") == (["ct rs"], False)
    assert (
        "that --truth does not pick" in collected(source, modalities="CT", truth="x").cases[0].no_label.cause
    )
    assert labels(modalities="MR") == ([], True) and labels(modalities="CT", truth="none") == ([], False)
    save(rtstruct(ct, {" Liver": [box(ct[0], 1, 1, 3, 3)]}, "second"), source / "second/1.dcm")
    (cause,) = causes(collected(source, modalities="CT"))
    assert "has a structure called" in cause and "voxelbeam index" in cause


def test_a_label_without_references_goes_by_its_frame_of_reference(source):
    space = {"FrameOfReferenceUID": "1.2.3"}  # As some anonymisers give to everybody.
    for subject in ("P1", "P2"):
        write(source / subject, slices := series(VOXELS, subject=subject, **space))
    save(rtstruct(slices, {"lung": [box(slices[0], 1, 1, 3, 3)]}, refers=False), source / "rs/1.dcm")
    assert [(case.subject, len(case.labels)) for case in collected(source).cases] == [("P1", 0), ("P2", 1)]
    write(source / "thin", series(VOXELS, subject="P2", name="thin", **space))
    assert ["belongs_to" in cause for cause in causes(collected(source))] == [True, True]
    assert [len(case.labels) for case in collected(source, modalities="thin").cases] == [0, 1]


def test_a_label_goes_to_the_echo_that_it_refers_to(source):
    for echo in (1, 2):
        slices = series(VOXELS, "MR", EchoTime=echo)
        for number, one in enumerate(slices):
            one.SOPInstanceUID = f"1.2.{echo}.{number}"
        write(source / f"echo{echo}", slices)
    save(seg(slices, {"liver": VOXELS > 0}), source / "seg/1.dcm")
    assert {folders(case.images)[0]: len(case.labels) for case in collected(source).cases} == {
        "echo1": 0,
        "echo2": 1,
    }


def test_a_ruined_label_file_is_a_fault_of_its_own(source):
    write_study(source)
    (source / "P1/other").mkdir()
    (source / "P1/other/1-1.dcm").write_bytes((source / "P1/rs/1-1.dcm").read_bytes()[:-30])
    assert [fault.file for case in collected(source).cases for fault in case.faults] == [
        f"{source}/P1/other/1-1.dcm"
    ]


def test_a_hostile_patient_id_stays_out_of_file_names(source):
    write(source, series(VOXELS, subject="../../=x y"))
    (case,) = collected(source).cases
    assert case.subject == "../../=x y" and case.case_id.startswith("x-y_CT_")


def test_no_cases_says_what_was_found(source):
    write(source, series(VOXELS, name="Topogram 0.6"))
    with pytest.raises(DataError, match=r"(?s)No cases.*5 files: localisers"):
        collected(source)


@pytest.mark.parametrize("edited", ["slice", "seg"])
def test_files_with_one_header_and_other_pixels_are_no_copies(source, edited):
    for folder, voxels in (("first", VOXELS), ("second", np.where(VOXELS[-1, -1, -1] == VOXELS, -1, VOXELS))):
        write(source / folder, slices := series(voxels if edited == "slice" else VOXELS))
        save(
            seg(slices, {"liver": (voxels if edited == "seg" else VOXELS) == -1}), source / folder / "seg.dcm"
        )
    (cause,) = causes(collected(source))
    assert "pixels differ" in cause and ("second/seg.dcm" if edited == "seg" else "second/4.dcm") in cause


def test_a_channel_takes_no_volume_of_another_modality_unnoticed(source):
    for subject, modality, name in [("P1", "CT", "chest"), ("P1", "PT", "wb"), ("P2", "MR", "chest")]:
        write(source / subject / modality, series(VOXELS, modality, subject=subject, name=name))
    assert [one.kind for one in collected(source, modalities="chest").notices] == ["mixed_modalities"]

    def compared(subject, modalities, *earlier):
        channels = tuple(Channel.model_construct(name=name, ct=name == "CT") for name in earlier)
        collection = collected(source / subject, modalities=modalities)
        return check_channels(collection, Inherited("earlier", channels), Recipe(modalities=modalities))

    assert compared("P1", "chest,pet", "CT", "PT") == []
    for wrong in [("P1", "wb,chest", "CT", "PT"), ("P1", "PT", "CT"), ("P2", None, "CT")]:
        with pytest.raises(UsageError, match=r"channel CT would take volumes of the Modality (PT|MR)"):
            compared(*wrong)


def test_a_picture_lies_on_a_dicom_image_and_a_strangers_file_is_told(source, out, tmp_path):
    mask = VOXELS[0] > 0
    write(source, series(VOXELS[:1], orientation=(0, -1, 0, 1, 0, 0)), "turned")
    write(source, series(VOXELS[1:2], "DX"), "radiograph")
    Image.fromarray(mask).save(source / "mask.png")
    write(source, series(VOXELS[2:3], "DX", subject="P2"), "stranger")
    rows = ["a,turned0.dcm,turned0.dcm", "b,radiograph0.dcm,stranger0.dcm"]
    (source / "cases.csv").write_text("\n".join(["case,one,two,mask", *(f"{row},mask.png" for row in rows)]))
    warned = {one.kind: one for one in built(source / "cases.csv", out, **RAW).warnings}
    assert warned["unrelated_files"].count == 1
    assert rows_of(out)["b"]["warnings"]["unrelated_files"] == "2 frames of reference, 2 patients"
    turned = voxelbeam.open(out)["a"]
    np.testing.assert_array_equal(turned.label, turned.image[..., 0] > 0)
    (path,) = voxelbeam.restore(out, {"a": turned.label}, to=tmp_path / "results")
    np.testing.assert_array_equal(np.array(Image.open(path)), mask * 255)


@pytest.mark.parametrize("element", ["PatientID", "StudyInstanceUID"])
@pytest.mark.parametrize("part", [[4], [0, 1], [2], [1, 3]])
def test_a_series_that_two_patients_or_studies_share_is_a_fault(source, element, part):
    slices = series(VOXELS)
    for index in part:
        setattr(slices[index], element, "1.2")
    write(source, slices)
    assert [element in cause for cause in causes(collected(source))] == [True, True]


@pytest.mark.parametrize("depths", [(30, 30), (30, 31), (30, 60), (30, 40, 33)])
def test_patients_whose_series_have_one_uid_still_build(source, depths):
    for number, depth in enumerate(depths):
        slices = series(VOXELS, subject=f"P{number}", origin=(0, 0, depth), SeriesInstanceUID="1.2.3")
        write(source / str(number), slices)
    collection = collected(source)
    assert (len(collection.cases), causes(collection), collection.notices) == (len(depths), [], ())


@pytest.mark.parametrize("other", [{"name": "arterial"}, {"subject": "P2", "SeriesInstanceUID": "1.2.3"}])
def test_a_label_of_an_absent_series_or_another_patient_is_told(source, other):
    write(source / "ct", series(VOXELS, name="venous", SeriesInstanceUID="1.2.3"))
    save(seg(series(VOXELS, **other), {"liver": VOXELS > 0}), source / "seg.dcm")
    collection = collected(source)
    (warning,) = collection.notices
    assert len(collection.cases[0].labels) == 1 and warning.cases == (collection.cases[0].case_id,)
    assert "seg.dcm" in warning.message
    catalogue = catalogue_of(source)
    assert [bool(problem_of(item, catalogue.owners.get(item.id))) for item in catalogue.items] == [
        False,
        True,
    ]


def test_a_label_does_not_go_to_two_studies_that_reuse_a_uid(source):
    for study in (1, 2):
        write(source / str(study), series(VOXELS, study=study, SeriesInstanceUID="1.2.3"))
    save(seg(series(VOXELS, study=3, SeriesInstanceUID="1.2.3"), {"liver": VOXELS > 0}), source / "seg.dcm")
    assert ["belongs_to" in cause for cause in causes(collected(source))] == [True, True]


def test_a_label_does_not_go_to_two_radiographs(source):
    views = [with_pixels(instance("DX", "P1", 1, "chest", number), VOXELS[number]) for number in (0, 1)]
    write(source, views)
    save(seg(series(VOXELS[:1]), {"lung": VOXELS > 0}, refers_to=views), source / "seg.dcm")
    assert ["belongs_to" in cause for cause in causes(collected(source))] == [True, True]


def test_ruined_files_of_one_name_are_each_a_fault(source):
    write_study(source)
    for subject in ("P2", "P3"):
        (source / subject / "ct").mkdir(parents=True)
        (source / subject / "ct/1.dcm").touch()
    assert len(causes(collected(source))) == 2


@pytest.mark.parametrize("target", ["description", "grade"])
def test_a_target_that_an_index_lacks_names_the_index(source, tmp_path, target):
    write_study(source)
    found, table = sort_into_series(map(read_header, entries(source))), tmp_path / "series.csv"
    table.write_bytes(table_bytes(str(table), found, catalogue := catalogue_of(source)))
    rows, recipe = {row.item: row for row in read_rows(str(table))}, Recipe(targets=target)
    with pytest.raises(UsageError, match=rf"series\.csv has no added column {target}.*heading of your own"):
        cases_of(ChosenSeries(catalogue, (str(table),), rows), recipe)


def test_check_does_not_blame_the_split_for_faulty_cases(source, capsys):
    paths = write(source, series(VOXELS))
    paths[2].unlink()
    assert main(["check", str(source)]) == 1
    printed = capsys.readouterr().out
    assert "A slice is missing" in printed and "train split" not in printed


def test_an_append_tells_of_a_structure_that_a_known_case_has_gained(source, out):
    slices, _, _ = write_study(source)
    built(source, out, **RAW)
    rois = {"liver": [box(one, 3, 2, 8, 6) for one in slices[1:3]], "spleen": [box(slices[0], 1, 1, 3, 3)]}
    save(rtstruct(slices, rois), source / "P1/rs/1-1.dcm")
    manifest = built(source, out, append=True)
    assert [(w.kind, w.details) for w in manifest.warnings] == [("unmatched_structures", ("spleen",))]
    assert next(iter(rows_of(out).values()))["warnings"] == {"unmatched_structures": "spleen"}


@pytest.mark.parametrize(("subjects", "count"), [(["", "", "P1"], 2), (["", "P1", "P2"], 0)])
def test_studies_that_may_be_one_unnamed_patients_are_named(source, out, subjects, count):
    for number, subject in enumerate(subjects):
        write(source / str(number), series(voxels_of(number), subject=subject, study=f"1.2.{number}"))
    warnings = built(source, out).warnings
    assert len({row["subject"] for row in rows_of(out).values()}) == 3
    assert sum(warning.count for warning in warnings if warning.kind == "unknown_patients") == count


def test_a_label_that_belongs_to_gives_to_another_patient_is_named(cli, source, out, tmp_path):
    for number, subject in enumerate(("P1", "P2")):
        write_study(source, subject, number)
    cli("index", source, "--to", table := tmp_path / "series.csv")
    assert "may not belong" not in cli("check", table)[2]
    with table.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    first, second = (row for row in rows if row["kind"] == "label")
    first["belongs_to"], second["belongs_to"] = second["belongs_to"], first["belongs_to"]
    with table.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    (warning,) = (one for one in built(table, out).warnings if one.kind == "doubted_labels")
    assert warning.count == 2 and "another patient's volume" in warning.message
