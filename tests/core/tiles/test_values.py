"""Tiles give what plain records give."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import voxelbeam
from tests.scans import built, examples_of, manifest_of, rows_of, volumes_of
from tests.test_docs import ROOT, snippets
from tests.tiled import assert_same_bits, frames_of, random_twins, twins
from tests.transforms.scan.cases import block, scan, write_task
from voxelbeam.records import read_records
from voxelbeam.tiles.coding import TileDecoder, TileEncoder, blank_tile


@given(
    dtype=st.sampled_from(["uint8", "int16", "uint16", "float32", "float64"]),
    depth=st.sampled_from([1, 16]),
    sides=st.tuples(st.integers(1, 16), st.integers(1, 64), st.integers(1, 64)),
    seed=st.integers(0, 99),
)
def test_any_bits_come_back(dtype, depth, sides, seed):
    tile, shape = (depth, 64, 64), (min(sides[0], depth), *sides[1:])
    digits = np.random.default_rng(seed).choice(
        [0, 1, 127, 128, 129, 255], (*shape, np.dtype(dtype).itemsize)
    )
    voxels = digits.astype(np.uint8).view(dtype)[..., 0]
    encoded = TileEncoder(tile)(voxels)
    decoded = TileDecoder(tile).column([encoded], dtype, slice(None), slice(None))
    assert_same_bits(
        decoded, np.pad(voxels, [(0, side - own) for side, own in zip(tile, shape, strict=True)])
    )
    assert encoded.startswith(blank_tile(decoded.nbytes)[1]) if digits.any() else encoded == b""


@pytest.fixture(scope="module")
def documented_reader():
    names = {}
    exec(next(code for _, code in snippets(ROOT / "docs/format.md") if "def read_tiles" in code), names)
    return names


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 40))]
)
def test_every_reader_gives_the_bits_of_plain_records(tmp_path, seed, documented_reader):
    plain, tiled = random_twins(tmp_path, seed)
    expected, opened = volumes_of(plain), [voxelbeam.open(out) for out in (tiled, plain)]
    assert (manifest_of(tiled)["format"], manifest_of(tiled)["kind"]) == (3, "tiles")
    assert [(example["case_id"], example["shape"]) for example in examples_of(tiled)] == [
        (example["case_id"], example["shape"]) for example in examples_of(plain)
    ]

    for case_id, row in rows_of(tiled).items():
        found, other = (dataset[case_id] for dataset in opened)
        assert_same_bits(found.image, expected[case_id]["image"])
        assert_same_bits([found.label, found.weight, found.affine], [other.label, other.weight, other.affine])
        record = next(read_records(str(tiled / row["shard"]), skip=row["first_record"]))
        image, (label,) = documented_reader["read_tiles"](record)
        assert_same_bits(image, expected[case_id]["image"])
        label = np.where(
            label == np.iinfo(label.dtype).max, manifest_of(plain)["ignore_index"], label.astype(int)
        )
        np.testing.assert_array_equal(label, expected[case_id]["label"])

    for patch, options in [
        ((18, 30, 66), {"foreground_share": 0.5}),
        ((70, 20), {"sampling": "normal", "pad": "edge", "channels_first": True}),
    ]:
        assert_same_bits(*(list(one.patches(patch=patch, count=9, seed=seed, **options)) for one in opened))


def test_empty_tiles_take_no_room(source, tmp_path):
    image, label = np.zeros((2, 40, 200, 200), np.int16)
    image[0, 0, 0] = image[0, 5, 5] = image[-1, -6, -6] = 7
    write_task(source, {"corners": (image, label), "blank": (image * (np.arange(200) == 0), label)})
    plain, tiled = twins(source, tmp_path, crop="190x190")
    assert [len(frames_of(tiled, name)[1]) for name in ("corners", "blank")] == [3, 1]
    for name, record in volumes_of(plain).items():
        assert_same_bits(voxelbeam.open(tiled)[name].image, record["image"])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_with_a_16_bit_type_only_fractions_are_rounded(source, tmp_path, dtype):
    fractions = np.random.default_rng(0).normal(500, 100, (10, 14, 16)) * block(*np.s_[1:, 2:, :-1])
    outlier = fractions.copy()
    outlier[5, 5, 5] = 6e4 * 1e3
    write_task(source, {"a": (scan(), scan().astype(np.float32), fractions, outlier, block())}, "ABCD")
    plain, tiled = twins(source, tmp_path, dtype=dtype, crop="none", mean=[500] * 4, std=[1e3] * 4)
    assert rows_of(tiled)["a"]["tiles"]["types"] == ["int16", "int16", "uint16", "float64", "uint8"]
    found, expected = (voxelbeam.open(out)["a"].image for out in (tiled, plain))
    assert_same_bits(found[..., [0, 1, 3]], expected[..., [0, 1, 3]])
    assert_same_bits(found[fractions == 0], expected[fractions == 0])
    exact, half_step = (fractions - 500) / 1e3, fractions.max() / 1e3 / 65534 / 2
    rounding = np.abs(exact) * (2**-11 if dtype == "float16" else 2**-8) + 2**-25
    assert (np.abs(found[..., 2] - exact) <= 1.01 * half_step + rounding).all()


@pytest.mark.slow
def test_real_brains_are_exact_and_smaller_than_their_sources(real_data, tmp_path):
    plain, tiled = twins(real_data / "brats2018", tmp_path)
    dataset = voxelbeam.open(tiled)
    for name, record in volumes_of(plain).items():
        assert_same_bits([dataset[name].image, dataset[name].label], [record["image"], record["label"]])
    sources = sum(path.stat().st_size for path in (real_data / "brats2018").rglob("*.nii.gz"))
    assert sum(path.stat().st_size for path in tiled.rglob("*.tfrecord")) < 0.8 * sources


def test_cases_without_labels(source, out):
    write_task(source, {"a": (scan(), block())})
    write_task(source, {"b": (scan(seed=1), None)}, part="Ts")
    built(source, out, records="tiles", normalize="none", crop="none")
    case = voxelbeam.open(out)["b"]
    assert case.label is None and np.array_equal(case.image[..., 0], scan(seed=1))
    assert [list(patch) for patch in voxelbeam.open(out).patches(["train", "test"], patch=(4, 4))] == [
        ["image", "case"]
    ] * 2
