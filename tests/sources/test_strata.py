"""`--stratify`, and the warning of a split that lacks a word."""

from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

from tests.cohorts import warned, write_graded
from tests.scans import built, rows_of
from tests.sources.listings import assigned
from voxelbeam import Recipe, UsageError
from voxelbeam.sources.splits import EarlierSplits
from voxelbeam.transforms.case import Case

GRADES = ["common"] * 24 + ["rare"] * 6


@pytest.fixture
def assign(tmp_path):
    def run(rows, earlier=None, stratify="dx,site", **options):
        """`rows` are of a case, its subject, its dx and its site."""
        lines = [f"{case},{dx},{site}" for case, _, dx, site in rows]
        (tmp_path / "m.csv").write_text("\n".join(["case,dx,site", *lines]))
        recipe = Recipe(metadata=tmp_path / "m.csv", stratify=stratify, **options)
        cases = [Case(case, subject=subject) for case, subject, *_ in rows]
        return assigned(cases, recipe, earlier)

    return run


def random_rows(random, first, count):
    values = zip(
        random.choice(list("abc"), count, p=[0.7, 0.2, 0.1]), random.choice(list("xy"), count), strict=True
    )
    return [
        (f"s{number}v{visit}", f"s{number}", *own)
        for number, own in enumerate(values, first)
        for visit in range(random.integers(1, 4))
    ]


def splits_of(assignment):
    return {case.case_id: case.split for case in assignment.cases}


def assert_shared_out(rows, splits, shares):
    subjects = {(subject, dx, site, splits[case]) for case, subject, dx, site in rows}
    assert len(subjects) == len({subject for subject, *_ in subjects})
    sizes, counts = Counter(one[1:3] for one in subjects), Counter(one[1:] for one in subjects)
    for split, share in shares.items():
        assert all(abs(counts[*stratum, split] - share * size) < 1 for stratum, size in sizes.items())
        assert abs(sum(one[3] == split for one in subjects) - share * len(subjects)) < 1


@pytest.mark.parametrize("seed", range(40))
def test_each_split_has_its_share_whatever_the_order(assign, seed):
    random = np.random.default_rng(seed)
    rows, parts = random_rows(random, 0, random.integers(8, 60)), int(random.integers(2, 7))
    if seed % 2:
        options, shares = {"folds": parts}, {f"fold{fold}": Fraction(1, parts) for fold in range(parts)}
    else:
        options, shares = {"validation": 1 / parts}, {"validation": Fraction(1, parts)}
    splits = splits_of(assign(rows, **options))
    assert_shared_out(rows, splits, shares)
    assert splits_of(assign([rows[n] for n in random.permutation(len(rows))], **options)) == splits
    assert any(splits_of(assign(rows, seed=other, **options)) != splits for other in (1, 2, 3))


@pytest.mark.parametrize("seed", range(20))
def test_appended_subjects_even_each_stratum_out_and_move_nobody(assign, seed):
    random, options = np.random.default_rng(seed), {"folds": 4} if seed % 2 else {"validation": 0.25}
    rows, more = random_rows(random, 0, 17), random_rows(random, 17, random.integers(1, 30))
    first = assign(rows, **options)
    earlier = EarlierSplits(
        {case.subject: case.split for case in first.cases},
        first.cutoffs,
        strata={case.subject: case.stratum for case in first.cases},
    )
    splits = splits_of(first) | splits_of(assign(more, earlier, **options))
    assert splits_of(assign(rows + more, earlier, **options)) == splits
    subjects = {(subject, (dx, site), splits[case]) for case, subject, dx, site in rows + more}
    sizes, counts = Counter(one[1] for one in subjects), Counter(one[1:] for one in subjects)
    for split in set(splits.values()) - {"train"}:
        assert all(abs(counts[stratum, split] - size / 4) < 1 for stratum, size in sizes.items())


def test_a_subject_with_several_values_counts_as_its_rarest(assign):
    rows = [(f"c{n}", f"s{n}", "benign", "x") for n in range(8)]
    rows += [("m0", "s0", "malignant", "x"), ("m1", "s1", "malignant", "x"), ("e", "s2", "", "x")]
    result = assign(rows, folds=2)
    splits, strata = splits_of(result), {case.subject: case.stratum[0] for case in result.cases}
    assert splits["m0"] == splits["c0"] != splits["m1"] == splits["c1"]
    assert [strata[f"s{n}"] for n in range(4)] == ["malignant", "malignant", "benign", "benign"]
    assert {one.kind: one.count for one in result.notices} == {"strata_blank": 1, "strata_mixed": 6}


