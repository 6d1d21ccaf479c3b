"""Runs a staged job graph in this process, which stands in for Dataflow's workers.

Usage: python -I -S dataflow_worker.py INSTALLED_WHEEL SITE_PACKAGES GRAPH. With -S no editable install is
found, so voxelbeam comes from the wheel alone. Prints the job's counters and error as JSON.
"""

import json
import sys
import tempfile
import zipfile
from pathlib import Path


def main(installed, site_packages, graph):
    sys.path += [installed, site_packages]
    sys.modules["tensorflow"] = None  # No worker has it.
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.portability.api import beam_runner_api_pb2
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner
    from apache_beam.transforms.environments import EmbeddedPythonEnvironment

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
    print(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
