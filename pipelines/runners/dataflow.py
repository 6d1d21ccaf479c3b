"""Running the graph on Dataflow: checking the call, filling in defaults, submitting and waiting."""

import copy
import hashlib
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    DebugOptions,
    GoogleCloudOptions,
    PipelineOptions,
    WorkerOptions,
)
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
from apache_beam.runners.runner import PipelineState, create_runner
from google.api_core.exceptions import Conflict, GoogleAPICallError

from voxelbeam import storage
from voxelbeam.errors import DataError, UsageError, some
from voxelbeam.pipelines.runners import dataflow_machines
from voxelbeam.pipelines.runners.flags import leave_launcher_behind, refusing_wrong_options
from voxelbeam.pipelines.runners.wheel import ship_wheel, without_wheel_warning
from voxelbeam.transforms.work_dir import RUNNER, WORK

_LONGEST_PAUSE = 15.0  # Seconds between two looks at the job.
_MESSAGE_DELAY = 45.0  # A job may be marked as failed this long before its errors can be listed.
# With these the service sizes the workers itself, and refuses a job that does.
_SELF_SIZING = {"enable_prime", "enable_dynamic_thread_scaling"}

Announce = Callable[[str], None]


def check_dataflow_call(options: PipelineOptions, paths: Sequence[str]) -> None:
    """Refuse what cannot work on Dataflow, before anything is listed or written."""
    cloud = options.view_as(GoogleCloudOptions)
    reached = [*paths, cloud.temp_location, cloud.staging_location]
    if local := [path for path in reached if path and not storage.is_remote(path)]:
        raise UsageError(
            f"Dataflow's workers cannot reach {some(local)}. Give gs://bucket/… paths; "
            "gcloud storage rsync --recursive copies a folder there."
        )
    try:
        from apache_beam.runners.dataflow.internal import apiclient  # noqa: F401
    except ImportError:
        raise UsageError(
            'Dataflow needs an extra that is missing: pip install "voxelbeam[dataflow]".'
        ) from None
    # Beam would take gcloud's default region, and scans should not cross a border by default.
    if missing := [f"--{name}" for name in ("project", "region") if not getattr(cloud, name)]:
        raise UsageError(f"Dataflow needs {' and '.join(missing)}.")
    validator = PipelineOptionsValidator(options, create_runner("DataflowRunner"))
    if validator.is_service_runner() and (problems := validator.validate_cloud_options(cloud)):
        raise UsageError(" ".join(problems))


def run_on_dataflow(
    expand: Callable[[beam.Pipeline], None],
    options: PipelineOptions,
    *,
    work_dir: str,
    fingerprint: str,
    case_bytes: int,
    wait: bool,
    announce: Announce,
) -> bool:
    """Submit the job. True if it ran to its end; False if it was only submitted or translated."""
    options = copy.deepcopy(options)  # The caller may use its own for another build.
    cloud = options.view_as(GoogleCloudOptions)
    cloud.temp_location = cloud.temp_location or storage.join(work_dir, RUNNER, "temp")
    cloud.staging_location = cloud.staging_location or storage.join(work_dir, RUNNER, "staging")
    cloud.job_name = cloud.job_name or _job_name(work_dir, fingerprint)
    _size_workers(options, case_bytes, announce)
    with tempfile.TemporaryDirectory() as folder, without_wheel_warning():
        _ship_package(options, folder, announce)
        with refusing_wrong_options():
            pipeline = beam.Pipeline(options=options)
        expand(pipeline)
        job = _submit(pipeline, cloud)
    if not getattr(job, "has_job", False):
        where = f"written to {cloud.template_location}" if cloud.template_location else "not submitted"
        announce(f"The Dataflow job was translated, and {where}.")
        return False
    link = f"https://console.cloud.google.com/dataflow/jobs/{cloud.region}/{job.job_id()}?project={cloud.project}"
    announce(f"Dataflow job {cloud.job_name}: {link}")
    if wait:
        _await(job, pipeline.runner.dataflow_client, cloud, announce)
    return wait


def _job_name(work_dir: str, fingerprint: str) -> str:
    """The same for the same build, since Dataflow refuses a second active job of one name."""
    out = work_dir.rpartition(f"/{WORK}/")[0]
    words = re.findall("[a-z0-9]+", out.rpartition("/")[2].lower()[:30])
    return "-".join(["voxelbeam", *words, hashlib.sha256(f"{out} {fingerprint}".encode()).hexdigest()[:10]])


