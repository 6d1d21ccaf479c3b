"""What cases lack, `balance` and `cases`, in the TensorFlow loaders."""

from collections import Counter

import numpy as np
import pytest

import voxelbeam
from tests.cohorts import SHAPE, write_cohort, write_graded
from tests.scans import built
from tests.test_docs import ROOT, snippets
from voxelbeam import UsageError, loaders
from voxelbeam.loaders.shards import choice

ALL = "t1 t2 pd seg"


@pytest.fixture(params=["streamed", "mapped", "tiled"])
def records(request, monkeypatch):
    monkeypatch.setattr(choice, "MAP_FROM_BYTES", 0 if request.param == "mapped" else 1 << 40)
    return "tiles" if request.param == "tiled" else "volume"


def epoch(batches):
    return list(batches().take(batches.steps).as_numpy_iterator())


def test_annotated_present_and_no_weight_even_on_padding(source, out, records):
    options = write_cohort(source, "folders", {"a": ALL, "b": "t2", "c": "t1 pd seg"}) | {"records": records}
    built(source, out, unlabelled="train", missing_channel="zero", absent_class="unknown", **options)
    dataset, asked = voxelbeam.open(out), {"targets": ["annotated", "present"], "with_case": True}
    train = loaders.train_input(out, batch_size=3, patch=(8, 8, 10), augment=["flip"], **asked)
    whole = loaders.eval_input(out, "train", batch_size=3, dtype="float32", **asked)
    for batches in (train, whole):
        ((image, targets, weight, rows),) = epoch(batches)
        cases = [dataset[dataset.cases()[row]] for row in rows]
        np.testing.assert_array_equal(targets["annotated"], [one.annotated for one in cases], strict=True)
        np.testing.assert_array_equal(targets["present"], [one.present for one in cases], strict=True)
        assert [set(own.ravel()) for own in weight] == [{one.case_id != "b"} for one in cases]
    np.testing.assert_array_equal(image, [one.image for one in cases])


def test_a_fold_validates_on_its_labelled_cases_alone(source, out, records):
    cases = {f"p{n}x{visit}": has for n in range(2) for visit, has in enumerate([ALL, "t1 t2 pd"])}
    options = write_cohort(source, "folders", cases | {"p9x1": "t1 t2 pd"}) | {"subject": "(.*)x"}
    built(source, out, unlabelled="train", folds=2, records=records, shards=1, **options)
    dataset = voxelbeam.open(out)
    (held_out,) = dataset.cases("validation", 0)
    validation = loaders.eval_input(out, fold=0, batch_size=2, with_case=True, rescale_weight=True)
    ((_, _, weight, rows),) = epoch(validation)
    assert (rows.tolist(), weight.mean(), weight.max()) == ([dataset.cases().index(held_out), -1], 1, 2)
    assert [name for name, _ in loaders.predict(lambda x: x, out, "validation", fold=0, patch=None)] == [
        held_out
    ]
    ((*_, rows),) = epoch(loaders.train_input(out, fold=0, batch_size=3, with_case=True))
    assert {dataset.cases()[row] for row in rows} == set(dataset.cases("train", 0)) > {"p9x1"}


def test_an_epoch_has_each_word_equally_often(source, out, records):
    built(source, out, records=records, shards=2, **write_graded(source, ["a"] * 7 + ["b"] * 3 + ["c"]))
    names = voxelbeam.open(out).cases()

    def drawn(**options):
        train = loaders.train_input(out, batch_size=1, patch=SHAPE, with_case=True, seed=0, **options)
        return Counter(names[row] for *_, (row,) in epoch(train))

    counts = drawn(balance="dx")
    assert [counts[f"c{n:02}"] for n in (*range(7), 10)] == [1] * 7 + [7]
    assert sorted(counts[f"c{n:02}"] for n in (7, 8, 9)) == [2, 2, 3]
    assert drawn(cases=["c09", "c02"], patches_per_record=2) == {"c02": 2, "c09": 2}


def test_slices_are_balanced_by_their_number(source, out):
    built(source, out, records="slices", **write_graded(source, "aaab"))
    train = loaders.train_input(out, batch_size=6, targets=["dx"], balance="dx")
    assert Counter(np.concatenate([targets["dx"] for _, targets in epoch(train)]).tolist()) == {0: 18, 1: 18}


def test_listed_words_and_wrong_calls(source, out):
    built(source, out, multi_label="dx", validation=0.5, **write_graded(source, ["a|b", "b|c"]))
    dataset = voxelbeam.open(out)
    ((_, targets, _),) = epoch(loaders.eval_input(out, batch_size=2, targets=["dx"]))
    expected = np.float32([dataset[dataset.cases("validation")[0]].targets["dx"], [0, 0, 0]])
    np.testing.assert_array_equal(targets["dx"], expected, strict=True)
    for arguments, message in [
        ({"targets": ["annotated"]}, "--absent-class unknown"),
        ({"targets": ["present"]}, "--missing-channel zero"),
        ({"split": "validation", "balance": "dx"}, "change what these cases measure"),
        ({"cases": dataset.cases("validation")}, "cannot be drawn from train"),
    ]:
        with pytest.raises(UsageError, match=message):
            loaders.train_input(out, batch_size=1, **arguments)


def test_the_manuals_loss_is_blind_to_a_class_that_nobody_drew():
    (code,) = (code for language, code in snippets(ROOT / "docs/options.md") if language == "python")
    exec(code.partition("\ntrain =")[0], names := {})
    random = np.random.default_rng(0)
    logits, label = (
        random.normal(size=(2, 1, 3, 4, 3)).astype(np.float32),
        random.integers(0, 2, (2, 1, 3, 4)),
    )
    found = names["marginal_cross_entropy"](logits, label, np.float32([[1, 1, 1], [1, 1, 0]]))
    shares = np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)
    shares[1, ..., 0] += shares[1, ..., 2]
    np.testing.assert_allclose(
        found, -np.log(np.take_along_axis(shares, label[..., None], -1)[..., 0]), atol=1e-5
    )
