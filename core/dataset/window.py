"""The shape of a patch, and the form that a model takes it in. The loaders do the same in TensorFlow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from voxelbeam.dataset import checks
from voxelbeam.geometry import Shape, triple


@dataclass(frozen=True)
class WindowShape:
    """A patch is placed by its core, the voxels that it labels: all of them, or in 2.5-D the middle slice."""

    sides: tuple[int, ...]
    center_slice: bool
    pad: str

    def __post_init__(self) -> None:
        if self.center_slice and (len(self.sides) == 2 or self.sides[0] % 2 == 0):
            raise checks.refusal("patch", self.sides, "center_slice needs (d, h, w) with an odd d.")
        checks.one_of("pad", self.pad, ["background", "edge"])

    @property
    def shape(self) -> Shape:
        return triple((1, *self.sides)[-3:])

    @property
    def label_sides(self) -> tuple[int, ...]:
        return self.sides[1:] if self.center_slice else self.sides

    @property
    def core(self) -> Shape:
        return triple((1, *self.label_sides)[-3:])

    @property
    def margin(self) -> int:
        """The slices of context on each side of the core."""
        return (self.shape[0] - self.core[0]) // 2

    def pad_around(self, voxels: NDArray[Any], filled: Sequence[slice], background: Any) -> None:
        """Fill all outside a region, as `pad` says: with `background`, or with the region's nearest voxel."""
        repeats = self.pad == "edge"
        for axis, part in enumerate(filled):
            planes = voxels.swapaxes(0, axis)
            if part.start:
                planes[: part.start] = planes[part.start] if repeats else background
            if part.stop < len(planes):
                planes[part.stop :] = planes[part.stop - 1] if repeats else background


def float_name(dtype: object) -> str:
    """The argument `dtype`."""
    return checks.type_name("dtype", dtype, ["bfloat16", "float16", "float32"])


def check_rgb(rgb: bool, channels: int, holder: str) -> None:
    if rgb and channels != 1:
        raise checks.refusal("rgb", rgb, f"it repeats a single channel, and this {holder} has {channels}.")
