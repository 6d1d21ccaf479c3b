"""`--missing-channel zero`."""

import nibabel
import numpy as np
import pytest
from PIL import Image

import voxelbeam
from tests import dicom_files
from tests.cohorts import CHANNELS, LAYOUTS, SHAPE, by_name, channel, label, warned, write_cohort
from tests.scans import LPS, built, examples_of, rows_of, save, shard_bytes, write_brains
from tests.tiled import assert_same_bits
from voxelbeam import DataError, Preprocessor, Recipe, UsageError

CASES = {"a": "t1 t2 pd seg", "b": "t2 pd seg", "c": "t1 pd seg", "d": "t2 seg"}


def present(name):
    return [one in CASES[name] for one in CHANNELS]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_missing_channel_is_background_and_counts_in_no_statistic(source, out, layout):
    options = write_cohort(source, layout, CASES)
    manifest = built(source, out, missing_channel="zero", mask="none", **options)
    assert (manifest.format, manifest.present) == (3, (2, 3, 3))
    assert len(warned(manifest)["missing_channel"].cases) == 3 and "left_out" not in warned(manifest)
    cases = by_name(voxelbeam.open(out))
    assert cases.keys() == CASES.keys()
    for index, fitted in enumerate(manifest.channels):
        values = np.stack([channel(name, index) for name in CASES if present(name)[index]]).astype(float)
        assert (fitted.count, fitted.mean, fitted.std) == pytest.approx(
            (values.size, values.mean(), values.std())
        )
        for name, case in cases.items():
            voxels = channel(name, index) * present(name)[index]
            np.testing.assert_allclose(
                case.image[..., index], (voxels - values.mean()) / values.std(), atol=1e-6
            )
    for name, case in cases.items():
        np.testing.assert_array_equal(case.present, np.float32(present(name)), strict=True)
        np.testing.assert_array_equal(case.label, label())


@pytest.mark.parametrize("layout", LAYOUTS[:1] + LAYOUTS[2:5] + LAYOUTS[-1:])
def test_without_the_flag_it_is_a_fault_that_names_it(source, out, layout):
    with pytest.raises(DataError, match="--missing-channel zero"):
        built(source, out, **write_cohort(source, layout, CASES))


@pytest.mark.parametrize("normalize", ["ct", "global", "case", "range", "none"])
@pytest.mark.parametrize("crop", ["global", "case", "8x12x12"])
def test_a_missing_ct_is_its_background_in_plain_records_and_tiles(source, tmp_path, normalize, crop):
    for name, has in {"a": "ct pt", "b": "pt"}.items():
        for index, part in enumerate(has.split()):
            voxels = channel(name, index)
            voxels[: 2 * (name == "b")] = 0
            save(source / f"{name}/{part}.nii.gz", voxels.T)
        save(source / f"{name}/seg.nii.gz", label().T)
    options = {
        "modalities": "ct,pt",
        "missing_channel": "zero",
        "normalize": [normalize, "global"],
        "crop": crop,
    }
    found = []
    for records in ("volume", "tiles"):
        manifest = built(source, tmp_path / records, records=records, **options)
        found.append(voxelbeam.open(tmp_path / records)["b"])
    assert_same_bits(found[0].image, found[1].image)
    assert (found[0].image[..., 0] == found[0].background[0]).all()
    other = voxelbeam.open(tmp_path / "volume")["a"]
    assert found[0].background[0] == (0 if normalize in ("case", "range") else other.background[0])
    assert manifest.channels[0].count == (label().sum() if normalize == "ct" else np.prod(SHAPE))
    assert "not_hounsfield" not in rows_of(tmp_path / "tiles")["b"]["warnings"]


def test_a_brats_case_that_lacks_a_modality_is_still_one(source, out):
    volumes = write_brains(source)
    (source / "case1/case1_t1ce.nii.gz").unlink()
    built(source, out, missing_channel="zero", crop="none")
    np.testing.assert_array_equal(voxelbeam.open(out)["case1"].label, volumes["case1"]["seg"].T.clip(0, 3))


def test_a_record_lists_what_it_lacks(source, out):
    built(source, out, missing_channel="zero", **write_cohort(source, "folders", CASES))
    lacks = {record["case_id"][0].decode(): record.get("missing_channels") for record in examples_of(out)}
    assert lacks == {"a": None, "b": [0], "c": [1], "d": [0, 2]}


def test_what_may_only_be_misnamed_stays_a_fault(tmp_path, out):
    options = write_cohort(tmp_path / "table", "table", CASES)
    (tmp_path / "table/files/t2-of-a.nii.gz").unlink()
    with pytest.raises(DataError, match="Mend the path"):
        built(tmp_path / "table", out, missing_channel="zero", **options)
    write_cohort(tmp_path / "folders", "folders", CASES)
    (tmp_path / "folders/a/a_pd.nii.gz").rename(tmp_path / "folders/a/a_pdw.nii.gz")
    with pytest.raises(DataError, match=r"If a_pdw\.nii\.gz is that file"):
        built(tmp_path / "folders", out, missing_channel="zero", **options)


def test_a_channel_that_nobody_trains_with_and_a_lone_one_are_refused(source, out):
    options = write_cohort(source, "folders", {"b": "t2 pd seg", "d": "t2 seg"})
    with pytest.raises(DataError, match="No case of the train split has the channel t1"):
        built(source, out, missing_channel="zero", **options)
    with pytest.raises(UsageError, match="only one"):
        built(source, out, missing_channel="zero", modalities="t2")


