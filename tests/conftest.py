import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests.without_beam import without_beam

__all__ = ["without_beam"]

# Before any Google client is imported: no test may ask a metadata server or use real credentials.
os.environ["NO_GCE_CHECK"] = "true"
os.environ.pop("GOOGLE_APPLICATION_CREDENTIALS", None)
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

# Most of a test is the start of its graphs, which run for an instant. oneDNN's pass over each graph takes a
# third of that start, and LLVM's tuning of machine code a third of each XLA compilation.
QUICK_START = {
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "XLA_FLAGS": "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true",
}
TF_DEFAULTS = bool(os.environ.get("VOXELBEAM_TEST_TF_DEFAULTS"))
if not TF_DEFAULTS:
    for name, value in QUICK_START.items():
        os.environ.setdefault(name, value)
# Beam makes hundreds of argument parsers in a build, and each would search the disk for translations.
os.environ["LANGUAGE"] = "C"

# TensorFlow and Beam make millions of objects, which by default are scanned again and again.
gc.set_threshold(200_000)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    # Grappler takes half of an iterator's start. tf.data heeds this only if it is set before the first op.
    if not TF_DEFAULTS and (tf := sys.modules.get("tensorflow")):
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
        tf.debugging.disable_traceback_filtering()
    gc.freeze()  # The imports stay to the end.


@pytest.fixture(autouse=True)
def whole_programs_start_with_the_defaults(request):
    if request.node.get_closest_marker("slow"):
        for name in QUICK_START:
            request.getfixturevalue("monkeypatch").delenv(name, raising=False)


@pytest.fixture(autouse=True)
def steps_alone_where_the_runner_shows_nothing(request):
    folders = ("cli/report", "core", "loaders", "sources", "transforms")
    if any(request.path.is_relative_to(Path(__file__).parent / folder) for folder in folders):
        request.getfixturevalue("without_beam")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real scans, which is no part of the repository."""
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("VOXELBEAM_TEST_DATA", default))
    if not folder.is_dir():
        reason = f"the real scans are not at {folder}; set VOXELBEAM_TEST_DATA"
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason)
    return folder


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, and returns its status, stdout and stderr."""
    from voxelbeam.cli import main

    def run(*words):
        capsys.readouterr()
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
