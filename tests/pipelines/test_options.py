"""Each option that shapes the stored voxels, against plain NumPy."""

import ml_dtypes
import numpy as np
import pytest

from tests.scans import (
    MODALITIES,
    brain,
    built,
    records_of,
    rows_of,
    save,
    volumes_of,
    write_brains,
    write_case,
)
from voxelbeam import DataError, UsageError

pytestmark = pytest.mark.usefixtures("without_beam")


@pytest.fixture
def cases(source):
    return write_brains(source)


def stacked(volumes):
    return np.stack([volumes[name].T for name in MODALITIES], axis=-1).astype(np.float64)


def box_of(*cases):
    where = np.concatenate([np.argwhere(voxels.T) for volumes in cases for voxels in volumes.values()])
    return tuple(map(slice, where.min(axis=0), where.max(axis=0) + 1))


def warned(manifest):
    return {warning.kind: warning for warning in manifest.warnings}


@pytest.mark.parametrize(
    ("normalize", "mask", "crop", "clip", "zero_background"),
    [
        ("global", "nonzero", "global", None, False),
        ("global", "nonzero", "case", (10, 90), True),
        ("global", "none", "global", (10, 90), False),
        ("global", "none", "none", None, False),
        ("global", "none", "case", None, True),
        ("global", "label", "4x6", (-5, 50), False),
        ("case", "nonzero", "4x6", None, True),
        ("case", "none", "global", (10, 90), False),
        ("case", "label", "none", None, False),
        ("none", "nonzero", "global", (10, 90), False),
    ],
)
def test_voxels_and_statistics(cases, source, out, normalize, mask, crop, clip, zero_background):
    manifest = built(
        source, out, normalize=normalize, mask=mask, crop=crop, clip=clip, zero_background=zero_background
    )
    raw, counted, labels = {}, {}, {}
    for name, volumes in cases.items():
        boxes = {
            "global": box_of(*cases.values()),
            "case": box_of(volumes),
            "none": (),
            "4x6": np.s_[:, 3:7, 3:9],
        }
        raw[name], labels[name] = stacked(volumes)[boxes[crop]], np.minimum(volumes["seg"].T, 3)[boxes[crop]]
        masks = {"nonzero": raw[name] != 0, "none": True, "label": labels[name][..., None] != 0}
        counted[name] = np.where(masks[mask], raw[name].clip(*clip or (None, np.inf)), np.nan).reshape(-1, 4)
    pooled = np.concatenate(list(counted.values()))
    assert [c.mean for c in manifest.channels] == pytest.approx(np.nanmean(pooled, axis=0), rel=1e-12)
    assert [c.std for c in manifest.channels] == pytest.approx(np.nanstd(pooled, axis=0), rel=1e-12)
    assert [c.count for c in manifest.channels] == list((~np.isnan(pooled)).sum(axis=0))
    assert [label.voxels for label in manifest.labels] == list(
        sum(np.bincount(v.ravel()) for v in labels.values())
    )

    for name, record in volumes_of(out).items():
        sample = pooled if normalize == "global" else counted[name]
        mean, std = (0, 1) if normalize == "none" else (np.nanmean(sample, axis=0), np.nanstd(sample, axis=0))
        with_zero = np.concatenate([raw[name].reshape(-1, 4), np.zeros((1, 4))])
        expected = (with_zero.clip(*clip or (None, np.inf)) - mean) / std
        expected[(with_zero == 0) & zero_background] = 0
        np.testing.assert_allclose(record["image"], expected[:-1].reshape(raw[name].shape), atol=1e-6)
        np.testing.assert_allclose(record["background"], expected[-1], atol=1e-6)
        assert np.array_equal(record["label"], labels[name])
        assert np.array_equal(record["label"].ravel()[record["foreground_index"]], record["foreground_class"])
        assert set(record["foreground_class"]) == {1, 2, 3}


