import csv
import json
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

import voxelbeam
from tests.released.catalogue import HERE, LABELLED
from tests.scans import LPS, built, rows_of, save, write_brains
from tests.tiled import assert_same_bits, random_twins
from tests.transforms.scan.cases import write_task
from voxelbeam import DataError, UsageError, storage
from voxelbeam.transforms.export.exporter import export

AFFINE = np.array([[-0.75, 0, 0, 30], [0, -0.5, 0, -12], [0, 0, 2, 7], [0, 0, 0, 1]])


@pytest.fixture
def to(tmp_path):
    return tmp_path / "Dataset501_Organs"


def voxels_in(path):
    return np.asanyarray(nibabel.load(path).dataobj).T


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def ct_and_pet(source, names="abcd", part="Tr", labelled=True):
    cases = {}
    for name in names:
        random = np.random.default_rng(list(name.encode()))
        ct, pet = random.integers(-1024, 1500, (5, 8, 9), np.int16), random.random((5, 8, 9), np.float32)
        pet[pet < 0.3], label = 0, random.choice(np.uint8([0, 1, 2, 3]), (5, 8, 9))
        cases[name] = ct, pet, label if labelled else None
    placed = {name: [None if one is None else (one, AFFINE) for one in own] for name, own in cases.items()}
    write_task(source, placed, ("CT", "SUV"), ("background", "liver", "tumour", "ignore"), part)
    return cases


@pytest.mark.parametrize("records", ["tiles", "volume", "slices"])
def test_the_folder_holds_the_sources_values_classes_and_folds(source, out, to, cli, records):
    cases = ct_and_pet(source, "t", "Ts", labelled=False) | ct_and_pet(source)
    manifest = built(
        source, out, folds=2, records=records, compression="gzip" if records == "slices" else "none"
    )
    status, printed, warned = cli("export", out, "--to", to)
    assert status == 0 and "4 training and 1 test case" in printed
    assert ("clipped" in warned, "--records tiles" in warned) == (records != "tiles",) * 2

    low, high = (-np.inf, np.inf) if records == "tiles" else manifest.channels[0].scaling.clip
    for name, (ct, pet, label) in cases.items():
        images = [to / f"images{'Ts' if name == 't' else 'Tr'}/{name}_{n:04}.nii.gz" for n in range(2)]
        np.testing.assert_array_equal(voxels_in(images[0]), ct.clip(low, high).astype(np.float32))
        np.testing.assert_allclose(voxels_in(images[1]), pet, rtol=0 if records == "tiles" else 1e-6)
        np.testing.assert_array_equal(nibabel.load(images[0]).affine, AFFINE)
        assert sitk.ReadImage(images[1]).GetSpacing() == (0.75, 0.5, 2)
        if label is not None:
            np.testing.assert_array_equal(voxels_in(to / f"labelsTr/{name}.nii.gz"), label, strict=True)
    assert json.loads((to / "dataset.json").read_text()) == {
        "channel_names": {"0": "CT", "1": "SUV"},
        "labels": {"background": 0, "liver": 1, "tumour": 2, "ignore": 3},
        "numTraining": 4,
        "file_ending": ".nii.gz",
    }
    dataset = voxelbeam.open(out)
    assert json.loads((to / "splits_final.json").read_text()) == [
        {"train": sorted(dataset.cases("train", fold)), "val": sorted(dataset.cases("validation", fold))}
        for fold in range(2)
    ]


