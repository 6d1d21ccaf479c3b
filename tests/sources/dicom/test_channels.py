"""Choosing each study's channels: by patterns, by an index's cells, by frames, and on request."""

import csv

import nibabel
import numpy as np
import pytest
from pydicom import uid

import voxelbeam
from tests.dicom_files import (
    box,
    enhanced,
    instance,
    item,
    repeated,
    rtstruct,
    save,
    seg,
    series,
    voxels_of,
    with_pixels,
    write,
    write_study,
)
from tests.scans import built, manifest_of, rows_of
from tests.sources.dicom.test_builds import RAW, causes, collected
from voxelbeam import UsageError
from voxelbeam.errors import DataError

SHAPE = (3, 8, 10)


def write_sites(source, *studies):
    """A subject for each list of descriptions. Returns the voxels by subject and description."""
    made = {}
    for number, descriptions in enumerate(studies):
        for name in descriptions:
            voxels = made[f"P{number}", name] = voxels_of(len(made), SHAPE)
            write(
                source / f"P{number}", series(voxels, "MR", subject=f"P{number}", name=name), f"{len(made)}-"
            )
    return made


def write_frames(source, values, name="dwi", subject="P0", keyword="DiffusionBValue", modality="MR"):
    """Returns each frame's slices, and their voxels."""
    frames = [voxels_of(100 + number, SHAPE) for number in range(len(values))]
    slices = [
        repeated(
            series(voxels, modality, subject=subject, name=name, **{"AcquisitionNumber": n, keyword: value}),
            n,
        )
        for n, (voxels, value) in enumerate(zip(frames, values, strict=True))
    ]
    write(source / subject / name, [one for frame in slices for one in frame])
    return slices, frames


def taken(collection):
    return [[source.description for source in case.images] for case in collection.cases]


def channels_of(out, case_id):
    return list(np.moveaxis(voxelbeam.open(out)[case_id].image, -1, 0))


def edit_index(path, cells):
    """`cells(row)` gives a row's new cells."""
    with path.open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    with path.open("w") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row | cells(row) for row in rows)


def test_a_study_whose_descriptions_differ_between_sites(source, out, tmp_path):
    sites = [("t2_tse_tra", "ep2d_diff_ADC"), ("Ax T2 FRFSE", "Apparent Diffusion Coefficient (mm2/s)", "T1")]
    made = write_sites(source, *sites)
    manifest = built(source, out, modalities="adc=*ADC*|Apparent*,t2", **RAW)
    assert [channel.name for channel in manifest.channels] == ["adc", "t2"]
    for number, case_id in enumerate(sorted(rows_of(out))):
        np.testing.assert_equal(
            channels_of(out, case_id), [made[f"P{number}", sites[number][n]] for n in (1, 0)]
        )

    write_sites(tmp_path / "later", (), (), ("dADC", "T2W"))
    with pytest.raises(DataError, match="t2 names no volume"):
        built(tmp_path / "later", out, append=True)
    built(tmp_path / "later", out, append=True, modalities="adc=*ADC*,t2=T2*")
    assert len(rows_of(out)) == 3

    for name in ("adc", "t2"):  # The names hold for files too, which have no descriptions.
        (folder := tmp_path / "files/new").mkdir(parents=True, exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(voxels_of(len(name)), np.eye(4)), folder / f"{name}.nii")
    assert built(tmp_path / "files", tmp_path / "new", fit_from=out).splits["test"].cases == 1


