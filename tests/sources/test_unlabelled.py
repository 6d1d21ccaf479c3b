"""`--unlabelled background`, `train` and `skip`, and `--absent-class unknown`."""

import json

import numpy as np
import pytest

import voxelbeam
from tests import dicom_files
from tests.cohorts import LAYOUTS, by_name, channel, label, warned, write_cohort, write_masks
from tests.scans import built, examples_of, rows_of, save, shard_bytes
from tests.tiled import assert_same_bits
from voxelbeam import DataError, UsageError

ALL, BARE = "t1 t2 pd seg", "t1 t2 pd"
CASES = {"a": ALL, "b": BARE, "c": ALL}
SITES = {"a": ["liver", "spleen"], "b": ["liver"], "c": ["empty liver", "spleen"], "d": ["couch"], "e": []}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("mode", ["background", "train", "skip"])
def test_each_mode_in_each_layout(source, out, layout, mode):
    options = write_cohort(source, layout, CASES)
    manifest = built(source, out, unlabelled=mode, **options)
    cases, counted = by_name(voxelbeam.open(out)), "ac" if mode == "skip" else "abc"
    assert sorted(cases) == list(counted)
    assert manifest.channels[0].mean == pytest.approx(np.mean([channel(name, 0) for name in counted]))
    labelled = 3 if mode == "background" else 2
    assert [one.voxels for one in manifest.labels] == [
        labelled * label().size - 2 * label().sum(),
        2 * label().sum(),
    ]
    (warning,) = manifest.warnings
    assert (warning.count, manifest.format) == (1, 2 if mode == "train" else 1)
    if mode == "skip":
        assert "--unlabelled skip" in warning.message and "--unlabelled skip" in manifest.left_out[-1].reason
        assert not manifest.skipped and built(source, out, unlabelled=mode, **options) == manifest
        return
    assert not cases["b"].label.any() and cases["b"].split == "train"
    weights = [
        None if case.weight is None else np.unique(case.weight).tolist() for _, case in sorted(cases.items())
    ]
    assert weights == ([[1], [0], [1]] if mode == "train" else [None] * 3)


@pytest.mark.parametrize("mode", ["background", "train"])
def test_labelled_statistics_and_all_records_agree(source, tmp_path, mode):
    options = write_cohort(source, "folders", CASES) | {
        "normalize": "ct",
        "crop": "8x12x12",
        "unlabelled": mode,
    }
    found = []
    for records in ("volume", "slices", "tiles"):
        manifest = built(source, tmp_path / records, records=records, **options)
        case = voxelbeam.open(tmp_path / records)["b"]
        found.append([case.image, case.label, *([case.weight] if mode == "train" else [])])
        assert mode != "train" or not case.weight.any()
    assert manifest.channels[0].mean == pytest.approx(
        np.mean([channel(name, 0)[label() > 0] for name in "ac"])
    )
    assert_same_bits(found[1:], found[:1] * 2)


@pytest.mark.parametrize("split", [{"validation": 0.5}, {"folds": 3}])
def test_cases_that_only_train_change_nothing_of_validation(tmp_path, split):
    labelled = dict.fromkeys("abcdef", ALL)
    options = write_cohort(tmp_path / "few", "folders", labelled) | split
    write_cohort(tmp_path / "many", "folders", labelled | dict.fromkeys("ghijklmn", BARE))
    built(tmp_path / "few", tmp_path / "without", **options)
    manifest = built(tmp_path / "many", tmp_path / "with", unlabelled="train", **options)
    without, dataset = (voxelbeam.open(tmp_path / name) for name in ("without", "with"))
    for fold in range(3) if "folds" in split else [None]:
        assert sorted(dataset.cases("validation", fold)) == sorted(without.cases("validation", fold))
        assert set(dataset.cases("train", fold)) == {*without.cases("train", fold), *"ghijklmn"}
    if "folds" in split:
        assert manifest.format == 3
        with pytest.raises(UsageError, match="Give fold="):
            dataset.cases("train")


def test_a_subject_with_both_sorts_stays_whole(source, out):
    cases = {f"p{number}x{visit}": has for number in range(4) for visit, has in enumerate([ALL, BARE])}
    options = write_cohort(source, "folders", cases) | {
        "unlabelled": "train",
        "subject": "(.*)x",
        "overwrite": True,
    }
    built(source, out, folds=2, **options)
    dataset = voxelbeam.open(out)
    held_out, trained = dataset.cases("validation", 0), dataset.cases("train", 0)
    assert ([name[-1] for name in held_out], len(trained)) == (["0", "0"], 4)
    assert not {name[:2] for name in held_out} & {name[:2] for name in trained}
    assert len(dataset.patches("validation", fold=0, patch=None)) == 2

    left_out = warned(built(source, out, validation=0.25, **options))["cases_left_out"]
    (validated,) = voxelbeam.open(out).cases("validation")
    assert left_out.cases == (validated.replace("x0", "x1"),) and len(rows_of(out)) == 7

    write_cohort(source, "folders", {"p9x0": ALL})  # It can be held out at no loss.
    assert "cases_left_out" not in warned(built(source, out, validation=0.25, **options))
    assert voxelbeam.open(out).cases("validation") == ["p9x0"]


