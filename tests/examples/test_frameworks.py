"""What needs PyTorch, MONAI, nnU-Net, JAX or Grain runs in the peers' Python, which VOXELBEAM_TEST_FRAMEWORKS names."""

import os
import subprocess
import sys

import numpy as np
import pydicom
import pytest

import voxelbeam
from examples.score import dice_by_class
from tests import dicom_files
from tests.released.catalogue import HERE
from tests.scans import built
from tests.test_docs import ROOT, follow, snippets
from voxelbeam.cli.phantoms import write_phantoms

PYTHON = os.environ.get("VOXELBEAM_TEST_FRAMEWORKS", "")
pytestmark = pytest.mark.skipif(
    not PYTHON, reason="VOXELBEAM_TEST_FRAMEWORKS names no Python with PyTorch and JAX"
)

TORCH = "needs PyTorch and MONAI"

# Follows the snippets of loaders.md, and uses their names.
CLAIMS = """
import sys
import numpy as np
import torch

assert image.dtype == "bfloat16" and "tensorflow" not in sys.modules

steps = iter(batches)
next(steps)
state, second = steps.get_state(), next(steps)
resumed = iter(batches)
resumed.set_state(state)
np.testing.assert_equal(next(resumed), second)

batch = next(iter(dataset.patches(patch=PATCH).batches(2)))
assert all(torch.from_numpy(array).data_ptr() == array.ctypes.data for array in batch.values())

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
    blocks = [code for _, code in snippets(ROOT / "docs/loaders.md", TORCH, "needs JAX and Grain")]
    run(folder, "-c", "\n".join([*(code for code in blocks if "loaders" not in code), CLAIMS]))


# Follows the snippet that takes train_input's batches.
SHARED_MEMORY = """
import numpy as np

batch = next(iter(train()))
image, label = map(torch.from_dlpack, batch)
assert image.dtype == torch.bfloat16 and torch.from_dlpack(batch[0]).data_ptr() == image.data_ptr()
np.testing.assert_array_equal(image.float(), batch[0].numpy().astype(np.float32))
np.testing.assert_array_equal(label, batch[1])
model = monai.networks.nets.UNet(3, 4, 4, channels=(8, 16), strides=(2,))
optimizer = torch.optim.Adam(model.parameters())  # It imports what would crash after TensorFlow.
torch.nn.functional.cross_entropy(model(image.float()), label.long()).backward()
optimizer.step()
assert optimizer.state
"""


def test_train_input_feeds_pytorch_if_that_is_imported_first(folder):
    """The peers' environment has no TensorFlow, so this one borrows their packages."""
    command = [os.path.abspath(PYTHON), "-c", "import site; print(site.getsitepackages()[0])"]
    borrowed = f"import site; site.addsitedir({subprocess.check_output(command, text=True).strip()!r})"
    blocks = snippets(ROOT / "docs/loaders.md", "needs PyTorch beside TensorFlow")
    code = "\n".join([borrowed, *(code for _, code in blocks if "from_dlpack" in code), SHARED_MEMORY])
    result = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_pytorch_example_learns_the_phantoms(folder):
    run(folder, ROOT / "examples/train_torch.py", "voxelbeam-demo/dataset", "--patch=16,16,16", "--steps=200")
    (folder / "labels").mkdir()
    for case in (folder / "scans").iterdir():
        (folder / f"labels/{case.name}.nii.gz").symlink_to(case / f"{case.name}_seg.nii.gz")
    dice = dice_by_class(folder / "predictions", folder / "labels")
    assert list(dice) == [1, 2, 4] and min(min(scores) for scores in dice.values()) > 0.5

    (earlier,) = (folder / "predictions").iterdir()
    scan = f"scans/{earlier.name.removesuffix('.nii.gz')}"
    run(
        folder,
        ROOT / "examples/segment.py",
        "unet.pt2",
        "voxelbeam-demo/dataset",
        scan,
        "--patch=16,16,16",
        "--to=new",
    )
    again = dice_by_class(folder / "new", folder / "predictions")
    assert min(min(scores) for scores in again.values()) > 0.99


def assert_lies_on_the_hot_spot(label, folder):
    study = folder / "samples/incoming/study-17"
    found, _ = dicom_files.structures(label, study / "Thorax soft")
    slices = sorted((study / "PET AC").iterdir(), key=lambda path: int(path.stem))
    hot = np.stack([pydicom.dcmread(path).pixel_array > 400 for path in slices]).repeat(2, 1).repeat(2, 2)
    assert 2 * (hot & found["tumour"]).sum() / (hot.sum() + found["tumour"].sum()) > 0.7