@pytest.mark.parametrize(
    ("asked", "descriptions", "picked"),
    [
        ("dyn_3d", ["Ph1/dyn 3d", "dyn 3d"], "dyn 3d"),
        ("adc=*ADC*|adc", ["eADC", "ADC"], "ADC"),
        ("t2=T2W|t2_tse", ["AX T2 TSE", "T2 FLAIR"], "AX T2 TSE"),
        ("a=T2*", ["T2*", "T2 TSE"], "T2*"),
        ("T2*", ["ax t2*", "T2W"], "ax t2*"),
        ("*ADC*", ["dADC", "T2"], "dADC"),
        ("b=1000", ["DWI b=1000", "DWI b=0 of 1000"], "DWI b=1000"),
        ("T1+C", ["T1 +C", "T1-C"], "T1 +C"),
        ("T1-C", ["T1+C", "T1-C"], "T1-C"),
        ("t2", ["T2*", "T2"], "T2"),
        ("any=MRI", ["T1"], "T1"),
    ],
)
def test_the_closest_match_wins(source, asked, descriptions, picked):
    write_sites(source, descriptions)
    assert taken(collected(source, modalities=asked)) == [[picked]]


@pytest.mark.parametrize(
    ("asked", "descriptions", "count"),
    [("t2", ["T2*", "T2 TSE"], "2 volumes"), ("T1+C", ["T1-C"], "no volume")],
)
def test_a_sign_is_not_passed_over(source, asked, descriptions, count):
    write_sites(source, descriptions, [asked])
    (cause,) = causes(collected(source, modalities=asked))
    assert f"names {count}" in cause


def test_the_names_that_a_message_gives_to_frames_work(source, out, tmp_path):
    _, frames = write_frames(source, [1, 2], "DCE T1", keyword="TemporalPositionIdentifier")
    write_sites(source, ["T2 TSE"])
    with pytest.raises(DataError, match="--modalities DCE_T1_t1,DCE_T1_t2"):
        built(source, out, modalities="t1,t2")
    built(source, out, modalities="DCE_T1_t1,DCE_T1_t2", **RAW)
    np.testing.assert_equal(channels_of(out, *rows_of(out)), frames)

    write_frames(tmp_path / "first", [0, 1000])
    _, frames = write_frames(tmp_path / "later", [1000, 0])
    built(tmp_path / "first", out, frames="channels", overwrite=True, **RAW)
    with pytest.raises(UsageError, match=r"channels MR_b0, MR_b1000.*--modalities"):
        built(tmp_path / "later", tmp_path / "new", fit_from=out)
    built(tmp_path / "later", tmp_path / "new", fit_from=out, modalities="MR_b0,MR_b1000")
    np.testing.assert_equal(channels_of(tmp_path / "new", *rows_of(tmp_path / "new")), frames[::-1])


def test_a_pattern_that_takes_two_is_a_fault_that_lists_them(source):
    write_sites(source, ["ADC map", "eADC"])
    (cause,) = causes(collected(source, modalities="adc=*ADC*"))
    assert "adc=*ADC* names 2 volumes" in cause and "'eADC'" in cause


@pytest.mark.parametrize("asked", ["adc=", "=ADC", "a=x||y", "a=T1,A=T2"])
def test_patterns_that_cannot_be_meant(source, asked):
    write_sites(source, ["T1", "T2"])
    with pytest.raises(UsageError, match="--modalities"):
        collected(source, modalities=asked)


def test_the_indexs_cells_win_and_join_studies(cli, source, out, tmp_path):
    made = write_sites(source, ["t2", "t2 again", "map"], ["t2", "adc"])
    write(source / "later", series(later := voxels_of(9, SHAPE), "MR", subject="P1", study=2, name="other"))
    cli("index", source, "--to", table := tmp_path / "series.csv")
    status, _, errors = cli("build", table, "--out", out, "--modalities", "t2,adc")
    assert status == 1 and "under channel" in errors and "Write a table" not in errors

    cells = {"t2 again": {"channel": "T2"}, "map": {"channel": "adc"}, "other": {"channel": "adc"}}
    edit_index(table, lambda row: {"case": f"of {row['subject']}"} | cells.get(row["description"], {}))
    manifest = built(table, out, modalities="t2,adc", **RAW)
    np.testing.assert_equal(channels_of(out, "of P0"), [made["P0", "t2 again"], made["P0", "map"]])
    np.testing.assert_equal(channels_of(out, "of P1"), [made["P1", "t2"], later])
    assert "rows_not_taken" not in [warning.kind for warning in manifest.warnings]
    (warning,) = built(table, out, modalities="t2", overwrite=True, **RAW).warnings
    assert warning.kind == "rows_not_taken" and "(adc)" in warning.message

    manifest = built(table, out, overwrite=True, **RAW)
    assert [channel.name for channel in manifest.channels] == ["adc", "T2"]
    np.testing.assert_equal(channels_of(out, "of P1"), [later, made["P1", "t2"]])


