"""Running a graph on Flink, Spark or Prism, which all take it from a job server of Beam's."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlparse

import apache_beam as beam
import grpc
from apache_beam.options.pipeline_options import (
    FlinkRunnerOptions,
    JobServerOptions,
    PipelineOptions,
    PortableOptions,
    SetupOptions,
    SparkRunnerOptions,
    WorkerOptions,
)
from apache_beam.portability.api import beam_job_api_pb2
from apache_beam.runners.portability.portable_runner import JobServiceHandle
from apache_beam.runners.runner import create_runner

from voxelbeam import storage
from voxelbeam.errors import DataError, UsageError, VoxelbeamError, nearest, some
from voxelbeam.pipelines.runners.flags import (
    beam_parser,
    leave_launcher_behind,
    refusing_wrong_options,
    runner_of,
)
from voxelbeam.pipelines.runners.flink import fit_to_cluster, has_flink_cluster
from voxelbeam.pipelines.runners.local import default_workers, quiet_beam
from voxelbeam.pipelines.runners.wheel import ship_wheel, without_wheel_warning
from voxelbeam.pipelines.runners.worker_setup import CheckedPipeline, WorkerSetup, missing_package
from voxelbeam.transforms.steps.wiring import marked_message

WORKER_POOL = "localhost:50000"  # As seen from each machine of the cluster. The port is Beam's custom.
_CONNECT_SECONDS = 20
_SERVER_FLAGS = {
    "flink": "--flink_job_server_jar",
    "spark": "--spark_job_server_jar",
    "prism": "--prism_location",
}


def check_portable_call(options: PipelineOptions, paths: Sequence[str], *, wait: bool) -> None:
    """Refuse what cannot work with these `options` and `paths`, before anything is listed or written."""
    runner, environment = runner_of(options), _environment(options)
    endpoint = options.view_as(PortableOptions).job_endpoint
    if runner == "portable" and not endpoint:
        raise UsageError("PortableRunner needs --job_endpoint HOST:PORT. Or give FlinkRunner or SparkRunner.")
    if not wait and (endpoint in (None, "embed") or environment == "LOOPBACK"):
        part = "workers" if environment == "LOOPBACK" else "job server"
        raise UsageError(
            f"--no-wait would kill the job, as its {part} would end with this command. Leave it out, or give "
            "the --job_endpoint of a job server that stays, with workers on the cluster."
        )
    if environment == "DOCKER" and (local := [path for path in paths if not storage.is_remote(path)]):
        raise UsageError(
            f"Beam mounts no folder in its Docker workers, so they cannot see {some(local)}. "
            "Give gs:// paths, or run a worker pool on each machine, as docs/cluster.md shows."
        )
    if _starts_java(options):
        _check_java(options)


def _check_java(options: PipelineOptions) -> None:
    java = options.view_as(JobServerOptions).job_server_java_launcher
    if not shutil.which(java):
        raise UsageError(
            f"Beam's job server needs Java, and there is no {java}. Install it, or give --job_endpoint."
        )
    # Beam would take a mistyped path for a URL, and tell the user to build Beam.
    flag = _SERVER_FLAGS[runner_of(options)]
    jar = options.get_all_options().get(flag.removeprefix("--"))
    if jar and not urlparse(jar).scheme and not os.path.isfile(jar):
        raise UsageError(f"There is no file {jar}. {flag} takes the path or URL of Beam's job server.")


def run_portably(
    expand: Callable[[beam.Pipeline], None],
    options: PipelineOptions,
    setup: WorkerSetup,
    *,
    wait: bool,
    announce: Callable[[str], None],
) -> bool:
    """Submit the job, keeping the runner's files in `setup.folder`. Returns whether it has run to its end."""
    name = runner_of(options)
    with tempfile.TemporaryDirectory() as scratch, quiet_beam(), without_wheel_warning():
        _choose_workers(options, setup.folder, scratch)
        if has_flink_cluster(options):
            announce(fit_to_cluster(options))
        elif name == "flink" and not options.view_as(PortableOptions).job_endpoint:
            flink = options.view_as(FlinkRunnerOptions)
            flink.parallelism = max(flink.parallelism, 0) or default_workers(options)
        with refusing_wrong_options():
            pipeline = CheckedPipeline(_runner(name), options)
        pipeline.check_workers(setup)
        expand(pipeline)
        try:
            job = pipeline.run()
        except grpc.RpcError as error:
            raise DataError(f"The job server refused the job: {error.details()}") from None
        if not wait:
            announce(
                "The job is submitted. Once it has ended, the same command without --no-wait gives its result."
            )
            return False
        _await(job, options, announce)
        return True