def test_a_given_split_never_makes_one_validate(source, out, tmp_path):
    options = write_cohort(source, "folders", CASES | {"d": BARE})
    (splits := tmp_path / "splits.csv").write_text("case,split\na,train\nb,val\nc,val\nd,test")
    manifest = built(source, out, unlabelled="train", splits=splits, **options)
    assert warned(manifest)["unlabelled_moved"].cases == ("b",)
    cases = by_name(voxelbeam.open(out))
    assert (cases["b"].split, cases["d"].split, cases["d"].label) == ("train", "test", None)


def test_a_test_split_without_any_label_has_withheld_them(source, out, tmp_path):
    options = write_cohort(source, "folders", CASES) | {"unlabelled": "background", "overwrite": True}
    (splits := tmp_path / "splits.csv").write_text("case,split\na,train\nb,test\nc,train")
    assert warned(built(source, out, splits=splits, **options))["labels_withheld"].cases == ("b",)
    assert voxelbeam.open(out)["b"].label is None
    splits.write_text("case,split\na,train\nb,test\nc,test")
    built(source, out, splits=splits, **options)
    assert not voxelbeam.open(out)["b"].label.any()


def test_a_label_that_may_exist_is_not_taught_as_background(tmp_path, out):
    options = write_cohort(tmp_path / "folders", "folders", CASES) | {"unlabelled": "background"}
    save(tmp_path / "folders/b/b_segm.nii.gz", label().T)
    write_cohort(tmp_path / "table", "table", CASES)
    (tmp_path / "table/files/seg-of-a.nii.gz").unlink()
    write_cohort(tmp_path / "dicom", "dicom", CASES)
    other = dicom_files.series(channel("b", 0), "MR", subject="b", study=2, name="other")
    dicom_files.write(tmp_path / "dicom/b/other", other)
    dicom_files.save(dicom_files.seg(other, {"liver": label() > 0}), tmp_path / "dicom/b/seg.dcm")
    for name, cause in {"folders": "b_segm", "table": "Mend the path", "dicom": "may have a label"}.items():
        with pytest.raises(DataError, match=cause):
            built(tmp_path / name, out, **options)


@pytest.mark.parametrize(
    "option", [{"unlabelled": "background"}, {"unlabelled": "skip"}, {"absent_class": "unknown"}]
)
def test_a_cohort_without_any_label_is_a_wrong_call(source, out, option):
    options = write_cohort(source, "folders", {"a": BARE, "b": BARE}) | option
    with pytest.raises(UsageError, match="no case has a label"):
        built(source, out, **options)
    with pytest.raises(UsageError, match="--truth none reads no labels"):
        built(source, out, truth="none", **options)


def test_classes_that_match_nothing_are_a_wrong_call(source, out):
    with pytest.raises(UsageError, match="matches no structure of any case"):
        built(source, out, classes="lifer", unlabelled="background", **write_masks(source, SITES))


@pytest.mark.parametrize(
    ("mode", "of_d_and_e"), [("background", [[1, 1, 1]] * 2), ("train", [[1, 0, 0]] * 2), ("skip", [])]
)
@pytest.mark.parametrize("records", ["volume", "tiles"])
def test_a_class_is_annotated_where_its_structure_is_even_if_empty(source, out, mode, of_d_and_e, records):
    options = write_masks(source, SITES) | {"classes": "liver,spleen", "records": records}
    manifest = built(source, out, absent_class="unknown", unlabelled=mode, **options)
    dataset = voxelbeam.open(out)
    expected = np.float32([[1, 1, 1], [1, 1, 0], [1, 1, 1], *of_d_and_e])
    np.testing.assert_array_equal(
        [dataset[name].annotated for name in sorted(dataset)], expected, strict=True
    )
    for patch in dataset.patches(patch=(2, 2, 2)):
        assert_same_bits(patch["annotated"], dataset[dataset.cases()[patch["case"]]].annotated)
    assert (manifest.format, manifest.annotated[2]) == (3, expected[:, 2].sum())
    assert (warned(manifest)["class_unknown"].cases, warned(manifest)["class_empty"].cases) == (
        ("b",),
        ("c",),
    )
    assert {one["case_id"][0]: one.get("unknown_classes") for one in examples_of(out)}[b"b"] == [2]


def test_an_rtstruct_without_a_wanted_structure_is_no_label(source, out):
    for number in range(3):
        slices, _, _ = dicom_files.write_study(source, f"P{number}", number)
    couch = dicom_files.rtstruct(slices, {"couch": [dicom_files.box(slices[0], 1, 1, 4, 4)]})
    dicom_files.save(couch, source / "P2/rs/1-1.dcm")
    manifest = built(source, out, classes="liver", unlabelled="train", validation=0.99)
    case = by_name(voxelbeam.open(out))["P2"]
    assert (case.split, case.weight.any()) == ("train", False)
    assert warned(manifest)["unmatched_structures"].details == ("couch",)