def test_case_cells_name_volumes_and_give_labels(cli, source, out, tmp_path):
    write(source / "ct", slices := series(voxels_of(0, SHAPE)))
    lost = series(voxels_of(0, SHAPE), study=2, name="gone")
    save(rtstruct(lost, {"liver": [box(slices[1], 1, 1, 4, 5)]}), source / "rs.dcm")
    cli("index", source, "--to", table := tmp_path / "series.csv")
    edit_index(table, lambda row: {"case": "mine"})
    built(table, out, **RAW)
    assert voxelbeam.open(out)["mine"].label.sum() == 12


@pytest.mark.parametrize(
    ("cells", "message"),
    [({"case": "one"}, "one has MR .*, and no channels"), ({"channel": "t2"}, "t2 stands under channel for")],
)
def test_cells_that_contradict_each_other(cli, source, out, tmp_path, cells, message):
    write_sites(source, ["a", "b"])
    cli("index", source, "--to", table := tmp_path / "series.csv")
    edit_index(table, lambda row: cells)
    with pytest.raises(DataError, match=rf"(?s)series.csv, line \d.*{message}"):
        built(table, out)


def test_who_builds_an_index_is_told_to_edit_it_and_not_to_write_one(cli, source, out, tmp_path):
    made = write_sites(source, ["t2 first", "t2 again"])
    with pytest.raises(DataError, match="Write a table with voxelbeam index"):
        built(source, out, modalities="t2")
    cli("index", source, "--to", table := tmp_path / "series.csv")
    with pytest.raises(DataError, match=r"In \S+series.csv, .*channel") as error:
        built(table, out, modalities="t2")
    assert "voxelbeam index" not in str(error.value)
    edit_index(table, lambda row: {"channel": "t2" * ("again" in row["description"])})
    built(table, out, modalities="t2", **RAW)
    np.testing.assert_equal(channels_of(out, *rows_of(out)), [made["P0", "t2 again"]])


def test_frames_are_a_fault_whose_every_remedy_works(source, out):
    _, frames = write_frames(source, [0, 1000])
    with pytest.raises(DataError, match=r"(?s)2 frames: b0, b1000.*--frames.*--modalities b0,b1000") as error:
        built(source, out)
    assert "time series" not in str(error.value)
    for options, names in (
        ({"frames": "channels"}, ["MR_b0", "MR_b1000"]),
        ({"modalities": "b0,b1000"}, None),
    ):
        manifest = built(source, out, overwrite=True, **RAW | options)
        assert [channel.name for channel in manifest.channels] == (names or ["b0", "b1000"])
        np.testing.assert_equal(channels_of(out, *rows_of(out)), frames)
    built(source, out, overwrite=True, frames="cases", **RAW)
    assert [(name.rpartition("_")[2], row["subject"]) for name, row in sorted(rows_of(out).items())] == [
        ("b0", "P0"),
        ("b1000", "P0"),
    ]
    np.testing.assert_equal([channels_of(out, name)[0] for name in sorted(rows_of(out))], frames)


