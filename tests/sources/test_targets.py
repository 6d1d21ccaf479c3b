"""`--metadata` and `--targets`."""

import pytest

from tests.sources.listings import Collected, touch
from voxelbeam import DataError, Recipe, UsageError
from voxelbeam.manifest import Target
from voxelbeam.sources.metadata import Metadata
from voxelbeam.sources.tables import Table
from voxelbeam.sources.targets import attach_targets
from voxelbeam.transforms.case import Case

CASES = [Case("a1", subject="a"), Case("a2", subject="a"), Case("b1", subject="b")]


@pytest.fixture
def attach(tmp_path):
    def run(text, targets="x", inherited=(), cases=CASES, **options):
        (tmp_path / "m.csv").write_text(text, "utf-8")
        recipe = Recipe(metadata=tmp_path / "m.csv", targets=targets, **options)
        return attach_targets(cases, Metadata(recipe), inherited)

    return run


def values(result, name="x"):
    return [case.targets[name] for case in result.cases]


def faults(result):
    return {case.case_id: case.faults[0].cause for case in result.cases if case.faults}


def test_numbers_and_sorted_words_by_case(attach):
    result = attach(
        "Study\nCase;Grade;age;site\nb1;LGG;61,5;x\na1;HGG;n/a;y\na2;;7;z\nc;other;1;z", "grade,age"
    )
    assert result.targets == (
        Target(name="grade", kind="word", words=("HGG", "LGG")),
        Target(name="age", kind="number"),
    )
    assert (values(result, "grade"), values(result, "age")) == ([0, -1, 1], [None, 7, 61.5])
    assert [notice.kind for notice in result.notices] == ["unused_metadata"]


@pytest.mark.parametrize("key", ["patient_id", "id", "BraTS18ID"])
def test_a_subjects_row_serves_all_its_cases_and_a_case_without_one_is_named(attach, key):
    result = attach(f"x,{key}\n3,a")
    assert (values(result), result.notices[0].cases) == ([3, 3, None], ("b1",))


@pytest.mark.parametrize(
    ("cells", "right", "faulty"),
    [
        (["1,234", "0,5", "2"], [1.234, 0.5, 2], []),
        (["1,234", "5", "2.5"], [None, 5, 2.5], ["a1"]),
        (["1.234", "0,5", "1e99"], [None, 0.5, None], ["a1", "b1"]),
        (["1.234", "−2", "1 234"], [1.234, -2, 1234], []),
        (["1,234.5", "1.234,5", "１２"], [1234.5, 1234.5, 12], []),
        (["#DIV/0!", "inf", "3"], [None, None, 3], ["a1", "a2"]),
        (["about 3", "2.5", "3"], [None, 2.5, 3], ["a1"]),
    ],
)
def test_a_number_with_two_readings_is_a_fault(attach, cells, right, faulty):
    result = attach(
        "case;x\n" + "\n".join(f"{c.case_id};{cell}" for c, cell in zip(CASES, cells, strict=True))
    )
    assert (values(result), list(faults(result))) == (right, faulty)


def test_words_among_numbers(attach):
    stages = attach("case,x\na1,1\na2,3a\nb1,3A")
    assert [notice.kind for notice in stages.notices] == ["target_spellings", "target_mixed"]
    cases = [Case(f"c{n}", subject=f"c{n}") for n in range(20)]
    days = attach("case,x\nc0,ALIVE\n" + "\n".join(f"c{n},{n}" for n in range(1, 20)), cases=cases)
    assert (days.targets[0].kind, list(faults(days))) == ("number", ["c0"])


def test_an_earlier_datasets_words_stand(attach):
    earlier = [Target(name="x", kind="word", words=("1", "HGG", "LGG"))]
    result = attach("case,x\na1,LGG\na2,1\nb1,GBM", inherited=earlier)
    assert (values(result), list(result.targets)) == ([2, 0, -1], earlier)
    assert "'GBM'" in faults(result)["b1"]


def test_wrong_tables(attach):
    assert list(faults(attach("case,x\na1,1\na1,2\na2,1\na2,1"))) == ["a1"]
    with pytest.raises(DataError, match="names none of the cases"):
        attach("case,x\nq,1")
    with pytest.raises(UsageError, match="Did you mean grade"):
        attach("case,grade\na1,1", "grad")
    with pytest.raises(UsageError, match="--metadata"):
        attach_targets(CASES, Metadata(Recipe(targets="x")))


def test_the_sources_own_table(source):
    touch(source, "i.nii")
    (source / "t.csv").write_text("case,t2,label\na,i.nii,benign\nb,i.nii,malignant")
    found = Collected(source / "t.csv", targets="label")
    metadata = Metadata(found.recipe, found.collection.tables)
    assert values(attach_targets(found.collection.cases, metadata), "label") == [0, 1]
    assert found.notices == {}


def test_a_column_that_the_metadata_hides_is_named(tmp_path):
    (tmp_path / "m.csv").write_text("case,x\na1,1\na2,2\nb1,3")
    own = Table(str(tmp_path / "own.csv"), ["case", "x"], [], {"case": "case", "x": "x"})
    recipe = Recipe(metadata=tmp_path / "m.csv", targets="x")
    (warning,) = attach_targets(CASES, Metadata(recipe, [own])).notices
    assert "own.csv is unused" in warning.message


@pytest.mark.parametrize("name", ["weight", "label", "image", "case_weight", "Weight"])
def test_a_target_named_as_a_key_of_the_patches(attach, name):
    notices = attach(f"case,{name}\na1,1\na2,2\nb1,3\n", name).notices
    is_a_key = name in ("weight", "label", "image")
    assert [f"target/{name}" in notice.message for notice in notices] == [True] * is_a_key


def test_a_frame_without_a_row_takes_its_scans(attach):
    frames = [Case(f"a_t{n}", subject="p", frame_of="a") for n in range(3)]
    assert values(attach("case,x\na,1\na_t1,2\n", cases=frames)) == [1, 2, 1]
