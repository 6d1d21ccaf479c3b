"""What `--append` and `--fit-from` compare before they take anything over."""

import json
import os

import nibabel
import numpy as np
import pytest

import voxelbeam
from tests import dicom_files
from tests.scans import brain, built, rows_of, save, shard_bytes, write_case
from voxelbeam import DataError, Manifest, UsageError

pytestmark = pytest.mark.usefixtures("without_beam")

ORGANS = {"background": 0, "liver": 1, "tumour": 2}


def lps(*spacing):
    return np.diag([-spacing[0], -spacing[1], spacing[2], 1.0])


def scan(seed):
    return np.random.default_rng(seed).integers(20, 200, (8, 8, 6)).astype(np.int16)


def label(*values):
    voxels = np.zeros((8, 8, 6), np.uint16)
    for place, value in enumerate(values):
        voxels[2 * place : 2 * place + 2, 2:6, 2:4] = value
    return voxels


def task(root, names, labels=ORGANS, channels=("T1",), spacing=(1, 1, 1), values=(1, 2)):
    for name in names:
        for number in range(len(channels)):
            save(root / f"imagesTr/{name}_{number:04}.nii.gz", scan(ord(name) + 99 * number), lps(*spacing))
        save(root / f"labelsTr/{name}.nii.gz", label(*values), lps(*spacing))
    (root / "dataset.json").write_text(
        json.dumps({"channel_names": dict(enumerate(channels)), "labels": labels})
    )
    return root


def table(path, header, *rows):
    for cell in {cell for row in rows for cell in row.split(",") if cell.endswith(".nii")}:
        if not (path.parent / cell).exists():
            save(path.parent / cell, label(1) if cell.startswith("m") else scan(int(cell[:-4])))
    path.write_text("\n".join([header, *rows]))
    return path


def warned(manifest):
    return {warning.kind: warning for warning in manifest.warnings}


def onto(out, tmp_path, how):
    return {"out": out, "append": True} if how == "append" else {"out": tmp_path / "new", "fit_from": out}


@pytest.mark.parametrize("how", ["append", "fit"])
def test_classes_of_other_names_are_refused_with_both_lists(tmp_path, out, how):
    built(task(tmp_path / "first", "a"), out)
    swapped = task(tmp_path / "swapped", "b", {"background": 0, "tumour": 1, "liver": 2})
    with pytest.raises(UsageError, match=r"1 liver, 2 tumour.*1 tumour, 2 liver"):
        built(swapped, **onto(out, tmp_path, how))
    respelt = task(tmp_path / "respelt", "b", {"Background": 0, "Liver": 1, "TUMOUR ": 2})
    assert [label.name for label in built(respelt, **onto(out, tmp_path, how)).labels] == list(ORGANS)


def test_a_label_map_brings_swapped_classes_into_line_and_restore_undoes_it(tmp_path, out):
    built(task(tmp_path / "first", "a"), out)
    swapped = task(tmp_path / "swapped", "b", {"background": 0, "tumour": 1, "liver": 2})
    built(swapped, tmp_path / "new", fit_from=out, label_map="1:2,2:1")
    stored = voxelbeam.open(tmp_path / "new")["b"].label
    assert np.array_equal(stored, label(2, 1).T)
    (file,) = voxelbeam.restore(tmp_path / "new", {"b": stored}, to=tmp_path / "back")
    assert np.array_equal(nibabel.load(file).dataobj, label(1, 2))


def test_a_known_channel_in_another_place_is_refused_and_other_names_are_told(tmp_path, out):
    built(table(tmp_path / "a.csv", "case,t1,t2,label", "a,1.nii,2.nii,m.nii"), out)
    with pytest.raises(UsageError, match=r"t1, t2.*t2, flair"):
        built(table(tmp_path / "b.csv", "case,t2,flair", "b,3.nii,4.nii"), tmp_path / "new", fit_from=out)
    renamed = table(tmp_path / "c.csv", "case,t1w,t2w", "b,3.nii,4.nii")
    assert "t1w, t2w" in warned(built(renamed, tmp_path / "new", fit_from=out))["other_channels"].message
    assert not built(renamed, tmp_path / "confirmed", fit_from=out, modalities="t1w,t2w").warnings