def test_listed_words_count_by_the_rarest(assign):
    cells = ["mass|nodule", "nodule", "nodule", "nodule;mass", "nodule", "nodule"]
    rows = [(f"c{n}", f"s{n}", cell, "x") for n, cell in enumerate(cells)]
    for seed in range(5):
        result = assign(rows, stratify="dx", multi_label="dx", folds=2, seed=seed)
        assert splits_of(result)["c0"] != splits_of(result)["c3"]
        assert [one.kind for one in result.notices] == []


def test_codes_are_categories_and_other_numbers_a_wrong_call(assign):
    rows = [(f"c{n}", f"s{n}", n % 2, 40 + n % 3) for n in range(12)]
    splits = splits_of(assign(rows, stratify="dx", folds=3))
    assert set(Counter((splits[case], dx) for case, _, dx, _ in rows).values()) == {2}
    with pytest.raises(UsageError, match=r"--stratify site: that column holds numbers, from 40 to 42.*40-49"):
        assign(rows, folds=3)


@pytest.mark.parametrize("options", [{"folds": 3}, {"validation": 0.2}])
def test_a_stratum_that_is_too_small_is_named(assign, options):
    rows = [(f"c{n}", f"s{n}", "rare" if n == 0 else "common", "x") for n in range(10)]
    result = assign(rows, **options)
    (warning,) = result.notices
    assert "dx rare with site x (1 subject)" in warning.message and "common" not in warning.message
    assert splits_of(result)["c0"] != "validation"


@pytest.mark.parametrize(
    ("options", "why"),
    [({"splits": "s.csv"}, "no choice"), ({"validation": 0}, "holds out none")],
)
def test_where_nothing_is_drawn_it_is_a_wrong_call(options, why):
    with pytest.raises(UsageError, match=why):
        Recipe(stratify="dx", **options)


def test_the_warning_of_a_lacking_word_names_a_fix_that_works(source, out, tmp_path):
    options = write_graded(source, GRADES) | {"folds": 5, "seed": 1, "overwrite": True}
    manifest = built(source, out, **options)
    rare = Counter(row["split"] for row in rows_of(out).values() if row["targets"]["dx"])
    lacking = sorted(manifest.splits.keys() - rare.keys())
    message = warned(manifest)["split_lacks_word"].message
    assert (
        lacking and all(f"{fold} has no rare" in message for fold in lacking) and "--stratify dx." in message
    )

    stratified = built(source, out, stratify="dx", **options)
    before = {name: row["split"] for name, row in rows_of(out).items()}
    assert warned(stratified).keys() == {"fold_statistics"} and stratified.format == 1
    more = write_graded(tmp_path / "more", ["rare"] * 4 + ["common"], first=30)
    built(tmp_path / "more", out, append=True, metadata=more["metadata"])
    assert before.items() <= {name: row["split"] for name, row in rows_of(out).items()}.items()
    assert set(Counter((row["split"], row["targets"]["dx"]) for row in rows_of(out).values()).values()) == {
        2,
        5,
    }
    with pytest.raises(UsageError, match="--stratify cannot go with --fit-from"):
        built(tmp_path / "more", tmp_path / "new", fit_from=out, stratify="dx")


def test_a_sources_own_table_gives_the_strata_and_its_own_splits_leave_no_choice(source, out):
    write_graded(source, GRADES[20:28])
    lines = [f"c{n:02},c{n:02}.nii.gz,{grade}" for n, grade in enumerate(GRADES[20:28])]
    (table := source / "cases.csv").write_text("\n".join(["case,t1,dx", *lines]))
    assert built(table, out, stratify="dx", validation=0.5).warnings == ()
    assert sorted(row["stratum"] for row in rows_of(out).values() if row["split"] == "train") == (
        [["common"]] * 2 + [["rare"]] * 2
    )
    table.write_text("\n".join(["case,t1,dx,split", lines[0] + ",val", *lines[1:]]))
    with pytest.raises(UsageError, match="The source gives the splits"):
        built(table, out, stratify="dx", validation=0.5, overwrite=True)


def test_a_collection_of_pictures_is_stratified_too(source, out, tmp_path):
    source.mkdir()
    for number in range(8):
        Image.fromarray(np.full((8, 8), number, np.uint8)).save(source / f"{number}.png")
    (table := tmp_path / "m.csv").write_text(
        "\n".join(["file,dx", *(f"{n}.png,{'ab'[n < 2]}" for n in range(8))])
    )
    assert built(source, out, image_crop=8, metadata=table, stratify="dx", folds=2).kind == "images"
    assert rows_of(out)["0.png"]["split"] != rows_of(out)["1.png"]["split"]