def _environment(options: PipelineOptions) -> str:
    """Where Python runs. For a cluster Beam's default is Docker, which can see no shared folder."""
    portable, setup = options.view_as(PortableOptions), options.view_as(SetupOptions)
    if portable.environment_type:
        return str(portable.environment_type)
    if portable.lookup_environment_option("external_service_address"):
        return "EXTERNAL"
    if _image(options) or setup.extra_packages or setup.setup_file:
        return "DOCKER"
    is_elsewhere = (
        portable.job_endpoint not in (None, "embed")
        or has_flink_cluster(options)
        or not options.view_as(SparkRunnerOptions).spark_master_url.startswith("local")
    )
    return "EXTERNAL" if is_elsewhere else "LOOPBACK"


def _image(options: PipelineOptions) -> str | None:
    portable = options.view_as(PortableOptions)
    image: str | None = (
        portable.lookup_environment_option("docker_container_image") or portable.environment_config
    )
    return image or options.view_as(WorkerOptions).sdk_container_image


def _pool(options: PipelineOptions) -> str:
    portable = options.view_as(PortableOptions)
    return (
        portable.lookup_environment_option("external_service_address")
        or portable.environment_config
        or WORKER_POOL
    )


def _starts_java(options: PipelineOptions) -> bool:
    return runner_of(options) in ("flink", "spark") and not (
        options.view_as(PortableOptions).job_endpoint
        or options.view_as(FlinkRunnerOptions).flink_submit_uber_jar
        or options.view_as(SparkRunnerOptions).spark_submit_uber_jar
    )


def _choose_workers(options: PipelineOptions, folder: str, scratch: str) -> None:
    portable = options.view_as(PortableOptions)
    environment = portable.environment_type = _environment(options)
    leave_launcher_behind(options)
    # Else each stage gets new Python processes, and each of them imports Beam again. Flink heeds it only with
    # the job server's jar in its lib/, and classloader.resolve-order: parent-first.
    portable.environment_cache_millis = portable.environment_cache_millis or 60_000
    if environment == "EXTERNAL" and not portable.environment_options:
        portable.environment_config = _pool(options)
    elif environment == "DOCKER" and _image(options) and not portable.environment_options:
        portable.environment_config = _image(options)
    elif environment == "PROCESS" or (environment == "DOCKER" and not _image(options)):
        # Beam's `boot` program installs it. A plain worker pool installs nothing.
        ship_wheel(options, scratch)
        # Workers read it from the job server's folder, which by default is on the launcher's own disk.
        server = options.view_as(JobServerOptions)
        server.artifacts_dir = server.artifacts_dir or storage.join(folder, "artifacts")


def _runner(name: str) -> Any:
    """Beam's runner, but for how it meets its job server."""

    class Runner(type(create_runner(f"{name.title()}Runner"))):  # type: ignore[misc]
        def create_job_service(self, options: PipelineOptions) -> Any:
            endpoint = options.view_as(PortableOptions).job_endpoint
            if endpoint not in (None, "embed"):
                _check_reachable(endpoint)
            try:
                service = super().create_job_service(options).job_service
            except (OSError, RuntimeError, ValueError) as error:
                cause = " ".join(str(error).split()).rstrip(".")
                raise DataError(
                    f"Beam's job server could not be started: {cause}. Beam downloads it unless "
                    f"{_SERVER_FLAGS.get(name)} names a copy, or --job_endpoint one that is running."
                ) from None
            return JobServiceHandle(
                service, _with_servers_flags(options, service), retain_unknown_options=True
            )

    return Runner()


