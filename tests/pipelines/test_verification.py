from tests.cloud.builds import write_cases
from voxelbeam.pipelines import build, file_job


def test_a_runner_finds_what_threads_find(cli, source, out):
    build(write_cases(source, 4), out)
    assert cli("verify", out, "--runner=DirectRunner")[:2] == (0, f"{out} is whole: 4 shards, 4 records.\n")
    first, second, *_ = sorted(out.rglob("*.tfrecord"))
    first.unlink()
    second.write_bytes(second.read_bytes()[::-1])
    status, printed, _ = cli("verify", out, "--runner=DirectRunner")
    assert (status, printed) == cli("verify", out)[:2]
    assert [line.split()[0] for line in printed.splitlines()] == [str(first), str(second)]
    assert not (out / ".work").exists()


def test_a_shard_that_the_job_never_read_does_not_pass(cli, source, out, monkeypatch):
    build(write_cases(source, 2), out)
    monkeypatch.setattr(file_job, "read_lines", lambda *_: [])
    status, printed, _ = cli("verify", out, "--runner=DirectRunner")
    assert (status, printed.count("was not read by the job")) == (1, 2)