def test_the_dicom_guide_ends_with_the_new_studys_tumour(tmp_path):
    follow(snippets(ROOT / "docs/guides/dicom-to-the-clinic.md", TORCH), tmp_path, PYTHON)
    seg, rtstruct = sorted((tmp_path / "outgoing").iterdir())
    assert rtstruct.name.endswith(".rtstruct.dcm")
    for label in (seg, rtstruct):
        assert_lies_on_the_hot_spot(label, tmp_path)


def test_the_nnunet_guide_ends_with_the_new_studys_tumour(tmp_path):
    follow(snippets(ROOT / "docs/guides/nnunet-baseline.md", "needs nnU-Net"), tmp_path, PYTHON)
    held_out = voxelbeam.open(tmp_path / "cohort").cases("validation", fold=0)
    assert {file.name for file in (tmp_path / "baseline").iterdir()} == {f"{one}.nii.gz" for one in held_out}
    assert_lies_on_the_hot_spot(*(tmp_path / "outgoing-nnunet").iterdir(), tmp_path)


# Its check, its planner and its preprocessing. Then its own way back, from its own labels as the logits.
NNUNET = """
import json, os, sys
os.environ.update({f"nnUNet_{name}": os.path.abspath(name) for name in ("raw", "preprocessed", "results")})
import numpy as np, torch
from nnunetv2.experiment_planning import plan_and_preprocess_api as nnunet
from nnunetv2.inference.export_prediction import export_prediction_from_logits
from nnunetv2.training.dataloading.nnunet_dataset import infer_dataset_class
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

if __name__ == "__main__":
    nnunet.extract_fingerprint_dataset(501, num_processes=1, check_dataset_integrity=True, verbose=False)
    nnunet.plan_experiment_dataset(501)
    folder = "preprocessed/Dataset501_Cases"
    plans, description = PlansManager(f"{folder}/nnUNetPlans.json"), json.load(open(f"{folder}/dataset.json"))
    name = "3d_fullres" if "3d_fullres" in plans.available_configurations else "2d"
    nnunet.preprocess_dataset(501, "nnUNetPlans", [name], [1])
    configuration = plans.get_configuration(name)
    prepared = f"{folder}/{configuration.data_identifier}"
    cases, classes = infer_dataset_class(prepared)(prepared), plans.get_label_manager(description).all_labels
    os.mkdir("predicted")
    for case in cases.identifiers:
        _, label, _, facts = cases.load_case(case)
        logits = np.stack([np.maximum(label[0], 0) == index for index in classes]).astype(np.float32)
        export_prediction_from_logits(
            torch.from_numpy(logits), facts, configuration, plans, description, f"predicted/{case}"
        )
"""


@pytest.mark.parametrize("cohort", ["folds", "oblique", "tilted", "metaimage", "png"])
def test_nnunet_takes_an_export_and_restore_takes_its_predictions(cohort, tmp_path, cli):
    out, masks = HERE / "datasets" / cohort, {}
    how = {"oblique": {"orientation": (0.6, 0.8, 0, -0.8, 0.6, 0)}, "tilted": {"step": (0, 0.4, 2)}}.get(
        cohort
    )
    if how:
        for number in range(4):
            masks[f"P {number}"] = dicom_files.write_study(tmp_path / "dicom", f"P {number}", number, **how)[
                2
            ]
        built(tmp_path / "dicom", out := tmp_path / "out", folds=2, records="tiles")
    raw = tmp_path / "raw/Dataset501_Cases"
    assert cli("export", out, "--to", raw)[0] == 0
    (tmp_path / "plan.py").write_text(NNUNET)
    run(tmp_path, "plan.py")

    planned, dataset = tmp_path / "preprocessed" / raw.name, voxelbeam.open(out)
    assert (planned / "splits_final.json").read_bytes() == (raw / "splits_final.json").read_bytes()
    assert ("CTNormalization" in (planned / "nnUNetPlans.json").read_text()) == bool(how)
    files = voxelbeam.restore(out, tmp_path / "predicted", to=tmp_path / "back", format=how and "rtstruct")
    assert len(files) == len(dataset)
    for file, (subject, mask) in zip(sorted(files), masks.items(), strict=False):
        found, _ = dicom_files.structures(file, tmp_path / "dicom" / subject / "ct")
        np.testing.assert_array_equal(found["liver"], mask)