def test_fitted_scans_are_stored_at_the_first_datasets_spacing(tmp_path, out):
    built(task(tmp_path / "first", "a"), out, crop="none")
    fine = task(tmp_path / "fine", "b", spacing=(0.5, 0.5, 0.5))
    fitted = built(fine, tmp_path / "new", fit_from=out)
    assert (fitted.spacing, fitted.shape) == ((1, 1, 1), (3, 4, 4, 1))
    grown = built(task(tmp_path / "coarse", "c", spacing=(2, 2, 2)), tmp_path / "new", append=True)
    assert (grown.spacing, rows_of(tmp_path / "new")["c"]["shape"]) == ((1, 1, 1), [12, 16, 16, 1])


@pytest.mark.parametrize("labelled", [True, False])
def test_each_case_comes_back_with_its_own_sources_values(tmp_path, out, labelled):
    older, newer = brain(0), brain(1)
    write_case(tmp_path / "older", "Brats18_A_1", older)
    names = {"flair": "t2f", "t1": "t1n", "t1ce": "t1c", "t2": "t2w", **({"seg": "seg"} if labelled else {})}
    for role, name in names.items():
        voxels = np.minimum(newer[role], 3) if role == "seg" else newer[role]
        save(tmp_path / f"newer/BraTS-GLI-00001-000/BraTS-GLI-00001-000-{name}.nii.gz", voxels)
    built(tmp_path / "older", out, crop="none")
    built(tmp_path / "newer", tmp_path / "new", fit_from=out)
    everything = np.full((8, 10, 12), 3)
    for dataset, case, value in ((out, "Brats18_A_1", 4), (tmp_path / "new", "BraTS-GLI-00001-000", 3)):
        (file,) = voxelbeam.restore(dataset, {case: everything}, to=tmp_path / "back")
        assert np.unique(nibabel.load(file).dataobj).tolist() == [value]


def test_train_cases_all_have_labels_or_none_has(tmp_path, out):
    labelled = table(tmp_path / "a.csv", "case,t2,label", "a,1.nii,m.nii")
    bare = table(tmp_path / "b.csv", "case,t2", "bare,2.nii")
    with pytest.raises(DataError, match=r"(?s)bare.*no label"):
        built([labelled, bare], out)
    built(labelled, out)
    with pytest.raises(DataError, match=r"(?s)bare.*no label"):
        built(bare, out, append=True)
    assert built(bare, out, append=True, unlabelled="test").splits["test"].cases == 1

    built(bare, tmp_path / "unlabelled")
    with pytest.raises(DataError, match=r"(?s)a: .*m\.nii.*--truth none"):
        built(labelled, tmp_path / "unlabelled", append=True)
    grown = built(labelled, tmp_path / "unlabelled", append=True, truth="none")
    assert (grown.splits["train"].cases, grown.label_dtype) == (2, None)


def test_a_known_case_on_another_grid_is_a_fault_and_never_listed_as_skipped(source, out):
    built(task(source, "a"), out)
    task(source, "ab", spacing=(2, 2, 5))
    with pytest.raises(DataError, match=r"(?s)a_0000.*spacing 1×1×1 mm.*spacing 5×2×2 mm"):
        built(source, out, append=True)
    grown = built(source, out, append=True, skip_bad=True)
    assert (grown.skipped, warned(grown)["changed_case"].cases, list(rows_of(out))) == (
        (),
        ("a",),
        ["a", "b"],
    )


def test_a_known_case_keeps_its_split_and_a_change_is_told(tmp_path, out):
    header = "case,subject,t2,label,split"
    built(table(tmp_path / "t.csv", header, "a,p,1.nii,m.nii,train", "b,q,2.nii,m.nii,train"), out)
    changed = table(tmp_path / "t.csv", header, "a,p,1.nii,m.nii,test", "b,r,2.nii,m.nii,train")
    warnings = warned(built(changed, out, append=True))
    assert (warnings["known_split"].cases, warnings["known_subject"].cases) == (("a",), ("b",))
    assert rows_of(out)["a"]["split"] == "train"
    with pytest.raises(DataError, match="subject p is put in 2 splits"):
        built(table(tmp_path / "u.csv", header, "c,p,3.nii,m.nii,test"), out, append=True)


def test_append_writes_the_lost_shards_of_any_generation_again(tmp_path, source, out):
    built(task(source, "a"), out, spacing="median")
    task(tmp_path / "other", "b", spacing=(2, 1, 1))
    built([source, tmp_path / "other"], out, append=True)
    whole, manifest = (
        {row["shard"]: (out / row["shard"]).read_bytes() for row in rows_of(out).values()},
        Manifest.load(out),
    )
    first, second = whole
    (out / first).unlink()
    os.truncate(out / second, 50)
    with pytest.raises(DataError, match=r"has lost .*these sources lack what was in it: a\."):
        built(tmp_path / "other", out, append=True)
    assert built([source, tmp_path / "other"], out, append=True) == manifest
    assert {shard: (out / shard).read_bytes() for shard in whole} == whole
    assert not (out / ".work").exists()


