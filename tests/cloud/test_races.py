"""Two builds at one OUT, and steps that Dataflow runs twice."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from tests.cloud.builds import Child, Disk, Moment, at, barrier, dataset, files, on, put_all, write_cases
from voxelbeam import DataError, Recipe, storage
from voxelbeam.pipelines import build
from voxelbeam.transforms.steps import commit, wiring, write

ONE, OTHER, THIRD = Recipe(), Recipe(dtype="float16"), Recipe(dtype="bfloat16")
LOST = "Another build finished first"
MOMENTS = {
    "listed": Moment("after", "write", "cases.jsonl"),
    "in a shard": Moment("during", "create", ".tfrecord", 2),
    "before the manifest": Moment("before", "swap", "manifest.json"),
}


def kept(store, out):
    """A loser's surveys stay, for its next try."""
    return {name: data for name, data in files(store, out).items() if not name.startswith(".work/surveys/")}


@pytest.mark.slow
@on(("disk", "listed"), ("disk", "before the manifest"), ("gcs", "before the manifest"))
def test_of_two_builds_side_by_side_one_wins_whole(source, unbroken, store, out, stage):
    meeting = barrier(2)
    children = [Child(source, out, recipe, moment=MOMENTS[stage], meeting=meeting) for recipe in (ONE, OTHER)]
    outcomes = [child.outcome() for child in children]
    winner = outcomes.index("built")
    assert outcomes[1 - winner].startswith(f"DataError: {LOST}")
    assert kept(store, out) == unbroken((ONE, OTHER)[winner].dtype)


@pytest.mark.slow
def test_the_same_build_twice_at_once(source, unbroken, store, out):
    # They meet in the first shard: a later one, the slower build might find whole, and keep.
    moment, meeting = Moment("during", "create", ".tfrecord"), barrier(2)
    children = [Child(source, out, ONE, workers=1, moment=moment, meeting=meeting) for _ in range(2)]
    assert [child.outcome() for child in children] == ["built", "built"]
    assert kept(store, out) == unbroken("float32")


@pytest.mark.slow
@on(("gcs", "listed"), ("disk", "in a shard"), ("gcs", "in a shard"))
def test_a_build_that_is_overtaken_says_so(source, unbroken, store, out, stage):
    def overtake():
        assert Child(source, out, OTHER, overwrite=True).outcome() == "built"

    put_all(store, out, unbroken("bfloat16"))
    with at(MOMENTS[stage], overtake), pytest.raises(DataError, match=LOST):
        build(source, out, ONE, overwrite=True, workers=1)
    assert kept(store, out) == unbroken("float16")


@pytest.mark.slow
def test_of_two_appends_none_is_lost_in_silence(unbroken, gcs, tmp_path):
    store, out = gcs, "gs://bucket/out"
    first, second = write_cases(tmp_path / "first", 1, first=4), write_cases(tmp_path / "second", 2, first=5)
    put_all(store, out, unbroken("float32"))
    with (
        at(MOMENTS["before the manifest"], lambda: Child(first, out, append=True).outcome()),
        pytest.raises(DataError, match=LOST),
    ):
        build(second, out, append=True)
    manifest = build(second, out, append=True)
    assert sum(split.cases for split in manifest.splits.values()) == 7
    assert files(store, out) == dataset(store, out)


@pytest.mark.slow
def test_a_loser_deletes_nothing_of_a_later_build(source, unbroken, tmp_path):
    """The later build began after the winner's commit, so it may win in its turn."""
    store, out, later = Disk(), tmp_path, unbroken("bfloat16")

    def overtake_twice():
        put_all(store, out, unbroken("float16"))  # A winner that has not yet come to deleting anything.
        killed = Child(source, out, THIRD, overwrite=True, moment=MOMENTS["before the manifest"])
        assert killed.outcome() == "killed"

    with at(Moment("after", "create", ".tfrecord", 4), overtake_twice), pytest.raises(DataError, match=LOST):
        build(source, out, ONE, workers=1)
    assert set(later) <= set(store.names(out))


def test_every_shard_and_the_commit_twice_at_once(source, unbroken, store, out, monkeypatch):
    """As when Dataflow starts a second copy of a slow bundle, and then retries one that had succeeded."""
    create = storage.create
    both_writing = threading.Barrier(2)

    def create_together(path, chunks):
        def meeting():
            yield next(chunks)
            both_writing.wait(60)
            yield from chunks

        return create(path, meeting())

    def twice(step):
        def run(*arguments):
            with ThreadPoolExecutor(2) as pool:
                results = [future.result() for future in [pool.submit(step, *arguments) for _ in range(2)]]
            assert results[0] == results[1] == step(*arguments)
            return results[0]

        return run

    monkeypatch.setattr(storage, "create", create_together)
    monkeypatch.setattr(write, "write_shard", twice(write.write_shard))
    monkeypatch.setattr(commit, "commit", twice(commit.commit))
    # The driver forgives a failed job whose manifest has landed. Dataflow would not, so nor does this.
    monkeypatch.setattr(wiring, "marked_errors", nullcontext)
    build(source, out, ONE, workers=1)
    assert files(store, out) == unbroken("float32")
