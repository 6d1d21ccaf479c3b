"""The same scans built as plain records and as tiles, and ways to harm a shard of tiles."""

import json
import struct
from pathlib import Path

import google_crc32c
import numpy as np
import zstandard

from tests.scans import built, manifest_of, rows_of
from tests.transforms.scan.cases import write_task

TYPES = ("uint8", "int16", "uint16", "int32", "float32", "float64", "whole float32", "tiny float32")
LABELS = ("background", "organ", "ignore", "lesion")


def twins(source, folder, **options):
    """The plain dataset and the tiled one."""
    for records in ("volume", "tiles"):
        built(source, folder / records, records=records, **options)
    return folder / "volume", folder / "tiles"


def random_voxels(random, shape, kind):
    """Within a margin of zeros. Floats have zeros of both signs, and the tiny ones no normal float32."""
    dtype = np.dtype(kind.split()[-1])
    if dtype.kind == "f":
        size = {"tiny float32": 1e-40, "float64": 1e3 / 7}.get(kind, 300)
        values = random.normal(0, size, shape) * (random.random(shape) > 0.1)
        values = np.rint(values) if kind == "whole float32" else values
    else:
        values = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True)
    voxels, inner = np.zeros(shape, dtype), random_region(random, shape)
    voxels[inner] = values[inner]
    return voxels


def random_region(random, shape):
    return tuple(
        slice(random.integers(side // 3 + 1), side - random.integers(side // 3 + 1)) for side in shape
    )


def random_twins(folder, seed, **options):
    """Three cases, whose shapes, types, labels and options all follow from the seed."""
    random = np.random.default_rng(seed)

    def any_of(*choices):
        return choices[random.integers(len(choices))]

    def any_shape():
        return any_of(1, 5, 17, 36), any_of(9, 40, 75), any_of(11, 64, 140)

    channels, usual = any_of(["T1"], ["CT"], ["T1", "CT", "T2"]), any_of(any_shape(), None)
    cases = {}
    for name in "abc":
        shape = usual or any_shape()
        label, region = np.zeros(shape, np.uint8), random_region(random, shape)
        label[region] = random.choice([0, 0, 0, 1, 3 if name == "a" else 1], label[region].shape)
        label[:, :2] = any_of(0, 2)
        label[tuple(side // 2 for side in shape)] = 1
        cases[name] = (*(random_voxels(random, shape, any_of(*TYPES)) for _ in channels), label)
    write_task(folder / "source", cases, channels, LABELS)
    drawn = {
        "crop": any_of("auto", "case", "none", "30x70", "80x20"),
        "normalize": any_of("auto", "global", "case", "range", "none"),
        "clip": any_of(None, None, (0, 200), (-150.5, 1e4)),
        "zero_background": any_of(False, True),
        "spacing": any_of(None, None, None, (1, 1.5, 0.8)),
        "label_map": any_of(None, {3: 300}),
        "shards": any_of(1, 2),
    }
    return twins(folder / "source", folder, **drawn | options)


def assert_same_bits(found, expected):
    """Of arrays, or of any nest of them."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = [found[key] for key in expected], list(expected.values())
    if isinstance(expected, list | tuple):
        for one, other in zip(found, expected, strict=True):
            assert_same_bits(one, other)
        return
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if found.dtype.kind not in "OU":
        found, expected = (array.view(f"u{array.itemsize}") for array in (found, expected))
    np.testing.assert_array_equal(found, expected)


def noise_cases(source, names="ab", shape=(20, 70, 9)):
    """Cases of one size as tiles, since noise does not compress: each has the same noise, in another order of rows."""
    noise = np.random.default_rng(0).integers(-32768, 32767, shape, np.int16)
    label = np.zeros(shape, np.uint8)
    label[3:9, 5:9, 2:7] = 1
    write_task(source, {name: (np.roll(noise, n, axis=2), label) for n, name in enumerate(names)})


def frames_of(out, case_id):
    """The path of a case's shard, and the start and the stop of each of its frames there."""
    row = rows_of(out)[case_id]
    path, frames = Path(out, row["shard"]), []
    data, at = path.read_bytes(), row["tiles"]["start"]
    while _masked(data[at : at + 8]) == data[at + 8 : at + 12]:
        frames.append((at, at := at + 16 + int.from_bytes(data[at : at + 8], "little")))
    return path, frames


def _masked(data):
    crc = google_crc32c.value(bytes(data))
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _flip(frame, offset):
    def harm(out):
        path, frames = frames_of(out, "a")
        data = bytearray(path.read_bytes())
        data[frames[frame][0] + offset] ^= 1
        path.write_bytes(data)

    return harm


def _truncate(out):
    path, frames = frames_of(out, "a")
    path.write_bytes(path.read_bytes()[: frames[-1][0]])


def _delete(out):
    frames_of(out, "a")[0].unlink()


def _swap_shards(out):
    first, second = (frames_of(out, name)[0] for name in "ab")
    size, data = first.stat().st_size, second.read_bytes()
    first.write_bytes(data[:size].ljust(size, b"\0"))


def _replace_by_another_build(out):
    """Of the same voxels under another scaling, whose frames are sound and lie in the same places."""
    built(out.parent / "source", other := out.parent / "other", records="tiles", mean=[3], std=[7])
    path, frames = frames_of(out, "a")
    other_path, other_frames = frames_of(other, "a")
    assert frames == other_frames
    path.write_bytes(other_path.read_bytes())


def _mix_in_another_build(out):
    """As when the shard is replaced between the reads of a head and of its tiles."""
    path, frames = frames_of(out, "a")
    head = path.read_bytes()[: frames[0][1]]
    _replace_by_another_build(out)
    path.write_bytes(head + path.read_bytes()[len(head) :])


def _plant_a_bomb(out):
    """A sound frame of the right size, whose tile would inflate to 64 MiB."""
    path, frames = frames_of(out, "a")
    data, (start, stop) = bytearray(path.read_bytes()), frames[1]
    bomb = zstandard.compress(bytes(64 << 20))
    data[start + 20 : stop - 4] = bomb.ljust(stop - start - 24, b"\0")
    data[stop - 4 : stop] = _masked(data[start + 12 : stop - 4])
    assert len(data) == path.stat().st_size
    path.write_bytes(data)


HARMS = {
    "head": _flip(0, 40),
    "tile": _flip(1, 500),
    "length": _flip(2, 0),
    "last tile": _flip(-1, 25),
    "truncated": _truncate,
    "deleted": _delete,
    "swapped": _swap_shards,
    "replaced": _replace_by_another_build,
    "mixed": _mix_in_another_build,
    "bomb": _plant_a_bomb,
}
"""Each spoils the case `a` of `noise_cases`, built beside their folder `source`."""


def edit_rows(out, edit):
    rows = list(rows_of(out).values())
    for row in rows:
        edit(row)
    Path(out, manifest_of(out)["cases"]).write_text("".join(json.dumps(row) + "\n" for row in rows))