def test_declared_classes_with_a_wide_gap_name_the_label_map(source, out):
    task(source, "a", ORGANS | {"node": 2035}, values=(1, 2, 2035))
    assert "--label-map" in warned(built(source, out))["class_gaps"].message
    assert not built(source, out, label_map="2035:3", overwrite=True).warnings
    assert len(shard_bytes(out)) == 1


def test_appended_cases_take_their_targets_from_a_new_table(tmp_path, source, out):
    (grades := tmp_path / "grades.csv").write_text("case,grade\na,low\nb,high\n")
    with pytest.raises(UsageError, match="--metadata needs --targets"):
        built(task(source, "ab"), out, metadata=grades)
    built(source, out, metadata=grades, targets="grade")
    grades.write_text("case,grade\na,high\nb,high\nc,low\nd,\n")
    grown = built(task(source, "cd"), out, append=True, metadata=grades)
    assert {name: row["targets"]["grade"] for name, row in rows_of(out).items()} == {
        "a": 1,
        "b": 0,
        "c": 1,
        "d": -1,
    }
    assert (grown.targets[0].missing, warned(grown)["known_targets"].cases) == (1, ("a",))


@pytest.mark.parametrize("how", ["append", "fit"])
def test_bare_values_that_are_taken_for_named_classes_are_told(tmp_path, out, how):
    built(task(tmp_path / "first", "a"), out)
    bare = table(tmp_path / "b.csv", "case,T1,label", "b,3.nii,m.nii")
    warning = warned(built(bare, **onto(out, tmp_path, how)))["unnamed_classes"]
    assert "1 liver, 2 tumour" in warning.message and warning.cases == ("b",)


def test_a_channel_of_any_name_is_appended_to_one_without_a_name(tmp_path, out):
    save(tmp_path / "first/images/a.nii", scan(1))
    save(tmp_path / "first/labels/a.nii", label(1))
    built(tmp_path / "first", out, normalize="none")
    grown = built(table(tmp_path / "b.csv", "case,t2,label", "b,3.nii,m.nii"), out, append=True)
    assert ([channel.name for channel in grown.channels], grown.warnings) == (["image"], ())
    assert np.array_equal(np.sort(voxelbeam.open(out)["b"].image, None), np.sort(scan(3), None))


def test_an_inherited_truth_that_finds_no_case_is_named(tmp_path, out):
    for folder, name, truth in (("first", "a", "drawn"), ("second", "b", "labels")):
        save(tmp_path / f"{folder}/images/{name}.nii", scan(ord(name)))
        save(tmp_path / f"{folder}/{truth}/{name}.nii", label(1))
    built(tmp_path / "first", out, truth="drawn")
    with pytest.raises(DataError, match="by --truth drawn"):
        built(tmp_path / "second", out, append=True)
    built(tmp_path / "second", out, append=True, truth="labels")
    assert sorted(rows_of(out)) == ["a", "b"]


@pytest.mark.parametrize("how", ["append", "fit"])
def test_new_scans_on_another_scale_are_told(tmp_path, out, how):
    built(table(tmp_path / "a.csv", "case,t2", "a,1.nii"), out)
    for number, factor in ((2, 1000), (3, 0.001), (4, 3)):
        save(tmp_path / f"{number}.nii", scan(number).astype(np.float32) * factor)
    new = table(tmp_path / "b.csv", "case,t2", "bright,2.nii", "dim,3.nii", "alike,4.nii")
    warnings = warned(built(new, **onto(out, tmp_path, how)))
    assert [case.split()[0] for case in warnings["other_scale"].cases] == ["bright", "dim"]
    assert "flattened" not in warnings


@pytest.mark.parametrize("how", ["append", "fit"])
def test_kept_axes_that_differ_from_the_earlier_cases_are_told(tmp_path, out, how):
    turned = np.eye(4)[:, [2, 0, 1, 3]]
    for number, affine in enumerate([lps(1, 1, 1)] * 3 + [np.eye(4), turned]):
        save(tmp_path / f"{number}.nii", scan(number), affine)
    first = built(table(tmp_path / "a.csv", "case,t2", "a,0.nii", "b,1.nii"), out, orientation="keep")
    assert not first.warnings
    new = table(tmp_path / "b.csv", "case,t2", "ras,3.nii", "turned,4.nii", *["c,2.nii"] * (how == "append"))
    assert warned(built(new, **onto(out, tmp_path, how)))["other_axes"].cases == ("ras", "turned")
    rows = rows_of(onto(out, tmp_path, how)["out"])
    assert rows["turned"]["warnings"]["other_axes"] == "".join(nibabel.aff2axcodes(turned)) + ", not LPS"