@pytest.mark.parametrize("options", [{"folds": 3}, {"validation": 0.5}])
def test_building_it_gives_the_same_cases_in_the_same_splits(source, out, to, tmp_path, options):
    ct_and_pet(source, "t", "Ts")
    ct_and_pet(source)
    built(source, out, records="tiles", spacing=(2, 0.8, 0.8), seed=5, **options)
    assert export(out, to).warnings == []
    again = built(to, tmp_path / "again", splits=to / "splits_final.json", folds=options.get("folds"))
    first, second = voxelbeam.open(out), voxelbeam.open(tmp_path / "again")
    assert sorted(first) == sorted(second) and again.labels == first.manifest.labels
    assert again.warnings == tuple(one for one in first.manifest.warnings if one.kind == "fold_statistics")
    for one, other in ((first[name], second[name]) for name in first):
        assert_same_bits([other.image, other.label, other.weight], [one.image, one.label, one.weight])
        assert (other.split, other.spacing) == (one.split, one.spacing)
        np.testing.assert_allclose(other.affine, one.affine, atol=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_plain_records_and_tiles_give_the_same_but_for_what_is_said_to_be_lost(tmp_path, seed):
    plain, tiles = random_twins(tmp_path, seed)
    warned = " ".join(export(plain, tmp_path / "plain").warnings)
    assert "--records tiles" not in " ".join(export(tiles, tmp_path / "tiled").warnings)
    manifest = voxelbeam.Manifest.load(plain)
    assert ("clipped" in warned) == any(channel.scaling.clip for channel in manifest.channels)
    for file in (tmp_path / "tiled").glob("*/*.nii.gz"):
        exact, found = voxels_in(file), voxels_in(tmp_path / "plain" / file.relative_to(tmp_path / "tiled"))
        channel = manifest.channels[int(file.name[2:6])] if file.parent.name == "imagesTr" else None
        if clip := channel and channel.scaling.clip:
            keeps_zeros = manifest.recipe.resolved["zero_background"] and not channel.ct
            exact = np.where(keeps_zeros & (exact == 0), 0, exact.astype(float).clip(*clip))
        # A float32 record is exact to its distance from the shift.
        shift = max(abs(own["shift"]) for own in rows_of(plain)[file.name[0]]["scaling"])
        spread = 0 if exact.dtype.kind != "f" else 3e-7 * (float(np.abs(exact).max()) + shift) + 1e-44
        np.testing.assert_allclose(found, exact, rtol=0, atol=spread)


def test_padding_is_air_and_rounding_is_named(source, out, to):
    cases = ct_and_pet(source)
    built(source, out, records="tiles", crop="10x9", dtype="bfloat16", normalize="global", validation=0.25)
    (warning,) = export(out, to).warnings
    assert "rounded for bfloat16" in warning and "--records tiles and --dtype float32" in warning
    ct, pet = (
        np.pad(one, [(0, 0), (1, 1), (0, 0)], constant_values=fill)
        for one, fill in zip(cases["a"], (-1024, 0), strict=False)
    )
    np.testing.assert_array_equal(voxels_in(to / "imagesTr/a_0000.nii.gz"), ct, strict=True)
    np.testing.assert_allclose(voxels_in(to / "imagesTr/a_0001.nii.gz"), pet, atol=2e-5)
    np.testing.assert_array_equal(nibabel.load(to / "labelsTr/a.nii.gz").affine[:3, 3], (30, -11.5, 7))


@pytest.mark.parametrize("name", LABELLED)
def test_a_released_dataset_goes_out_and_its_labels_come_back(name, to, tmp_path):
    out = HERE / "datasets" / name
    dataset = voxelbeam.open(out)
    export(out, to)
    labels = {case.case_id: case for case in map(dataset.__getitem__, dataset) if case.label is not None}
    for case in labels.values():
        if case.weight is not None:
            case.label[case.weight == 0] = dataset.manifest.ignore_index
    theirs = voxelbeam.restore(
        out, {name: case.label for name, case in labels.items()}, to=tmp_path / "theirs"
    )
    voxelbeam.restore(out, list(to.glob("labels*")), to=tmp_path / "ours")
    assert theirs and contents(tmp_path / "ours") == contents(tmp_path / "theirs")


def test_names_that_nnunet_or_a_disk_would_confuse(tmp_path, out, to):
    ids = ["site 1/a", "Müller", "=cmd()", "x_seg", "X", "x", "../up", "plain-1.2"]
    save(tmp_path / "label.nii", np.uint8([[[0, 1], [2, 3]]] * 2))
    lines = [
        f'"{case_id}",{save(tmp_path / f"{n}.nii", np.full((2, 2, 2), n + 1.5))},label.nii'
        for n, case_id in enumerate(ids)
    ]
    (tmp_path / "cases.csv").write_text("\n".join(["case,scan,label", *lines]))
    built(tmp_path / "cases.csv", out, records="tiles", normalize="ct")
    manifest = json.loads((out / "manifest.json").read_text())
    for label, name in zip(manifest["labels"], ["air", "Background", "ignore", "IGNORE"], strict=True):
        label["name"] = name
    (out / "manifest.json").write_text(json.dumps(manifest))

    (warning,) = export(out, to).warnings
    assert "the fold all" in warning
    description = json.loads((to / "dataset.json").read_text())
    assert list(description["labels"]) == ["background", "Background (1)", "ignore (2)", "IGNORE (3)"]
    assert description["channel_names"] == {"0": "CT"}
    with open(to / "names.csv", encoding="utf-8-sig") as table:
        names = {row["case_id"]: row["name"] for row in csv.DictReader(table)}
    assert names["plain-1.2"] == "plain-1.2" and len({name.lower() for name in names.values()}) == len(ids)
    assert "'=cmd()" in names and not names["x_seg"].endswith("_seg")
    for case_id, name in names.items():
        assert voxels_in(to / f"imagesTr/{name}_0000.nii.gz").max() == ids.index(case_id.lstrip("'")) + 1.5
    restored = voxelbeam.restore(out, to / f"labelsTr/{names['site 1/a']}.nii.gz", to=tmp_path / "back")
    assert restored == [str(tmp_path / "back/site 1/a.nii.gz")]


def test_a_shear_gets_a_reader_that_takes_it_and_no_labels_make_test_cases(source, out, to):
    tilted = LPS + np.outer([0, 0.3, 0, 0], [0, 0, 1, 0])
    save(source / "a.nii.gz", np.arange(1, 25, dtype=np.int16).reshape(2, 3, 4), tilted)
    built(source, out, truth="none")
    unlabelled, sheared = export(out, to).warnings
    assert "imagesTs has 1 case: a" in unlabelled and "NibabelIO in the model's plans.json" in sheared
    assert json.loads((to / "dataset.json").read_text())["overwrite_image_reader_writer"] == "NibabelIO"
    np.testing.assert_allclose(nibabel.load(to / "imagesTs/a_0000.nii.gz").affine, tilted, atol=1e-7)
    with pytest.raises(UsageError, match="holds pictures"):
        export(HERE / "datasets/pictures", to)


@pytest.fixture
def brains(source, out):
    write_brains(source, 3)
    built(source, out, modalities="t1", validation=0.4, shards=1)
    return out


@pytest.mark.parametrize("writes", range(8))
def test_it_carries_on_after_any_write(brains, to, tmp_path, monkeypatch, writes):
    export(brains, tmp_path / "unbroken")
    create, made = storage.create, []

    def dying(path, chunks):
        if len(made) == writes:
            Path(path).parent.mkdir(exist_ok=True)
            (to / "imagesTr").mkdir(exist_ok=True)
            (to / "imagesTr/.case.nii.gz.0123456789ab.partial").write_bytes(b"half")
            raise KeyboardInterrupt
        made.append(path)
        return create(path, chunks)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(storage, "create", dying)
        export(brains, to)
    assert not (to / "dataset.json").exists()
    assert export(brains, to).written == max(3 - writes // 2, 0)
    assert contents(to) == contents(tmp_path / "unbroken")


def test_it_follows_its_dataset_and_mends_its_own_files(brains, source, to, tmp_path):
    export(brains, to)
    times = {file: file.stat().st_mtime_ns for file in to.rglob("*") if file.is_file()}
    assert export(brains, to).written == 0
    assert times == {file: file.stat().st_mtime_ns for file in times}

    whole = (short := to / "labelsTr/case1.nii.gz").read_bytes()
    short.write_bytes(whole[:-9])
    write_brains(tmp_path / "more", 4)
    built(tmp_path / "more/case3", brains, append=True)
    result = export(brains, to)
    assert result.written == 2 and short.read_bytes() == whole and "folds have changed" in result.warnings[0]

    (tmp_path / "splits.csv").write_text("case,split\ncase0,test\ncase1,validation\ncase2,train")
    built(source, brains, modalities="t2", splits=tmp_path / "splits.csv", overwrite=True)
    assert export(brains, to).removed == 4
    export(brains, tmp_path / "fresh")
    found, fresh = contents(to), contents(tmp_path / "fresh")
    assert found.keys() == fresh.keys() and all(
        found[name] == fresh[name] for name in fresh if name[0] != "."
    )


@pytest.mark.parametrize(
    "name", ["dataset.json", "names.csv", "labelsTr/case1.nii.gz", "imagesTr/z_0000.nii.gz"]
)
@pytest.mark.parametrize("has_exported", [False, True])
def test_it_replaces_no_file_that_it_did_not_write(brains, to, name, has_exported):
    if has_exported:
        export(brains, to)
    corrected = save(to / "notes/corrected.nii.gz", np.ones((2, 2, 2), np.uint8))
    (to / name).parent.mkdir(exist_ok=True)
    shutil.copy(corrected, to / name)
    before = contents(to)
    with pytest.raises(DataError, match=f"1 file that export did not write.*: {name}"):
        export(brains, to)
    assert contents(to) == before
    (to / name).unlink()
    export(brains, to)
    assert corrected.exists()


def test_it_keeps_what_was_moved_in_from_another_export_and_its_own_sources(brains, source, to, tmp_path):
    export(brains, to)
    built(source / "case1", tmp_path / "fitted", fit_from=brains)
    export(tmp_path / "fitted", tmp_path / "new")
    shutil.move(tmp_path / "new/imagesTs", to)
    before = contents(to)
    with pytest.raises(DataError, match=r"did not write.*imagesTs/case1_0000"):
        export(brains, to)
    built(to, brains, spacing=(2, 2, 2), overwrite=True, skip_bad=True)
    with pytest.raises(DataError, match="the dataset's own sources"):
        export(brains, to)
    assert contents(to) == before


def test_what_nnunet_would_get_wrong_is_named(source, out, to):
    voxels = np.int16([-1000, 0, 100, 40] * 6).reshape(2, 3, 4)
    write_task(source, {name: (voxels + n, np.ones((2, 3, 4), np.uint8)) for n, name in enumerate("ab")})
    built(source, out, mean=100, std=50, zero_background=True, validation=0.5)
    zeroed, unnamed = export(out, to).warnings
    assert "values such as 100 as 0" in zeroed and "--records tiles" in zeroed and "for a CT: T1" in unnamed


def test_another_datasets_export_and_a_damaged_shard(brains, source, to, tmp_path):
    export(brains, to)
    assert export(shutil.copytree(brains, tmp_path / "moved"), to).written == 0
    built(source, tmp_path / "other", modalities="t2")
    with pytest.raises(DataError, match="the export of another dataset"):
        export(tmp_path / "other", to)
    shard = next(brains.glob("*/train*"))
    shard.write_bytes(shard.read_bytes()[::-1])
    with pytest.raises(DataError, match="is damaged"):
        export(brains, tmp_path / "new")
    assert not (tmp_path / "new/dataset.json").exists()