@pytest.mark.parametrize(("dtype", "compression"), [("float16", "gzip"), ("bfloat16", "none")])
def test_stored_type_is_float32_rounded_once_more(cases, source, tmp_path, dtype, compression):
    built(source, tmp_path / "wide")
    built(source, tmp_path / "narrow", dtype=dtype, compression=compression)
    narrow, kind = volumes_of(tmp_path / "narrow"), getattr(ml_dtypes, dtype, dtype)
    for name, record in volumes_of(tmp_path / "wide").items():
        assert np.array_equal(narrow[name]["image"], record["image"].astype(kind).astype(np.float32))


def test_slices_are_the_volumes_planes(cases, source, tmp_path):
    built(source, tmp_path / "volumes")
    manifest = built(source, tmp_path / "slices", records="slices", shards=2)
    slices, rows = list(records_of(tmp_path / "slices")), rows_of(tmp_path / "slices")
    assert (manifest.kind, len(manifest.splits["train"].shards)) == ("slices", 2)
    for name, whole in volumes_of(tmp_path / "volumes").items():
        own = [record for record in slices if record["case_id"] == name]
        assert np.array_equal(np.concatenate([record["image"] for record in own]), whole["image"])
        assert np.array_equal(np.concatenate([record["label"] for record in own]), whole["label"])
        assert [record["origin"][0] - whole["origin"][0] for record in own] == list(
            range(rows[name]["records"])
        )
    assert sorted(row["first_record"] for row in rows.values()) == [0, 0, manifest.shape[0]]


def test_the_foreground_sample_has_at_most_256_of_each_class(source, out):
    write_brains(source, 1, (24, 24, 24))
    built(source, out)
    (record,) = records_of(out)
    assert np.bincount(record["foreground_class"]).tolist() == [0, 256, 256, 256]
    assert len(set(record["foreground_index"])) == 768


def test_one_method_for_each_channel_and_given_statistics(cases, source, tmp_path):
    built(
        source,
        tmp_path / "mixed",
        modalities="T2, t1",
        normalize="none,case",
        crop="none",
        zero_background=True,
    )
    image = volumes_of(tmp_path / "mixed")["case1"]["image"]
    assert np.array_equal(image[..., 0], cases["case1"]["t2"].T)
    assert image[..., 1][cases["case1"]["t1"].T != 0].std() == pytest.approx(1)

    built(source, tmp_path / "given", modalities="t1,t2", mean="10,20", std="2,4", crop="none", validation=1)
    image = volumes_of(tmp_path / "given")["case1"]["image"]
    assert np.array_equal(image, (stacked(cases["case1"])[..., [1, 3]] - [10, 20]) / [2, 4])
    with pytest.raises(UsageError, match="one for each of flair, t1, t1ce, t2"):
        built(source, tmp_path / "wrong", normalize="none,case")


def test_validation_intensities_change_no_statistic(cases, source, tmp_path):
    before = built(source, tmp_path / "before", validation=0.34)
    (name,) = (name for name, row in rows_of(tmp_path / "before").items() if row["split"] == "validation")
    write_case(source, name, {role: cases[name][role] * 7 for role in MODALITIES})
    assert built(source, tmp_path / "after", validation=0.34).channels == before.channels
    assert built(source, tmp_path / "all").channels != before.channels


@pytest.mark.parametrize(("offset", "spread"), [(1e6, 1), (-1e6, 1), (0, 1e30)])
def test_large_values_stay_right(source, out, offset, spread):
    voxels = (offset + spread * np.random.default_rng(0).uniform(-1, 1, (6, 5, 4))).astype(np.float32)
    save(source / "a" / "t1.nii", voxels)
    built(source, out, modalities="t1", truth="none")
    wide = voxels.T.astype(np.float64)
    np.testing.assert_allclose(
        volumes_of(out)["a"]["image"][..., 0], (wide - wide.mean()) / wide.std(), atol=1e-6
    )


def test_a_smaller_case_is_padded_with_zeros_and_a_ct_with_air(source, out):
    for name, side in (("small", 4), ("large", 6)):
        hounsfield = np.full((side, side, side), -1000, np.int16)
        hounsfield[1:3] = 0
        save(source / name / "ct.nii", hounsfield)
        save(source / name / "mr.nii", np.full_like(hounsfield, side))
    options = {"modalities": "ct,mr", "truth": "none", "crop": "global", "zero_background": True}
    manifest = built(source, out, mean="100,1", std="2,1", **options)
    small = volumes_of(out)["small"]
    assert small["image"][5, 5, 5].tolist() == small["background"] == [(-1024 - 100) / 2, 0]
    assert small["image"][0, 0, 1, 0] == -50  # Water is no background.
    assert manifest.channels[0].count == 4**3 + 6**3
    assert "--spacing" in warned(manifest)["other_shape"].message