def _size_workers(options: PipelineOptions, case_bytes: int, announce: Announce) -> None:
    workers, debug = options.view_as(WorkerOptions), options.view_as(DebugOptions)
    features = [
        *(options.view_as(GoogleCloudOptions).dataflow_service_options or ()),
        *(debug.experiments or ()),
    ]
    if _SELF_SIZING.intersection(features):
        return
    workers.machine_type = workers.machine_type or dataflow_machines.default(case_bytes).name
    machine = dataflow_machines.named(workers.machine_type)
    if machine is None or debug.number_of_worker_harness_threads or machine.runs_a_case_per_cpu(case_bytes):
        return
    threads = machine.threads(case_bytes)
    if not threads:
        announce(
            f"The largest case may need {case_bytes / 2**30:.1f} GiB, more than {machine.name} has to spare. "
            "If workers run out of memory, give a larger --machine_type."
        )
    # With one process it does not matter whether the service counts threads by process or by machine.
    debug.add_experiment("no_use_multiple_sdk_containers")
    debug.number_of_worker_harness_threads = max(1, threads)


def _ship_package(options: PipelineOptions, folder: str, announce: Announce) -> None:
    workers = options.view_as(WorkerOptions)
    leave_launcher_behind(options)
    if workers.sdk_container_image or workers.worker_harness_container_image:
        return
    ship_wheel(options, folder)
    if workers.use_public_ips is False:
        announce(
            "Workers without public IPs can install voxelbeam's dependencies only through Cloud NAT. "
            "Without it, give --sdk_container_image."
        )


def _submit(pipeline: beam.Pipeline, cloud: GoogleCloudOptions) -> Any:
    from apache_beam.runners.dataflow.internal.apiclient import DataflowJobAlreadyExistsError

    try:
        return pipeline.run()
    except (Conflict, DataflowJobAlreadyExistsError):
        raise DataError(
            f"The Dataflow job {cloud.job_name} is still running. Wait for it, or cancel it: "
            f"gcloud dataflow jobs list --status active {_place(cloud)} gives its id."
        ) from None
    except GoogleAPICallError as error:
        raise DataError(f"Dataflow refused the job: {error.message}") from None
    except OSError as error:  # Beam's word for a staging location that it may not write to.
        raise DataError(f"The Dataflow job could not be submitted: {error}") from None


def _await(job: Any, client: Any, cloud: GoogleCloudOptions, announce: Announce) -> None:
    """Beam's `wait_until_finish` logs each attempt's traceback, and keeps only the last error."""
    goes_on = f"The job goes on. To stop it: gcloud dataflow jobs cancel {job.job_id()} {_place(cloud)}"
    try:
        for _ in _looks():
            if PipelineState.is_terminal(state := job.state):
                break
        errors = _errors(client, job.job_id()) if state == PipelineState.FAILED else []
    except KeyboardInterrupt:
        announce(goes_on)
        raise
    except GoogleAPICallError as error:
        raise DataError(f"Cannot follow the Dataflow job: {error.message}\n{goes_on}") from None
    if state != PipelineState.DONE:
        summary = f"The Dataflow job {job.job_id()} ended as {state}. The same command carries on from there."
        raise DataError("\n".join([summary, *errors]))


def _errors(client: Any, job_id: str) -> list[str]:
    """Each error once: Dataflow tries a bundle four times."""
    texts: dict[str, None] = {}
    for waited in _looks():
        page = None
        while page != "":
            messages, page = client.list_messages(
                job_id, page_token=page, minimum_importance="JOB_MESSAGE_ERROR"
            )
            texts |= dict.fromkeys(message.message_text for message in messages)
        if texts or waited > _MESSAGE_DELAY:
            break
    return list(texts)


def _looks() -> Iterator[float]:
    """The seconds waited so far, at once and then at growing intervals."""
    waited, pause = 0.0, 0.1
    while True:
        yield waited
        time.sleep(pause)
        waited, pause = waited + pause, min(2 * pause, _LONGEST_PAUSE)


def _place(cloud: GoogleCloudOptions) -> str:
    return f"--project {cloud.project} --region {cloud.region}"