def test_frames_beside_a_channel_without_any(source):
    write_frames(source, [0, 1000])
    write_sites(source, ["t2"])
    as_channels = collected(source, modalities="dwi,t2", frames="channels")
    assert as_channels.channels == ("dwi_b0", "dwi_b1000", "t2")
    assert taken(as_channels) == [["dwi (b0)", "dwi (b1000)", "t2"]]
    assert taken(collected(source, modalities="t2,dwi", frames="cases")) == [
        ["t2", "dwi (b0)"],
        ["t2", "dwi (b1000)"],
    ]
    assert taken(collected(source, modalities="t2")) == [["t2"]]


def test_channels_need_as_many_frames_and_warn_of_other_b_values(source):
    for subject, values in {"A": [0, 1000], "B": [0, 1000], "C": [0, 800], "D": [0, 50, 1000]}.items():
        write_frames(source, values, subject=subject)
    collection = collected(source, frames="channels")
    assert collection.channels == ("MR_t1", "MR_t2")
    assert [case.subject for case in collection.cases if case.faults] == ["D"]
    assert [(one.kind, one.cases[0][0]) for one in collection.notices] == [("other_frames", "C")]


def test_t2_is_a_sequence_before_it_is_a_second_frame(source):
    for subject in ("P0", "P1"):
        write_frames(source, [1, 2, 3], "T1 dyn", subject, "TemporalPositionIdentifier")
    assert taken(collected(source, modalities="t3,t1")) == [["T1 dyn (t3)", "T1 dyn (t1)"]] * 2
    assert "--frames" in causes(collected(source, modalities="t1"))[0]
    assert collected(source, modalities="t1", frames="channels").channels == ("t1_t1", "t1_t2", "t1_t3")
    write_sites(source, ["ax T2"])
    for asked in ("t2", "static=T2|T2W"):
        collection = collected(source, modalities=asked)
        assert taken(collection) == [["ax T2"], []] and "names no volume" in causes(collection)[0]
    assert taken(collected(source, modalities="dyn_t2")) == [["T1 dyn (t2)"]] * 2


def test_the_phases_of_a_ct_are_each_a_ct_and_can_be_appended(source, out, tmp_path):
    slices, _ = write_frames(source, [1, 2], "liver", keyword="AcquisitionNumber", modality="CT")
    save(rtstruct(slices[1], {"liver": [box(slices[1][1], 1, 1, 4, 5)]}), source / "rs.dcm")
    manifest = built(source, out, frames="channels")
    assert [(one.name, one.normalize, one.ct) for one in manifest.channels] == [
        ("CT_t1", "ct", True),
        ("CT_t2", "ct", True),
    ]
    write_frames(tmp_path / "new", [1, 2], "liver", "P1", "AcquisitionNumber", "CT")
    assert built(tmp_path / "new", tmp_path / "fitted", fit_from=out).splits["test"].cases == 1


@pytest.mark.parametrize("form", ["rtstruct", "seg", "enhanced"])
def test_each_frames_case_takes_its_own_part_of_a_label(source, out, form):
    slices, _ = write_frames(source, [0, 1, 2], "cine", keyword="TemporalPositionIdentifier")
    images = [one for frame in slices for one in frame]
    references = [item(ReferencedSOPInstanceUID=one.SOPInstanceUID) for one in images]
    masks = np.zeros((9, *SHAPE[1:]), bool)
    masks[1, 1:5, 1:4], masks[7, 2:4, 2:4] = True, True
    if form == "enhanced":
        for path in source.rglob("*.dcm"):
            path.unlink()
        save(whole := enhanced(images), source / "cine.dcm")
        references = [
            item(ReferencedSOPInstanceUID=whole.SOPInstanceUID, ReferencedFrameNumber=n + 1) for n in range(9)
        ]
    if form == "rtstruct":
        label = rtstruct(images, {"blood": [box(images[1], 1, 1, 4, 5), box(images[7], 2, 2, 4, 4)]})
        for contour, index in zip(label.ROIContourSequence[0].ContourSequence, (1, 7), strict=True):
            contour.ContourImageSequence = [references[index]]
    else:
        label = seg(images, {"blood": masks}, choose=lambda frames: [frames[1], frames[7]])
        for groups, index in zip(label.PerFrameFunctionalGroupsSequence, (1, 7), strict=True):
            groups.DerivationImageSequence = [item(SourceImageSequence=[references[index]])]
    save(label, source / "label.dcm")
    manifest = built(source, out, frames="cases", unlabelled="test", **RAW)
    dataset = voxelbeam.open(out)
    labels = [dataset[name].label for name in sorted(dataset.cases())]
    np.testing.assert_equal(labels, [masks[:3], None, masks[6:]])
    assert "label_for_all_frames" not in [warning.kind for warning in manifest.warnings]
    assert "pooled" in str(collected(source, frames="channels").notices)