def test_a_centre_crop_reports_every_label_voxel_that_it_cuts_and_may_pad(cases, source, out):
    manifest = built(source, out, crop="4x16", normalize="none")
    cut = sum(np.count_nonzero(v["seg"]) - np.count_nonzero(v["seg"][:, 3:7]) for v in cases.values())
    assert f"cuts off {cut:,} label voxels" in warned(manifest)["label_cut"].message
    record = volumes_of(out)["case0"]
    assert record["origin"] == [0, 3, -2]
    assert np.array_equal(
        record["image"], np.pad(stacked(cases["case0"])[:, 3:7], [(0, 0), (0, 0), (2, 2), (0, 0)])
    )


def test_label_map_merges_classes_and_remembers_source_values(cases, source, tmp_path):
    plain = built(source, tmp_path / "plain")
    assert [label.value for label in plain.labels] == [0, 1, 2, 4]
    merged = built(source, tmp_path / "merged", label_map="1:0,2:1,4:1", crop="none")
    assert [(label.name, label.value) for label in merged.labels] == [
        ("background", 0),
        ("oedema + enhancing tumour", 2),
    ]
    assert np.array_equal(volumes_of(tmp_path / "merged")["case2"]["label"], cases["case2"]["seg"].T >= 2)


def test_undeclared_classes_are_kept_with_a_warning_on_gaps(source, tmp_path):
    volumes = brain(0)
    write_case(source, "a", {"imaging": volumes["t1"], "mask": (volumes["seg"] > 0) * np.int16(300)})
    write_case(source, "b", {"imaging": volumes["t2"], "mask": volumes["seg"] * np.int16(0)})
    options = {"modalities": "imaging", "truth": "mask", "crop": "none"}
    manifest = built(source, tmp_path / "kept", **options)
    assert (manifest.label_dtype, len(manifest.labels)) == ("uint16", 301)
    assert np.array_equal(volumes_of(tmp_path / "kept")["a"]["label"], (volumes["seg"].T > 0) * 300)
    assert "--label-map" in warned(manifest)["class_gaps"].message
    assert warned(manifest)["empty_label"].cases == ("b",)
    mapped = built(source, tmp_path / "mapped", label_map="300:1", **options)
    assert (mapped.label_dtype, "class_gaps" in warned(mapped)) == ("uint8", False)


def test_a_constant_channel_has_std_one(source, out):
    write_case(source, "a", {"t1": np.full((3, 3, 3), 0.1, np.float32)})
    manifest = built(source, out, modalities="t1", truth="none")
    assert (manifest.channels[0].std, manifest.channels[0].scaling.scale) == (0, 1)
    assert "t1" in warned(manifest)["constant"].message
    assert not volumes_of(out)["a"]["image"].any()


def test_twins_and_odd_cases_are_named(source, tmp_path):
    write_brains(source, 2)
    write_case(source, "twin", brain(0))
    write_case(source, "coarse", brain(7), np.diag([-2.0, -2, 2, 1]))
    warnings = warned(built(source, tmp_path / "a"))
    assert warnings["duplicate"].cases == ("case0", "twin")
    assert warnings["other_spacing"].cases == ("coarse",)
    (tmp_path / "splits.csv").write_text("case,split\ntwin,val")
    warnings = warned(built(source, tmp_path / "b", splits=tmp_path / "splits.csv"))
    assert warnings["duplicate_across_splits"].cases == ("case0", "twin")


def test_statistics_need_train_cases(cases, source, out):
    with pytest.raises(DataError, match="train split is empty"):
        built(source, out, validation=1)
    with pytest.raises(DataError, match="labelled voxels of the train split"):
        built(source, out, truth="none", normalize="ct")
    assert built(source, out, validation=1, normalize="case").splits.keys() == {"validation"}
