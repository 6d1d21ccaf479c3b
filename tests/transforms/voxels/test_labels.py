import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from voxelbeam.errors import BadFile
from voxelbeam.geometry import Box
from voxelbeam.transforms.scan.summary import count_within, split_at
from voxelbeam.transforms.voxels.labels import count_classes, foreground_box, to_classes
from voxelbeam.transforms.voxels.runs import sample_foreground

seeds = st.integers(0, 2**32 - 1)


def blocky(random, values, block=(1, 2, 5)):
    """Runs of these values within a margin of zeros."""
    inner = np.kron(random.choice(values, random.integers(1, 9, 3)), np.ones(block, int))
    return np.pad(inner, random.integers(0, 3, (3, 2)))


@given(seeds, st.sampled_from(["u1", "i2", "u2", "i4", "f4", "f8"]), st.sampled_from([None, 0, 3, 200]))
def test_classes_against_a_plain_lookup(seed, dtype, ignored):
    random = np.random.default_rng(seed)
    values = blocky(random, [*range(9), 200])
    mapped = random.permutation([value for value in range(9) if value != ignored])[: random.integers(9)]
    label_map = {int(value): int(random.choice([0, 1, 2, 7, 255, 300])) for value in mapped}

    label = to_classes(values.astype(dtype), "file", label_map, (), ignored)

    expected = np.vectorize(lambda value: -1 if value == ignored else label_map.get(value, value))(values)
    highest = max(expected.max(), -1 if ignored == 0 else label_map.get(0, 0))
    assert label.voxels.dtype == (np.uint8 if highest + (ignored is not None) < 256 else np.uint16)
    assert np.array_equal(label.voxels, np.where(expected < 0, np.iinfo(label.voxels.dtype).max, expected))
    assert label.counts == dict(zip(*np.unique(expected[expected > 0], return_counts=True), strict=True))
    assert label.classes == {v: label_map.get(v, v) for v in {0, *np.unique(values).tolist()} - {ignored}}


def test_a_negative_value_can_be_ignored_and_the_mark_is_no_class():
    values = np.array([[[-1, 0, 2]]], np.int16)
    assert to_classes(values, "file", {}, (0, 2), -1).voxels.tolist() == [[[255, 0, 2]]]
    with pytest.raises(BadFile, match="--ignore-label=-1"):
        to_classes(values, "file", {}, ())
    with pytest.raises(BadFile, match="kept for ignored voxels"):
        to_classes(values, "file", {2: 65535}, (), -1)


@given(seeds, st.sampled_from([None, 255]))
def test_foreground_samples_against_sorted_positions(seed, ignored):
    random = np.random.default_rng(seed)
    label = blocky(random, [0, 1, 1, 4, 255][: random.integers(1, 6)], (2, 3, 4)).astype(np.uint8)
    expected = []
    for index in sorted(set(np.unique(label).tolist()) - {0, ignored}):
        positions = np.flatnonzero(label == index)
        size = min(len(positions), 256)
        expected += [(positions[(2 * n + 1) * len(positions) // (2 * size)], index) for n in range(size)]
    assert list(zip(*sample_foreground(np.array_split(label, 2), ignored), strict=True)) == expected


def test_counts_and_boxes_across_slabs():
    label = np.zeros((9, 600, 600), np.uint8)
    label[1:8, 30:400, 7:590], label[4, 20], label[8, 500:] = 2, 1, 255
    assert count_classes(label) == {1: 600, 2: 7 * 370 * 583, 255: 100 * 600}
    assert foreground_box(label, 255) == Box((1, 20, 0), (8, 400, 600))
    assert foreground_box(label, None) == Box((1, 20, 0), (9, 600, 600))


@given(seeds)
def test_a_packed_mask_counts_in_any_larger_box(seed):
    random = np.random.default_rng(seed)
    label = random.integers(0, 3, (5, 7, 19))
    own = Box((1, 2, 3), tuple(random.integers([1, 3, 4], [5, 7, 19]).tolist()))
    larger = Box(
        *(
            tuple((end + way * random.integers(0, 5, 3)).tolist())
            for end, way in ((own.start, -1), (own.stop, 1))
        )
    )
    within, packed = split_at(label, 2, own)
    expected = (np.pad(label, 5)[larger.slices((-5, -5, -5))] == 2).sum()
    assert within + count_within(packed, label.shape, larger) == expected
