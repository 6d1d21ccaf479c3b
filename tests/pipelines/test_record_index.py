"""Older picture records are listed by a job, and only once."""

from tests.transforms.formats.legacy import older_records as older
from voxelbeam import Recipe
from voxelbeam.pipelines import layouts, runners
from voxelbeam.pipelines.execution import Run
from voxelbeam.pipelines.layouts.listing import Listing
from voxelbeam.pipelines.record_index import RecordIndexer, list_here
from voxelbeam.pipelines.watcher import Watcher


def test_a_job_lists_what_this_process_would_and_reads_only_new_files(source, out, monkeypatch):
    jobs, run_graph = [], runners.run_graph
    monkeypatch.setattr(runners, "run_graph", lambda *a, **k: jobs.append(k["reads"]) or run_graph(*a, **k))
    indexer = RecordIndexer(str(out), Run(workers=2), Watcher())

    def cases(record_index):
        return layouts.collect(Listing.of([source], record_index=record_index), Recipe())[1].cases

    older.write_records(
        source / "a.tfrecords", older.picture("one", 0), older.picture("two", 1, duplicates=3)
    )
    cut = older.write_records(source / "b.tfrecords", older.picture("three", 2), older.picture("lost", 3))
    cut.write_bytes(cut.read_bytes()[:-50])
    assert [case.case_id for case in cases(indexer)] == ["b.tfrecords", "one", "three", "two"]
    assert (cases(indexer), len(jobs)) == (cases(list_here), 1)

    older.write_records(cut, older.picture("mended", 4))
    assert cases(indexer) == cases(list_here)
    assert list(jobs[1]) == [str(cut)]
    assert len([path for path in out.rglob("*") if path.is_file()]) == 2
