"""Older picture records are listed by a job, and only once."""

from tests.transforms.formats.legacy import older_records as older
from voxelbeam import Recipe
from voxelbeam.pipelines import runners
from voxelbeam.pipelines.file_job import FileJob
from voxelbeam.pipelines.run import Run
from voxelbeam.pipelines.watcher import Watcher
from voxelbeam.sources import layouts
from voxelbeam.sources.file_map import map_here
from voxelbeam.sources.layouts import tfrecord
from voxelbeam.sources.listing import Listing


def test_a_job_lists_what_this_process_would_and_reads_only_new_files(source, out, monkeypatch):
    jobs, run_graph = [], runners.run_graph
    monkeypatch.setattr(runners, "run_graph", lambda *a, **k: jobs.append(k["reads"]) or run_graph(*a, **k))
    read, pictures_in = [], tfrecord._pictures_in
    monkeypatch.setattr(tfrecord, "_pictures_in", lambda file: read.append(file.path) or pictures_in(file))
    by_job = FileJob(Run(workers=2), Watcher()).kept_in(str(out))

    def cases(map_files):
        read.clear()
        return layouts.collect(Listing.of([source], map_files), Recipe())[1].cases

    older.write_records(
        source / "a.tfrecords", older.picture("one", 0), older.picture("two", 1, duplicates=3)
    )
    cut = older.write_records(source / "b.tfrecords", older.picture("three", 2), older.picture("lost", 3))
    cut.write_bytes(cut.read_bytes()[:-50])
    assert [case.case_id for case in cases(by_job)] == ["b.tfrecords", "one", "three", "two"]
    assert (cases(by_job), len(jobs)) == (cases(map_here), 1)

    older.write_records(cut, older.picture("mended", 4))
    assert cases(map_here) == cases(by_job)
    assert list(jobs[1]) == read == [str(cut)]
    kept = [path.parent.name for path in out.rglob("*") if path.is_file()]
    assert sorted(kept) == ["files", "files", "v1"]  # One for each file, and one for all.
