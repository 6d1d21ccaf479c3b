"""tf.data input for a built dataset. `docs/loaders.md` is the manual."""

from importlib.util import find_spec

from voxelbeam.errors import UsageError
from voxelbeam.loaders import gcs_cache


class NoTensorFlow(UsageError, ImportError):
    """A wrong call to the command line, and a missing optional import to anyone else."""


if find_spec("tensorflow") is None:
    raise NoTensorFlow(
        "The loaders need TensorFlow 2.20 or later, which is not installed. "
        "Run: pip install tensorflow (on a TPU machine, tensorflow-tpu)."
    )
gcs_cache.switch_off()

# ruff: noqa: E402
from voxelbeam.loaders.augment.degradation import Blur, GaussianNoise, LowResolution
from voxelbeam.loaders.augment.intensity import BiasField, Brightness, Contrast, Gamma, Intensity
from voxelbeam.loaders.augment.spatial import Flip, Rot90, Zoom
from voxelbeam.loaders.augment.warps import Elastic, Rotate, Scale
from voxelbeam.loaders.evaluation import eval_input
from voxelbeam.loaders.hosts import Input
from voxelbeam.loaders.pictures import image_input
from voxelbeam.loaders.prediction import predict
from voxelbeam.loaders.training import train_input

__all__ = [
    "BiasField",
    "Blur",
    "Brightness",
    "Contrast",
    "Elastic",
    "Flip",
    "Gamma",
    "GaussianNoise",
    "Input",
    "Intensity",
    "LowResolution",
    "Rot90",
    "Rotate",
    "Scale",
    "Zoom",
    "eval_input",
    "image_input",
    "predict",
    "train_input",
]
