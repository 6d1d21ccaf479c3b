"""What needs no cluster: flags, defaults and refusals. tests/cluster has the rest."""

import json
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler

import apache_beam as beam
import grpc
import pytest
from apache_beam.options.pipeline_options import PortableOptions
from apache_beam.portability.api import beam_job_api_pb2 as job_api
from apache_beam.portability.python_urns import EMBEDDED_PYTHON
from apache_beam.runners.portability.portable_runner import PipelineResult
from apache_beam.runners.portability.stager import Stager

from tests.cloud.builds import write_cases
from tests.cloud.fake_gcs import serve
from voxelbeam import DataError, UsageError
from voxelbeam.cli import command_parsers
from voxelbeam.options import flags_of
from voxelbeam.pipelines.runners import own_options, portable, run_graph
from voxelbeam.pipelines.runners.flags import beam_parser, leave_launcher_behind, split_flags
from voxelbeam.pipelines.runners.flink import fit_to_cluster
from voxelbeam.pipelines.watcher import Watcher

FLINK = ["--runner=FlinkRunner", "--flink_master=head:8081"]
ANY_JAVA = [f"--job_server_java_launcher={sys.executable}"]


def given(options):
    return options.get_all_options(drop_default=True, retain_unknown_options=True)


def test_the_job_servers_flags_pass_in_each_form():
    words = ["--max_bundle_size", "10", "scans", "--faster_copy", "--out", "o", "--object_reuse=false"]
    options, rest = split_flags([*words, "--runner", "FlinkRunner"], ["--out"])
    assert rest == ["scans", "--out", "o"]
    wanted = {
        "runner": "FlinkRunner",
        "max_bundle_size": "10",
        "faster_copy": "true",
        "object_reuse": "false",
    }
    assert given(options) == given(own_options(options)) == wanted


def test_no_flag_of_ours_is_beams_too():
    for command in ("build", "verify"):
        assert flags_of(command_parsers()[1][command]).keys() & flags_of(beam_parser()) == {"-h", "--help"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--max_bundle_size=10"], "There is no flag --max_bundle_size"),
        ([*FLINK, "--dtyp", "bfloat16"], "Did you mean --dtype?"),
        ([*FLINK, "--skip_bad"], "Did you mean --skip-bad?"),
        ([*FLINK, "--no-wait"], "would kill the job, as its job server"),
        (["--runner=PrismRunner", "--no-wait"], "would kill the job, as its workers"),
        ([*FLINK, "--job_endpoint=head:8099", "--environment_type=LOOPBACK", "--no-wait"], "its workers"),
        ([*FLINK, "--environment_type=DOCKER"], "Docker workers, so they cannot see"),
        ([*FLINK, "--job_server_java_launcher=no-java"], "needs Java"),
        ([*FLINK, *ANY_JAVA, "--flink_job_server_jar=no.jar"], "no file no.jar. --flink_job_server_jar"),
        (["--runner=SparkRunner", *ANY_JAVA, "--spark_job_server_jar=no.jar"], "There is no file no.jar"),
        (["--runner=PortableRunner"], "needs --job_endpoint"),
    ],
)
def test_a_wrong_call_stops_at_once(cli, source, out, monkeypatch, words, message):
    monkeypatch.setattr(portable, "run_portably", lambda *_, **__: pytest.fail("A job was submitted."))
    status, _, errors = cli("build", write_cases(source, 1), "--out", out, *words)
    assert (status, message in errors, out.exists()) == (2, True, False), errors


@pytest.mark.parametrize("jar", [__file__, "https://jars.example/server.jar"])
def test_the_job_servers_jar_is_a_file_or_a_url(jar):
    options = own_options([*FLINK, *ANY_JAVA, f"--flink_job_server_jar={jar}"])
    portable.check_portable_call(options, [], wait=True)


@pytest.mark.parametrize(("flags", "port"), [([], 50000), (["--environment_config=localhost:20000"], 20000)])
def test_a_missing_pool_gives_the_command_with_its_port(flags, port):
    options = own_options([*FLINK, "--environment_type=EXTERNAL", *flags])
    assert f"worker_pool_main --service_port={port}." in str(portable._failure("Connection refused", options))


def test_a_mistyped_flag_prints_one_line():
    line = [sys.executable, "-m", "voxelbeam", "build", "scans", "--out", "out", "--normalise", "case"]
    said = subprocess.run(line, capture_output=True, text=True).stderr
    assert said == "voxelbeam: There is no flag --normalise. Did you mean --normalize?\n"


