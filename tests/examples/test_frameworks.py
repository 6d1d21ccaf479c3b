"""What needs PyTorch, MONAI, JAX or Grain runs in a Python of its own, which VOXELBEAM_TEST_FRAMEWORKS names."""

import os
import subprocess

import pytest

from examples.score import dice_by_class
from tests.scans import built
from tests.test_docs import BLOCK, ROOT
from voxelbeam.cli.phantoms import write_phantoms

PYTHON = os.environ.get("VOXELBEAM_TEST_FRAMEWORKS", "")
pytestmark = pytest.mark.skipif(
    not PYTHON, reason="VOXELBEAM_TEST_FRAMEWORKS names no Python with PyTorch and JAX"
)

# Follows the page's snippets, and uses their names.
CLAIMS = """
import sys
import numpy as np

assert len(files) == 1 and np.abs(weights).max() > 0 and "tensorflow" not in sys.modules

steps = iter(batches)
next(steps)
state, second = steps.get_state(), next(steps)
resumed = iter(batches)
resumed.set_state(state)
np.testing.assert_equal(next(resumed), second)

fixed = dataset.patches(patch=PATCH, count=16, seed=0, channels_first=True, transform=augment)
free = dataset.patches(patch=PATCH, count=4)
for loader in (
    monai.data.DataLoader(fixed, batch_size=2, num_workers=2),
    torch.utils.data.DataLoader(free, batch_size=2, num_workers=2),
):
    sums = [float(image.double().sum()) for _ in range(2) for batch in loader for image in batch["image"]]
    assert len(set(sums)) == len(sums), "each worker and each epoch draws afresh"
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frameworks")
    write_phantoms(folder / "scans", cases=4)
    built(folder / "scans", folder / "voxelbeam-demo/dataset", validation=0.25)
    return folder


def run(folder, *words):
    result = subprocess.run([os.path.abspath(PYTHON), *words], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_pages_snippets(folder):
    blocks = BLOCK.findall((ROOT / "docs/frameworks.md").read_text())
    run(folder, "-c", "\n".join([*(code for _, language, code in blocks if language == "python"), CLAIMS]))


def test_the_pytorch_example_learns_the_phantoms(folder):
    run(folder, ROOT / "examples/train_torch.py", "voxelbeam-demo/dataset", "--patch=16,16,16", "--steps=200")
    (folder / "labels").mkdir()
    for case in (folder / "scans").iterdir():
        (folder / f"labels/{case.name}.nii.gz").symlink_to(case / f"{case.name}_seg.nii.gz")
    dice = dice_by_class(folder / "predictions", folder / "labels")
    assert list(dice) == [1, 2, 4] and min(min(scores) for scores in dice.values()) > 0.5
    assert (folder / "unet.pt").exists()
