"""The sliding window of both `predict`s. It knows shapes and places, and nothing of files or frameworks."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from voxelbeam.dataset import checks
from voxelbeam.dataset.window import WindowShape
from voxelbeam.errors import UsageError
from voxelbeam.geometry import Box, Shape, triple

Model = Callable[[Any], Any]
Floats = NDArray[np.float32]
_SIGMA = 1 / 8  # Of a window's side: a model sees least at the border, so the border counts least.


class Tensors(Protocol):
    """The few steps around a model that are best done on its own kind of array, and so on its device."""

    @property
    def channels_first(self) -> bool: ...

    def batch(self, patches: Sequence[Floats]) -> Any:
        """The model's input."""

    def flip(self, batch: Any, axes: Sequence[int]) -> Any: ...

    def scores(self, output: Any, activation: str | None) -> Any:
        """The model's output as float32, with its channels last."""


class _Stop(NamedTuple):
    """A window's place along one axis, and its share of each voxel that it covers there."""

    start: int
    shares: Floats


@dataclass(frozen=True)
class SlidingWindow:
    models: Sequence[Model]
    tensors: Tensors
    window: WindowShape
    overlap: float
    batch_size: int
    activation: str | None
    mirror: bool

    def __post_init__(self) -> None:
        if self.activation is not None:
            checks.one_of("activation", self.activation, ["softmax", "sigmoid"])
        if checks.number("overlap", self.overlap, most=1) == 1:
            raise checks.refusal("overlap", self.overlap, "the windows would never move. Give less than 1.")
        checks.whole("batch_size", self.batch_size)

    def pads_with_background(self, extent: Sequence[int]) -> bool:
        window = self.window
        return window.pad == "background" and bool(window.margin or np.less(extent, window.shape).any())

    def __call__(self, image: NDArray[Any], background: NDArray[Any] | None) -> Floats:
        """From `[D, H, W, C]` to `[D, H, W, K]`. `background` is needed if it `pads_with_background`."""
        core, whole = self.window.core, Box.whole(image.shape[:3])
        axes = [_stops(*axis, self.overlap) for axis in zip(whole.shape, core, strict=True)]
        places, result = itertools.product(*axes), np.zeros(0, np.float32)
        while batch := list(itertools.islice(places, self.batch_size)):
            starts = [triple(stop.start for stop in place) for place in batch]
            answers = self._mean_answer([self._cut(image, background, start) for start in starts])
            if not result.size:
                result = np.zeros((*whole.shape, answers.shape[-1]), np.float32)
            for (d, h, w), start, answer in zip(batch, starts, answers, strict=True):
                weighted = answer * (d.shares[:, None, None] * h.shares[:, None] * w.shares)[..., None]
                inside = whole & Box.at(start, core)
                result[inside.slices()] += weighted[inside.slices(start)]
        return result

    def _cut(self, image: NDArray[Any], background: NDArray[Any] | None, start: Shape) -> Floats:
        """The patch whose core begins at `start`. A 2-D one has no depth axis."""
        window = self.window
        box = Box.at((start[0] - window.margin, *start[1:]), window.shape)
        inside = box & Box.whole(image.shape[:3])
        patch, region = np.empty((*box.shape, image.shape[3]), np.float32), inside.slices(box.start)
        patch[region] = image[inside.slices()]
        window.pad_around(patch, region, background)
        return patch.reshape(*window.sides, -1)

    def _mean_answer(self, patches: list[Floats]) -> Floats:
        """Of all models under all flips, as `[patches, *core, K]`."""
        batch = self.tensors.batch(patches + patches[-1:] * (self.batch_size - len(patches)))
        # Spatial axes count from the last, so that they also hold for a 2.5-D answer, which lacks the depth.
        axes = range(-len(self.window.sides), 0) if self.mirror else range(0)
        flips = [flip for count in range(len(axes) + 1) for flip in itertools.combinations(axes, count)]
        total: Any = None
        for model, flip in itertools.product(self.models, flips):
            answer = self._answer(model, batch, flip)
            if total is not None and answer.shape != total.shape:
                counts = f"{total.shape[-1]} and {answer.shape[-1]}"
                raise UsageError(f"The models return {counts} channels, and so cannot be averaged.")
            total = answer if total is None else total + answer
        mean: Floats = np.asarray(total / (len(self.models) * len(flips)))
        return mean.reshape(self.batch_size, *self.window.core, -1)[: len(patches)]

    def _answer(self, model: Model, batch: Any, flip: Sequence[int]) -> Any:
        tensors, sides = self.tensors, self.window.label_sides
        first = tensors.channels_first
        output = model(tensors.flip(batch, [axis if first else axis - 1 for axis in flip]))
        shape = tuple(getattr(output, "shape", ()))
        if shape[:1] != (self.batch_size,) or (shape[2:] if first else shape[1:-1]) != sides:
            wanted = (self.batch_size, "K", *sides) if first else (self.batch_size, *sides, "K")
            raise UsageError(
                f"The model returned {shape or type(output).__name__} for a batch of {tuple(batch.shape)}. "
                f"predict needs one array of ({', '.join(map(str, wanted))}): wrap the model in a function."
            )
        scores = tensors.scores(output, self.activation)
        return tensors.flip(scores, [axis - 1 for axis in flip if axis >= -len(sides)])


def checked_models(model: object) -> list[Model]:
    """The argument `model`."""
    models = [model] if callable(model) else checks.listed(model)
    if not models or not all(map(callable, models)):
        raise checks.refusal("model", model, "give a model or a function, or a list of them.")
    return models


def _stops(extent: int, side: int, overlap: float) -> list[_Stop]:
    """Evenly spread windows. The shares of a voxel add up to 1 along each axis, and so in the volume too."""
    first = min((extent - side) // 2, 0)  # A volume that is too small lies in the middle.
    span, stride = max(extent - side, 0), max(int(side * (1 - overlap)), 1)
    offsets = np.linspace(0, span, -(-span // stride) + 1).round().astype(int).tolist()
    bell = np.exp(-0.5 * ((np.arange(side) - (side - 1) / 2) / (side * _SIGMA)) ** 2)
    total = np.zeros(span + side)
    for offset in offsets:
        total[offset : offset + side] += bell
    return [_Stop(first + at, (bell / total[at : at + side]).astype(np.float32)) for at in offsets]
