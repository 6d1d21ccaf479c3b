"""Runs staged job graphs, each in a process of its own, which stands in for Dataflow's workers.

Usage: python -I -S dataflow_worker.py SITE_PACKAGES. With -S no editable install is found, so voxelbeam comes
from a job's wheel alone. Each line of stdin is a job, and each line of stdout its counters and error, as JSON.
"""

import gc
import importlib
import json
import os
import sys
import tempfile
import traceback
import zipfile
from pathlib import Path

# Like a worker's image, this process holds libraries but no voxelbeam. They take seconds to import.
LIBRARIES = ("apache_beam.runners.portability.fn_api_runner", "google.cloud.storage", "nibabel", "pydicom")


def serve(site_packages):
    gc.set_threshold(200_000)
    sys.path.append(site_packages)
    sys.modules["tensorflow"] = None  # No worker has it.
    for library in LIBRARIES:
        importlib.import_module(library)
    gc.freeze()
    for line in sys.stdin:
        if not os.fork():
            try:
                print(json.dumps(run(**json.loads(line))), flush=True)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        if status := os.wait()[1]:
            print(json.dumps({"error": f"The worker ended with status {status}."}), flush=True)


def run(installed, graph, environment):
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.portability.api import beam_runner_api_pb2
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner
    from apache_beam.transforms.environments import EmbeddedPythonEnvironment

    sys.path.insert(0, installed)
    os.environ.clear()
    os.environ.update(environment)
    pipeline = beam_runner_api_pb2.Pipeline.FromString(Path(graph).read_bytes())
    here = EmbeddedPythonEnvironment.default().to_runner_api(None)
    for environment in pipeline.components.environments.values():
        environment.CopyFrom(here)
    report = {"error": "", "counters": {}}
    try:
        result = FnApiRunner().run_via_runner_api(pipeline, PipelineOptions([]))
        report["counters"] = {c.key.metric.name: c.result for c in result.metrics().query()["counters"]}
    except Exception as error:
        report["error"] = f"Error message from worker: {type(error).__name__}: {error}"

    from voxelbeam.pipelines.runners.wheel import write_wheel

    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(write_wheel(folder)) as wheel:
        report["repacked"] = sorted(wheel.namelist())
    ours = [module for name, module in sys.modules.items() if name.partition(".")[0] == "voxelbeam"]
    report["strays"] = [module.__file__ for module in ours if not module.__file__.startswith(installed)]
    return report


if __name__ == "__main__":
    serve(*sys.argv[1:])
