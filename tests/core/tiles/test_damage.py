"""A harmed shard gives an error that names it, and never other voxels."""

import re

import numpy as np
import pytest
import zstandard

import voxelbeam
from tests.scans import built
from tests.tiled import HARMS, assert_same_bits, edit_rows, frames_of, noise_cases
from voxelbeam import DataError, storage
from voxelbeam.tiles.coding import TileDecoder


@pytest.fixture
def tiled(source, out):
    noise_cases(source)
    built(source, out, records="tiles")
    return out


@pytest.mark.parametrize("harm", HARMS)
def test_harm_is_named(tiled, harm, cli):
    dataset, (shard, _) = voxelbeam.open(tiled), frames_of(tiled, "a")
    patches, sound = dataset.patches(patch=None, seed=0), dataset["b"].image
    list(patches)  # What has been read before must not hide it.
    HARMS[harm](tiled)
    for read in (lambda: dataset["a"], lambda: list(patches)):
        with pytest.raises(DataError, match=re.escape(f"The shard {shard} is ")):
            read()
    assert_same_bits(dataset["b"].image, sound)
    status, printed, _ = cli("verify", tiled)
    assert status == 1 and shard.name in printed


def test_no_flipped_byte_changes_a_voxel(tiled):
    (shard, _), expected = frames_of(tiled, "a"), voxelbeam.open(tiled)["a"]
    whole, dataset, refused = shard.read_bytes(), voxelbeam.open(tiled), 0
    for place in [*range(0, 700, 7), *np.random.default_rng(0).integers(len(whole), size=50)]:
        shard.unlink()  # A new file, however coarse the clock.
        shard.write_bytes(whole[:place] + bytes([whole[place] ^ 16]) + whole[place + 1 :])
        try:
            found = dataset["a"]
        except DataError as error:
            refused += str(shard) in str(error)
        else:
            assert_same_bits([found.image, found.label], [expected.image, expected.label])
    assert refused > 130


def test_a_patch_reads_and_checks_only_its_own_tiles(tiled, monkeypatch):
    monkeypatch.setattr(storage, "checksum", None)
    centres = voxelbeam.open(tiled).patches(patch=(4, 4, 4), sampling="center", seed=0)
    before = list(centres)
    HARMS["last tile"](tiled)
    assert_same_bits(list(centres), before)


@pytest.mark.parametrize(
    ("tile", "cause"),
    [
        (zstandard.compress(bytes(8193)), "claims 8,193 bytes instead of 8,192"),
        (zstandard.ZstdCompressor(write_content_size=False).compress(bytes(1 << 20)), "claims -1 bytes"),
        (zstandard.compress(bytes(range(256)) * 32)[:-3], "cut short"),
        (zstandard.compress(bytes(8192))[:7] + zstandard.compress(bytes(9000))[7:], "cannot be inflated"),
        (b"no tile", "cannot be inflated"),
    ],
    ids=["more", "unstated", "short", "lying", "other"],
)
def test_a_tile_of_another_size_is_refused(tile, cause):
    with pytest.raises(ValueError, match=cause):
        TileDecoder((1, 64, 64)).column([tile], "int16", slice(None), slice(None))


@pytest.mark.parametrize(
    "edit",
    [
        lambda row: row.pop("tiles"),
        lambda row: row["tiles"].update(depth=1 << 30),
        lambda row: row["tiles"].update(types=["object", "uint8"]),
        lambda row: row["tiles"].update(start=-5),
        lambda row: row["tiles"].update(head_bytes=1 << 60),
        lambda row: row["tiles"].update(stamp=1 << 70),
    ],
)
def test_a_row_that_misdescribes_its_tiles_is_named(tiled, edit):
    edit_rows(tiled, edit)
    with pytest.raises(DataError, match=r"cases\.jsonl is damaged"):
        voxelbeam.open(tiled)["a"]