def test_a_class_of_values_is_annotated_if_the_source_has_it_before_any_crop(source, out):
    for name, corner in {"a": 2, "b": 0}.items():
        voxels = label()
        voxels[0, 0, 0] = corner
        save(source / f"{name}/t1.nii.gz", channel(name, 0).T)
        save(source / f"{name}/seg.nii.gz", voxels.T)
    built(source, out, modalities="t1", absent_class="unknown", crop="4x4")
    assert [voxelbeam.open(out)[name].annotated.tolist() for name in "ab"] == [[1, 1, 1], [1, 1, 0]]


def test_appending_brings_each_in_and_a_lost_shard_comes_back(tmp_path, out):
    options = write_masks(tmp_path / "first", {"a": SITES["a"]})
    first = built(tmp_path / "first", out, **options)
    write_masks(tmp_path / "second", {"b": SITES["b"], "e": []})
    built(tmp_path / "second", out, append=True, absent_class="unknown", unlabelled="train")
    write_masks(tmp_path / "second", {"f": ["spleen"], "g": []})
    last = built(tmp_path / "second", out, append=True, unlabelled="background")
    assert (last.format, last.channels) == (3, first.channels)
    found = {
        name: (one.annotated.tolist(), one.weight.mean())
        for name, one in by_name(voxelbeam.open(out)).items()
    }
    assert found == {
        "a": ([1, 1, 1], 1),
        "b": ([1, 1, 0], 1),
        "e": ([1, 0, 0], 0),
        "f": ([1, 0, 1], 1),
        "g": ([1, 1, 1], 1),
    }
    stored = {name: (out / row["shard"]).read_bytes() for name, row in rows_of(out).items()}
    for name in "befg":
        (out / rows_of(out)[name]["shard"]).unlink()
    built(tmp_path / "second", out, append=True)
    assert {name: (out / row["shard"]).read_bytes() for name, row in rows_of(out).items()} == stored


def test_new_scans_are_not_taken_for_sound_unless_that_is_said(source, out, tmp_path):
    built(source, out, unlabelled="background", **write_cohort(source, "folders", CASES))
    built(source, tmp_path / "new", fit_from=out)
    built(source, tmp_path / "external", fit_from=out, unlabelled="background")
    assert voxelbeam.open(tmp_path / "new")["b"].label is None
    assert_same_bits(voxelbeam.open(tmp_path / "external")["b"].label, voxelbeam.open(out)["b"].label)
    with pytest.raises(UsageError, match="cannot go with --fit-from"):
        built(source, tmp_path / "wrong", fit_from=out, unlabelled="train")
    with pytest.raises(DataError, match="No case is left"):
        built(source / "b", tmp_path / "none", fit_from=out, unlabelled="skip")


def test_a_source_of_loose_scans_beside_labelled_pairs(tmp_path, out):
    for name in "ab":
        save(tmp_path / f"pairs/images/{name}.nii.gz", channel(name, 0).T)
        save(tmp_path / f"pairs/labels/{name}.nii.gz", label().T)
    save(tmp_path / "pool/c.nii.gz", channel("c", 0).T)
    built([tmp_path / "pairs", tmp_path / "pool"], out, unlabelled="train")
    save(tmp_path / "more/d.nii.gz", channel("d", 0).T)
    built(tmp_path / "more", out, append=True)
    assert [row.get("unlabelled") for _, row in sorted(rows_of(out).items())] == [
        None,
        None,
        "train",
        "train",
    ]


def test_an_export_trains_on_no_weightless_case_and_names_partial_labels(source, out, tmp_path, cli):
    options = write_masks(source, SITES) | {"classes": "liver,spleen", "absent_class": "unknown"}
    built(source, out, unlabelled="train", folds=2, **options)
    status, _, said = cli("export", out, "--to", raw := tmp_path / "raw")
    assert status == 0 and "learn it as background in 1 case: b" in said
    assert sorted(path.name[0] for path in (raw / "imagesTs").iterdir()) == ["d", "e"]
    assert not list(raw.glob("labelsTs/*"))
    folds = json.loads((raw / "splits_final.json").read_text())
    assert [sorted(fold["train"] + fold["val"]) for fold in folds] == [["a", "b", "c"]] * 2


def test_beam_and_the_plain_steps_write_the_same(source, tmp_path):
    options = write_cohort(source, "folders", CASES | {"d": "t2", "e": "pd seg"})
    options |= {
        "unlabelled": "train",
        "missing_channel": "zero",
        "absent_class": "unknown",
        "resize": "4x6x6",
    }
    for workers in (1, 2):
        built(source, tmp_path / str(workers), workers=workers, **options)
    assert shard_bytes(tmp_path / "1") == shard_bytes(tmp_path / "2")