def test_it_may_begin_with_an_append_and_then_holds(tmp_path, out):
    for part, names in {"first": "a", "second": "b", "third": "d"}.items():
        options = write_cohort(tmp_path / part, "folders", {name: CASES[name] for name in names})
    first = built(tmp_path / "first", out, **options)
    assert (first.format, voxelbeam.open(out)["a"].present) == (1, None)
    built(tmp_path / "second", out, append=True, missing_channel="zero")
    last = built(tmp_path / "third", out, append=True)
    assert (last.format, last.present, last.channels) == (3, (1, 3, 2), first.channels)
    assert {name: case.present.tolist() for name, case in by_name(voxelbeam.open(out)).items()} == {
        name: present(name) for name in "abd"
    }
    stored = shard_bytes(out)
    (out / rows_of(out)["d"]["shard"]).unlink()
    built(tmp_path / "third", out, append=True)
    assert shard_bytes(out) == stored


@pytest.mark.parametrize("records", ["volume", "tiles"])
def test_a_new_scan_may_lack_one_as_the_datasets_cases_may(source, out, tmp_path, records):
    options = write_cohort(source, "folders", CASES)
    built(source, out, missing_channel="zero", records=records, **options)
    built(source / "b", tmp_path / "fitted", fit_from=out)
    expected = voxelbeam.open(tmp_path / "fitted")["b"]
    paths = {part: source / f"b/b_{part}.nii.gz" for part in ("pd", "t2")}
    arrays = {1: (channel("b", 1).T, LPS), 2: (channel("b", 2).T, LPS)}
    for given in (source / "b", paths, arrays):
        scan = Preprocessor(out / "manifest.json")(given)
        assert_same_bits([scan.image, scan.present], [expected.image, expected.present])
        assert [warning.kind for warning in scan.warnings] == ["missing_channel"]
    assert_same_bits(expected.image, voxelbeam.open(out)["b"].image)
    with pytest.raises(UsageError, match="Give t1 too"):
        Preprocessor(out, Recipe(missing_channel="error"))(paths)
    with pytest.raises(DataError, match="Check the path"):
        Preprocessor(out)(paths | {"t1": source / "nowhere.nii"})


def test_a_case_without_the_aligned_channel_has_no_say_in_the_median_spacing(source, out):
    for name, has in {"a": "t1 t2", "b": "t2", "c": "t2"}.items():
        for part in has.split():
            save(
                source / f"{name}/{part}.nii.gz", channel(name, 0).T, np.diag([*[int(part[1])] * 3, 1]) @ LPS
            )
    options = {"modalities": "t2,t1", "align": "t1", "spacing": "median", "truth": "none"}
    assert built(source, out, missing_channel="zero", **options).spacing == (1, 1, 1)


@pytest.mark.parametrize("format", ["nifti", "dicom"])
@pytest.mark.parametrize("frames", ["channels", "cases"])
def test_frames_of_a_scan_that_some_cases_lack(source, out, tmp_path, format, frames):
    for name, has in {"a": "dce pd", "b": "pd", "c": "dce"}.items():
        for part in has.split():
            stack = [channel(name, number) for number in range(2 if part == "dce" else 1)]
            if format == "nifti":
                save(source / f"{name}/{part}.nii.gz", np.stack(stack).T.squeeze())
            for number, voxels in enumerate(stack if format == "dicom" else ()):
                slices = dicom_files.series(
                    voxels, "MR", subject=name, name=part, AcquisitionNumber=number + 1
                )
                dicom_files.write(source / name / part, dicom_files.repeated(slices, number), f"{number}-")
    built(
        source,
        out,
        modalities="dce,pd",
        truth="none",
        frames=frames,
        missing_channel="zero",
        normalize="none",
    )
    dataset = voxelbeam.open(out)
    found = sorted((dataset[one].subject, dataset[one].present.tolist()) for one in dataset)
    if frames == "cases":
        assert found == [("a", [1, 1])] * 2 + [("b", [0, 1])] + [("c", [1, 0])] * 2
        return
    assert found == [("a", [1, 1, 1]), ("b", [0, 0, 1]), ("c", [1, 1, 0])]
    np.testing.assert_array_equal(by_name(dataset)["c"].image[..., 1], channel("c", 1))
    scan = Preprocessor(out)(source / "b")
    assert_same_bits([scan.image, scan.present], [by_name(dataset)["b"].image, np.float32([0, 0, 1])])


def test_a_missing_picture_in_colour_is_three_channels(source, out):
    source.mkdir()
    pixels = np.random.default_rng(0).integers(1, 255, (8, 10, 3), np.uint8)
    Image.fromarray(pixels).save(source / "photo.png")
    Image.fromarray(pixels[..., 0]).save(source / "depth.png")
    (table := source / "cases.csv").write_text("case,photo,depth\na,NA,depth.png\nb,photo.png,\n")
    built(table, out, missing_channel="zero", normalize="none")
    a, b = by_name(voxelbeam.open(out)).values()
    assert (a.present.tolist(), b.present.tolist()) == ([0, 0, 0, 1], [1, 1, 1, 0])
    np.testing.assert_array_equal(a.image[0] + b.image[0], pixels[..., [0, 1, 2, 0]])


@pytest.mark.parametrize("records", ["volume", "tiles"])
def test_an_export_holds_air_for_a_missing_ct_and_says_so(source, out, tmp_path, cli, records):
    for name, has in {"a": "ct pt", "b": "pt"}.items():
        for part in has.split():
            save(source / f"{name}/{part}.nii.gz", channel(name, 0).T)
        save(source / f"{name}/seg.nii.gz", label().T)
    built(source, out, modalities="ct,pt", missing_channel="zero", normalize="global", records=records)
    status, _, said = cli("export", out, "--to", tmp_path / "raw")
    assert status == 0 and "files of background, in 1 case: b" in said
    assert np.unique(nibabel.load(tmp_path / "raw/imagesTr/b_0000.nii.gz").dataobj).tolist() == [-1024]
