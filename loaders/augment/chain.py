"""The `augment` argument: names, built-in objects and the user's own functions, applied in order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import tensorflow as tf

from voxelbeam.dataset import checks
from voxelbeam.errors import UsageError
from voxelbeam.loaders.augment.base import Augmentation
from voxelbeam.loaders.augment.degradation import Blur, GaussianNoise, LowResolution
from voxelbeam.loaders.augment.intensity import BiasField, Brightness, Contrast, Gamma, Intensity
from voxelbeam.loaders.augment.nnunet import nnunet_steps
from voxelbeam.loaders.augment.resampling import Warp
from voxelbeam.loaders.augment.spatial import Flip, Rot90, Zoom
from voxelbeam.loaders.augment.warps import Elastic, Rotate, Scale
from voxelbeam.loaders.volumes import Patch

Step = Callable[[tf.Tensor, tf.Tensor | None, tf.Tensor], Patch]
Augment = str | Sequence[str | Step]

BY_NAME: dict[str, Augmentation] = {
    "flip": Flip(),
    "rot90": Rot90(),
    "zoom": Zoom(),
    "brightness": Brightness(),
    "contrast": Contrast(),
    "gamma": Gamma(),
    "intensity": Intensity(),
    "gaussian_noise": GaussianNoise(),
    "rotate": Rotate(),
    "scale": Scale(),
    "elastic": Elastic(),
    "blur": Blur(),
    "low_resolution": LowResolution(),
    "bias_field": BiasField(),
}
_NNUNET = "nnunet"


@dataclass(frozen=True)
class Chain:
    steps: tuple[Step, ...]

    @classmethod
    def checked(
        cls, augment: Augment, image: tf.TensorSpec, *, labelled: bool, ignore_index: int | None = None
    ) -> Self:
        sides = tuple(image.shape[:-1])
        label = tf.TensorSpec(sides, tf.int32) if labelled else None
        steps = [step for item in checks.listed(augment) for step in _steps(item, sides)]
        for step in steps:
            if isinstance(step, Augmentation):
                step.check(sides)
        return cls(
            tuple(
                s if isinstance(s, Augmentation) else _guarded(s, image, label, ignore_index) for s in steps
            )
        )

    def parts(self) -> tuple[tuple[Warp, ...], "Chain", "Chain"]:
        """The warps, wherever they stand; the other built-in steps before the user's first function; the rest."""
        warps = tuple(step for step in self.steps if isinstance(step, Warp))
        others = tuple(step for step in self.steps if not isinstance(step, Warp))
        first = next((n for n, step in enumerate(others) if not isinstance(step, Augmentation)), len(others))
        return warps, Chain(others[:first]), Chain(others[first:])

    def __call__(self, image: tf.Tensor, label: tf.Tensor | None, seed: tf.Tensor) -> Patch:
        seeds = tf.unstack(tf.random.split(seed, len(self.steps))) if self.steps else []
        for step, step_seed in zip(self.steps, seeds, strict=True):
            image, label = step(image, label, step_seed)
        return image, label


def _steps(item: Any, sides: tuple[int, ...]) -> Sequence[Step]:
    if isinstance(item, type):
        raise checks.refusal("augment", item, f"give an object, {item.__name__}(), rather than its class.")
    if callable(item):
        return [item]
    name = checks.one_of("augment", item, [*BY_NAME, _NNUNET])
    return nnunet_steps(sides) if name == _NNUNET else [BY_NAME[name]]


def _guarded(
    function: Step, image_spec: tf.TensorSpec, label_spec: tf.TensorSpec | None, ignore_index: int | None
) -> Step:
    """Trace the user's function now, so that it fails at the call, and hold it to the patch's shape."""

    def call(image: tf.Tensor, label: tf.Tensor | None, seed: tf.Tensor) -> Patch:
        return function(image, label, seed)

    traced = tf.function(call)
    result = traced.get_concrete_function(image_spec, label_spec, tf.TensorSpec([2], tf.int64))
    outputs, specs = result.structured_outputs, (image_spec, label_spec)
    if not isinstance(outputs, tuple | list) or len(outputs) != 2 or not all(map(_fits, outputs, specs)):
        raise UsageError(f"augment={function!r}: it must return (image, label) as {specs}, not {outputs}.")
    if label_spec is not None and ignore_index is not None:
        with tf.init_scope():
            ignored = tf.fill(label_spec.shape, ignore_index)
            _, kept = traced(tf.zeros(image_spec.shape), ignored, tf.zeros([2], tf.int64))
            if not tf.reduce_any(kept == ignore_index):
                raise UsageError(
                    f"augment={function!r}: labels hold {ignore_index} where nobody annotated, and it turns "
                    f"that into a class. Keep it, as in tf.where(label == {ignore_index}, label, new_label)."
                )

    def step(image: tf.Tensor, label: tf.Tensor | None, seed: tf.Tensor) -> Patch:
        new_image, new_label = traced(image, None if label is None else tf.cast(label, tf.int32), seed)
        if label is not None:
            label = tf.cast(tf.ensure_shape(new_label, label.shape), label.dtype)
        return tf.ensure_shape(new_image, image.shape), label

    return step


def _fits(output: Any, spec: tf.TensorSpec | None) -> bool:
    return output is None if spec is None else tf.is_tensor(output) and spec.is_compatible_with(output)
