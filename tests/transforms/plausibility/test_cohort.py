"""A placeholder affine among real ones."""

import numpy as np
import pytest

from tests.scans import LPS, built
from tests.transforms.plausibility.phantoms import warned, write_table
from tests.transforms.scan.cases import affine, block, scan, write_task

REAL = affine((0.7, 0.7, 3), (-90, 40, 7))


def table(folder, **affines):
    cases = {name: (scan(seed=sum(name.encode())), own) for name, own in affines.items()}
    return write_table(folder, "t1", cases)


@pytest.mark.parametrize(
    ("affines", "spacing", "found"),
    [
        ({"a": REAL, "b": REAL, "odd": LPS}, "median", {"odd"}),
        ({"a": REAL, "odd": np.eye(4), "unset": None}, "2,1,1", {"odd", "unset"}),
        ({"a": REAL, "b": REAL, "odd": LPS}, None, set()),
        ({"a": LPS, "b": np.eye(4)}, "2,1,1", set()),
        ({"a": REAL, "b": REAL, "true": affine(1, (-90, 40, 7))}, "median", set()),
        ({"a": affine(0.98, (5, 5, 5)), "true": LPS}, "median", set()),
    ],
    ids=["one", "most", "not resampled", "all", "has a position", "like the others"],
)
def test_it_is_named_where_resampling_takes_it_at_its_word(source, out, affines, spacing, found):
    built(table(source, **affines), out, spacing=spacing)
    assert warned(out, "placeholder_affine").keys() == found


def test_a_scan_that_is_as_large_as_the_others_is_believed(source, out):
    cases = {"coarse": (scan((5, 7, 8)), affine(2)), "fine": (scan((10, 14, 16)), LPS)}
    assert not built(write_table(source, "t1", cases), out, spacing="1,1,1").warnings


@pytest.mark.parametrize("spacing", [None, "median", "1,1,1"])
def test_the_real_ones_may_be_an_earlier_datasets(source, out, tmp_path, spacing):
    built(table(source, a=REAL), out, spacing=spacing)
    later = table(tmp_path / "later", odd=LPS)
    built(later, tmp_path / "fitted", fit_from=out)
    detail = {"odd": "1×1×1 mm, where others have 3×0.7×0.7"}
    assert warned(tmp_path / "fitted", "placeholder_affine") == detail
    built(later, out, append=True)
    assert warned(out, "placeholder_affine") == (detail if spacing else {})


def test_placeholders_that_a_dataset_was_built_from_give_no_alarm(source, out, tmp_path):
    built(table(source, a=LPS), out, spacing="2,2,2")
    assert not built(table(tmp_path / "later", b=LPS), tmp_path / "fitted", fit_from=out).warnings


@pytest.mark.parametrize(
    ("first", "second", "found"),
    [
        (affine(2), LPS, {"a": "T2"}),
        (LPS, affine(2), {"a": "T2"}),
        (affine(2), affine(1, (1, 1, 1)), {}),
        (affine(1.05, (1, 1, 1)), LPS, {}),
    ],
    ids=["the other's", "the reference's", "both real", "about the same spacing"],
)
def test_a_channel_is_named_where_aligning_takes_it_at_its_word(source, out, first, second, found):
    write_task(source, {"a": ((scan(), first), (scan(seed=1), second), (block(), first))}, ("T1", "T2"))
    built(source, out, align="T1")
    assert warned(out, "placeholder_aligned") == found
