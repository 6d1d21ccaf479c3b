"""The suite switches TensorFlow's optimisers off, for a whole process. Users have them on."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

# What an optimiser could break: checks that feed no result, maps that look like constants, and arithmetic.
AT_RISK = [
    "test_arguments.py::test_damage_that_shows_while_reading_names_the_shard",
    "test_patches.py::test_standardize_comes_before_the_cast",
    "test_targets.py::test_evaluation_does_not_weigh_ignored_voxels[300-binary]",
    "shards/test_mapped.py::test_a_seed_gives_the_same_batches_mapped_and_streamed[2.5-D on foreground]",
    "shards/test_mapped.py::test_a_map_stays_out_of_the_graph",
    "shards/test_mapped.py::test_a_job_outlives_its_shards_and_checks_each_once",
    "shards/test_mapped.py::test_swapped_shards_are_an_error_when_streamed",
    "augment/test_augmentations.py::test_compiled_patches_come_out_the_same[inside]",
    "augment/test_warps.py::test_all_warps_are_one_resampling_of_the_case[False]",
]


@pytest.mark.slow
def test_the_loaders_hold_under_tensorflow_s_defaults(tmp_path):
    command = [sys.executable, "-m", "pytest", "-pno:cacheprovider", f"--basetemp={tmp_path}", *AT_RISK]
    environment = os.environ | {"VOXELBEAM_TEST_TF_DEFAULTS": "1"}
    done = subprocess.run(command, cwd=Path(__file__).parent, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