def _check_reachable(endpoint: str) -> None:
    """Beam would wait five minutes in silence."""
    with grpc.insecure_channel(endpoint) as channel:
        try:
            grpc.channel_ready_future(channel).result(_CONNECT_SECONDS)
        except grpc.FutureTimeoutError:
            raise DataError(
                f"No job server answers at {endpoint}. Start it, or mend --job_endpoint."
            ) from None


def _with_servers_flags(options: PipelineOptions, service: Any) -> PipelineOptions:
    """Beam would drop a flag that the job server does not know either, with only a line in its log."""
    values = options.get_all_options(drop_default=True, retain_unknown_options=True)
    known = vars(beam_parser().parse_args([]))
    described = service.DescribePipelineOptions(beam_job_api_pb2.DescribePipelineOptionsRequest())
    kinds = {option.name: option.type for option in described.options}
    for name in sorted(values.keys() - known.keys()):
        if name not in kinds:
            flags = [f"--{flag}" for flag in (*kinds, *known)]
            raise UsageError(
                f"There is no flag --{name}, here or in the job server.{nearest(f'--{name}', flags)}"
            )
        value = values[name]
        if kinds[name] == beam_job_api_pb2.PipelineOptionType.BOOLEAN:
            if str(value).lower() not in ("true", "false"):
                raise UsageError(f"--{name} takes true or false, not {value}. Write --{name}=true.")
            values[name] = str(value).lower() == "true"
        elif kinds[name] == beam_job_api_pb2.PipelineOptionType.ARRAY and isinstance(value, str):
            values[name] = value.split(",")
    return PipelineOptions([], **values)


def _await(job: Any, options: PipelineOptions, announce: Callable[[str], None]) -> None:
    if messages := getattr(job, "_message_stream", None):
        job._message_stream = _until_lost(messages)
    try:
        job.wait_until_finish()
    except KeyboardInterrupt:
        try:
            job.cancel()
        except grpc.RpcError:  # A job server of this process's own gets the Ctrl-C too.
            if _environment(options) != "LOOPBACK":
                announce("The job could not be cancelled, and may go on. Cancel it on the cluster.")
        raise
    except grpc.RpcError as error:
        raise DataError(
            f"Lost the job server ({error.code().name}), and the job may go on. "
            "The same command carries on from where the job gets to."
        ) from None
    except RuntimeError as error:
        if marked_message(error) or missing_package(error):
            raise
        raise _failure(str(error), options) from None


def _until_lost(messages: Iterator[Any]) -> Iterator[Any]:
    """Beam reads these in a thread, which would print a traceback when Ctrl-C ends the job server."""
    with suppress(grpc.RpcError):
        yield from messages


def _failure(text: str, options: PipelineOptions) -> VoxelbeamError:
    """`text` is Java's account of the root cause, with a Python traceback if a step raised."""
    if _environment(options) == "EXTERNAL" and re.search(
        "Connection refused|UNAVAILABLE: io exception", text
    ):
        pool = _pool(options)
        return DataError(
            f"A machine of the cluster has no Python worker pool at {pool}. On each, activate voxelbeam's "
            "environment and run python -m apache_beam.runners.worker.worker_pool_main "
            f"--service_port={pool.rpartition(':')[2]}. "
            "docs/cluster.md has the steps, and what to do if that port is in use."
        )
    if "No client connected" in text:
        return DataError("A Python worker started, but took up no work. The log of its pool says why.")
    state, _, cause = re.sub(r"^Pipeline \S+ failed in state ", "", text).partition(": ")
    return DataError(f"The job ended as {state}. The same command carries on from there.\n{cause.strip()}")
