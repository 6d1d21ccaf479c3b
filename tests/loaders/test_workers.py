import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.special import log_softmax

from tests.loaders.datasets import coded, write_scans

ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child"]


@pytest.mark.slow
def test_validation_loss_and_dice_on_two_workers_are_numpy_s(tmp_path):
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("the workers need a network namespace, and this machine gives none")
    scans = [coded(n, (5, 4, 1 + n), "train" if n < 2 else "validation") for n in range(5)]
    write_scans(tmp_path, scans, shards=2)
    kernel = np.random.default_rng(3).normal(0, 0.5, (4, 4))
    np.save(tmp_path / "kernel.npy", kernel)
    command = [*ISOLATED, sys.executable, "-m", "tests.loaders.two_workers", tmp_path]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr

    logits = np.concatenate([scan.image.reshape(-1, 4) for scan in scans[2:]]) @ kernel
    label = np.concatenate([scan.label.ravel() for scan in scans[2:]])
    loss = -log_softmax(logits, axis=1)[np.arange(len(label)), label].mean()
    predicted, true = logits.argmax(axis=1) == 1, label == 1
    dice = 2 * (predicted & true).sum() / (predicted.sum() + true.sum())
    assert 0 < dice < 1
    for history in json.loads(result.stdout):
        iou = np.array(history["val_iou"])
        np.testing.assert_allclose(history["val_loss"], [loss] * 2, rtol=1e-5)
        np.testing.assert_allclose(2 * iou / (1 + iou), [dice] * 2, rtol=1e-5)