def test_a_label_of_a_whole_series_goes_with_each_frame_and_a_warning(source):
    slices, _ = write_frames(source, [0, 1000])
    save(rtstruct([*slices[0], *slices[1]], {"lesion": [box(slices[0][1], 1, 1, 4, 5)]}), source / "rs.dcm")
    collection = collected(source, frames="cases")
    assert [len(case.labels) for case in collection.cases] == [1, 1]
    assert [one.kind for one in collection.notices] == ["label_for_all_frames"]


def test_frames_of_a_file_that_are_not_picked_are_named(source):
    slices, _ = write_frames(source.with_name("classic"), [1, 2, 3], keyword="TemporalPositionIdentifier")
    save(enhanced([one for frame in slices for one in frame]), source / "all.dcm")
    (warning,) = collected(source, modalities="t1,t3").notices
    assert "dwi (t2)" in warning.message


@pytest.mark.parametrize("name", ["ge_dti/002", "philips_fmri/001", "philips_enhanced_fmri/001"])
@pytest.mark.parametrize("way", ["tree", "table"])
def test_real_frames_equal_their_references(real_data, out, tmp_path, name, way):
    source = real_data / "clinical/mr_frames" / name
    (tmp_path / "theirs.csv").write_text(f"case,mr\none,{source}_ground_truth.nii.gz\n")
    built(tmp_path / "theirs.csv", tmp_path / "theirs", frames="channels", **RAW)
    reference = nibabel.load(f"{source}_ground_truth.nii.gz")
    if way == "table":
        (tmp_path / "cases.csv").write_text(f"case,mr\none,{source}\n")
        source = tmp_path / "cases.csv"
    assert not built(source, out, frames="channels", **RAW).warnings
    (ours,), (theirs,) = (
        [voxelbeam.open(at)[one] for one in rows_of(at)] for at in (out, tmp_path / "theirs")
    )
    np.testing.assert_allclose(ours.image, theirs.image, rtol=1e-6)
    np.testing.assert_allclose(ours.affine, theirs.affine, atol=0.02)
    np.testing.assert_allclose(
        ours.image.sum((0, 1, 2), float), reference.get_fdata().sum((0, 1, 2)), rtol=1e-6
    )
    built(source, out, frames="cases", overwrite=True, **RAW)
    np.testing.assert_equal(
        [channels_of(out, one)[0] for one in sorted(rows_of(out))], list(ours.image.transpose(3, 0, 1, 2))
    )
    assert manifest_of(out)["format"] == 1


def write_dose(source, slices, stored, name="plan"):
    dose = with_pixels(
        instance("RTDOSE", "P1", 1, name, 0, SOPClassUID=uid.RTDoseStorage, NumberOfFrames=len(stored)),
        stored,
    )
    dose.update(
        {
            key: slices[0][key].value
            for key in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
        }
    )
    dose.update({"GridFrameOffsetVector": [0, 2, 4], "DoseGridScaling": 0.5, "DoseUnits": "GY"})
    dose.SeriesInstanceUID, dose.SeriesDescription, dose.DoseSummationType = "1.2.3", "dose", name.upper()
    save(dose, source / f"{name}.dcm")