@pytest.mark.parametrize(
    ("flags", "environment", "config", "has_wheel"),
    [
        (["--runner=FlinkRunner"], "LOOPBACK", None, False),
        (FLINK, "EXTERNAL", "localhost:50000", False),
        (
            ["--runner=SparkRunner", "--spark_master_url=spark://head:7077"],
            "EXTERNAL",
            "localhost:50000",
            False,
        ),
        ([*FLINK, "--environment_type=DOCKER"], "DOCKER", None, True),
        ([*FLINK, "--sdk_container_image=images.example/v:1"], "DOCKER", "images.example/v:1", False),
    ],
)
@pytest.mark.slow
def test_how_the_package_reaches_the_workers(tmp_path, flags, environment, config, has_wheel):
    portable._choose_workers(options := own_options(flags), "gs://bucket/runner", str(tmp_path))
    chosen = options.view_as(PortableOptions)
    assert (chosen.environment_type, chosen.environment_config) == (environment, config)
    assert given(options).get("extra_packages", []) == list(map(str, tmp_path.glob("voxelbeam-*.whl")))
    assert ("extra_packages" in given(options)) == has_wheel


def test_flinks_version_and_slots_are_the_defaults():
    class Overview(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                json.dumps({"flink-version": "1.20.3", "slots-available": 6, "slots-total": 8}).encode()
            )

    with serve(Overview) as server:
        flags = ["--runner=FlinkRunner", f"--flink_master=127.0.0.1:{server.server_port}"]
        fit_to_cluster(default := own_options(flags))
        fit_to_cluster(chosen := own_options([*flags, "--parallelism=3", "--flink_version=1.19"]))
        server.shutdown()
    assert (given(default)["flink_version"], given(default)["parallelism"]) == ("1.20", 6)
    assert (given(chosen)["flink_version"], given(chosen)["parallelism"]) == ("1.19", 3)


def test_a_cluster_that_is_not_there(monkeypatch):
    monkeypatch.setattr(portable, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(DataError, match=r"No Flink answers.*8081 by default"):
            fit_to_cluster(own_options([f"--flink_master={address}"]))
        with pytest.raises(DataError, match="No job server answers"):
            portable._check_reachable(address)


def run_embedded(graph, folder, *flags):
    """Beam's own job server and workers within this process, which open no port."""
    embedded = ["--runner=PortableRunner", "--job_endpoint=embed", f"--environment_type={EMBEDDED_PYTHON}"]
    return run_graph(graph, [*embedded, *flags], folder=str(folder), watcher=Watcher())


def test_a_job_server_is_asked_about_flags_that_beam_does_not_know(tmp_path):
    with pytest.raises(UsageError, match="no flag --no_such_thing, here or in the job server"):
        run_embedded(lambda pipeline, _: pipeline | beam.Impulse(), tmp_path, "--no_such_thing=1")


def test_a_graph_begins_after_the_check_and_its_steps_carry_the_setup(tmp_path):
    seen = tmp_path / "seen"

    class Step(beam.DoFn):
        def process(self, element):
            seen.write_text(self.voxelbeam_setup.folder)

    def graph(pipeline, _):
        start = pipeline | beam.Impulse()
        assert start.producer.full_label == "CheckWorkers/Go"
        return start | beam.ParDo(Step())

    assert run_embedded(graph, tmp_path)
    assert seen.read_text().startswith(str(tmp_path))


def test_a_failed_job_is_told_by_its_state_and_cause():
    error = job_api.JobMessage(message_text="the cause", importance="JOB_MESSAGE_ERROR")
    messages, states = (
        [job_api.JobMessagesResponse(message_response=error)],
        [job_api.JobStateEvent(state="FAILED")],
    )
    job = PipelineResult(None, "job-1", iter(messages), iter(states))
    with pytest.raises(DataError, match=r"^The job ended as FAILED\. .*\nthe cause$"):
        portable._await(job, own_options(FLINK), print)


def test_beam_stages_nothing_of_the_launcher(tmp_path):
    leave_launcher_behind(options := own_options([*FLINK, "--sdk_location=container"]))
    assert not Stager.create_job_resources(options, str(tmp_path))


def test_a_lost_job_server_prints_no_traceback(monkeypatch):
    class Lost(grpc.RpcError):
        def code(self):
            return grpc.StatusCode.UNAVAILABLE

    def stream():
        yield from ()
        raise Lost

    monkeypatch.setattr(threading, "excepthook", (uncaught := []).append)
    with pytest.raises(DataError, match="Lost the job server"):
        portable._await(PipelineResult(None, "job", stream(), stream()), own_options(FLINK), print)
    for thread in threading.enumerate():
        if thread.name == "wait_until_finish_read":
            thread.join()
    assert not uncaught