def test_one_patient_spelt_in_two_ways_across_splits_is_told(tmp_path, out):
    header = "case,subject,t2,split"
    first = table(tmp_path / "a.csv", header, "a,007,1.nii,train", "b,P10,2.nii,train", "c,P1,3.nii,val")
    assert not built(first, out).warnings
    later = table(tmp_path / "b.csv", header, "d,7,4.nii,val", "e,p010,5.nii,val", "f,p1,6.nii,val")
    message = warned(built(later, out, append=True))["subjects_alike"].message
    assert message.endswith("They are: 007 and 7, P10 and p010.")


def test_labels_that_are_numbered_otherwise_are_appended_with_a_map(tmp_path, out):
    built(task(tmp_path / "first", "a"), out)
    swapped = task(tmp_path / "swapped", "b", {"background": 0, "tumour": 1, "liver": 2})
    built(swapped, out, append=True, label_map="1:2,2:1")
    dataset = voxelbeam.open(out)
    assert np.array_equal(dataset["a"].label, label(1, 2).T) and np.array_equal(
        dataset["b"].label, label(2, 1).T
    )


def test_known_files_are_not_appended_again_under_another_name(tmp_path, out):
    built(table(tmp_path / "t.csv", "case,t2,label", "a,1.nii,m.nii"), out)
    renamed = table(tmp_path / "t.csv", "case,t2,label", "site1/a,1.nii,m.nii")
    with pytest.raises(DataError, match="already holds these files, as the case a"):
        built(renamed, out, append=True)
    save(tmp_path / "1.nii", scan(77))
    assert built(renamed, out, append=True).splits["train"].cases == 2


def test_structures_cannot_be_matched_to_classes_without_names(tmp_path, out):
    built(table(tmp_path / "t.csv", "case,t2,label", "a,1.nii,m.nii"), out)
    save(tmp_path / "new/b/t2.nii", scan(2))
    save(tmp_path / "new/b/masks/liver.nii", label(1))
    with pytest.raises(UsageError, match="--classes"):
        built(tmp_path / "new", out, append=True, truth="masks")
    built(tmp_path / "new", out, append=True, truth="masks", classes="liver")
    assert np.array_equal(voxelbeam.open(out)["b"].label, label(1).T)


def test_a_scan_in_the_wrong_unit_is_not_fitted_as_one_voxel(tmp_path, out):
    built(task(tmp_path / "first", "a"), out)
    with pytest.raises(DataError, match="single voxel"):
        built(task(tmp_path / "metres", "b", spacing=(0.001,) * 3), tmp_path / "new", fit_from=out)


def test_a_series_with_contours_joins_a_dataset_of_values(tmp_path, out):
    built(task(tmp_path / "first", "a", channels=["CT"], spacing=(0.75, 0.5, 2)), out, ignore_label=9)
    _, _, mask = dicom_files.write_study(new := tmp_path / "new")
    slices = dicom_files.series(dicom_files.voxels_of())
    dicom_files.save(dicom_files.seg(slices, {"GTV": np.roll(mask, 4, axis=1)}), new / "seg.dcm")
    (new / "P1/ct/3.dcm").unlink()
    with pytest.raises(UsageError, match=r"that dataset has 2,0\.5,0\.75"):
        built(new, out, append=True, spacing="1,1,1")
    with pytest.raises(UsageError, match=r"1 liver, 2 tumour, and these cases have 1 liver, 2 tumour, 3 GTV"):
        built(new, out, append=True, classes="liver,tumour,GTV")
    with pytest.raises(
        DataError, match=r"classes liver, tumour, and this case has the structures GTV, liver"
    ):
        built(new, out, append=True, spacing="2,0.5,0.75")
    built(new, out, append=True, spacing="2,0.5,0.75", classes="liver,tumour=GTV", slice_axis=0)
    (case_id,) = rows_of(out).keys() - {"a"}
    np.testing.assert_array_equal(voxelbeam.open(out)[case_id].label, mask + 2 * np.roll(mask, 4, axis=1))