def test_a_dose_is_left_out_until_it_is_named(cli, source, out, tmp_path):
    slices, voxels, mask = write_study(source)
    write_dose(source, slices, stored := np.arange(240, dtype=np.uint16).reshape(3, 8, 10))
    report = with_pixels(instance("CT", "P1", 1, "dose report", 0), voxels[0])
    report.SOPClassUID = uid.SecondaryCaptureImageStorage
    save(report, source / "report.dcm")
    manifest = built(source, out, **RAW)
    assert {left.reason for left in manifest.left_out} == {"radiotherapy plans and doses", "screenshots"}

    def assert_dose(given, gray, **options):
        built(given, out, align="CT", overwrite=True, **RAW | options)
        (case,) = (voxelbeam.open(out)[name] for name in rows_of(out))
        np.testing.assert_equal(
            [case.image[..., 0], case.image[:3, ..., 1], case.label], [voxels, gray, mask]
        )

    assert_dose(source, stored / 2, modalities="CT,RTDOSE")
    write_dose(source, slices, stored * 2, "beam")
    assert "RTDOSE names 2 volumes" in causes(collected(source, modalities="CT,RTDOSE"))[0]
    cli("index", source, "--to", table := tmp_path / "series.csv")
    edit_index(
        table, lambda row: {"channel": {"dose (beam)": "dose", "chest": "CT"}.get(row["description"], "")}
    )
    assert_dose(table, stored)


def test_an_index_chooses_among_the_pictures_of_a_source_without_any_volume(cli, source, out, tmp_path):
    for number, name in enumerate(("heart", "liver")):
        picture = instance("US", "P1", 1, name, 0, SOPClassUID=uid.UltrasoundImageStorage)
        save(with_pixels(picture, voxels_of(number)[0]), source / f"{name}.dcm")
    with pytest.raises(DataError, match="Fix: Write a table with voxelbeam index"):
        built(source, out, modalities="US")
    _, printed, _ = cli("index", source, "--to", table := tmp_path / "series.csv")
    assert "2 optional rows: 2 US" in printed
    edit_index(table, lambda row: {"channel": "us" * (row["description"] == "liver")})
    built(table, out, **RAW)
    np.testing.assert_equal(channels_of(out, *rows_of(out)), [voxels_of(1)[:1]])


@pytest.mark.parametrize("way", ["tree", "table"])
def test_a_clip_in_colour_is_three_channels_for_each_frame(source, out, tmp_path, way):
    pixels = np.random.default_rng(0).integers(1, 255, (2, 6, 8, 3), np.uint8)
    clip = instance("US", "P1", 1, "heart", 0, SOPClassUID=uid.UltrasoundMultiFrameImageStorage)
    clip.set_pixel_data(pixels, "RGB", 8, generate_instance_uid=False)
    path = save(clip, source / "clip.dcm")
    with pytest.raises(DataError, match="--modalities US"):
        built(source, out)
    if way == "table":
        (source := tmp_path / "cases.csv").write_text(f"case,us\none,{path}\n")
    manifest = built(source, out, modalities="us", frames="cases", **RAW)
    assert [channel.name for channel in manifest.channels] == ["us_red", "us_green", "us_blue"]
    np.testing.assert_equal(
        [voxelbeam.open(out)[name].image[0] for name in sorted(rows_of(out))], list(pixels)
    )
    built(source, out, append=True)
    manifest = built(source, out, modalities="us", frames="channels", overwrite=True, **RAW)
    assert (
        len(manifest.channels) == 6
        and "t1" in manifest.channels[2].name
        and "blue" in manifest.channels[2].name
    )
    np.testing.assert_equal(voxelbeam.open(out)[min(rows_of(out))].image[0], np.concatenate(pixels, axis=-1))
