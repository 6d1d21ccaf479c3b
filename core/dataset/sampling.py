"""Where a random patch lies. The rules are those of `loaders.train_input`."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from voxelbeam.dataset import checks
from voxelbeam.dataset.record import Record
from voxelbeam.dataset.selection import Selection
from voxelbeam.geometry import Box, Shape


def check_sampling(selection: Selection, sampling: str, foreground_share: float) -> None:
    checks.one_of("sampling", sampling, ["uniform", "center", "normal"])
    checks.number("foreground_share", foreground_share, most=1)
    if foreground_share and not selection.labelled:
        raise checks.refusal("foreground_share", foreground_share, "these cases have no labels.")


@dataclass(frozen=True)
class Sampler:
    shape: Shape
    sampling: str
    foreground_share: float

    def box(self, record: Record, random: np.random.Generator) -> Box:
        """Inside the record, but along an axis where that is too short: there the record lies in the middle."""
        extent, sides = np.array(record.head.shape), np.array(self.shape)
        centered = (extent - sides) // 2
        first = np.minimum(centered, 0)
        last = np.maximum(extent - sides, first)
        voxel = _foreground_voxel(record, random) if random.random() < self.foreground_share else None
        if voxel is not None:
            start = voxel - sides // 2
        elif self.sampling == "center":
            start = centered
        elif self.sampling == "normal":
            start = np.rint(random.normal(extent / 2, extent / 8) - sides / 2).astype(int)
        else:
            start = random.integers(first, last, endpoint=True)
        return Box.at(start.clip(first, last).tolist(), self.shape)

    def around(self, voxel: Shape) -> Box:
        """With the voxel in its middle, even where it then reaches outside the record."""
        return Box.at(
            (middle - side // 2 for middle, side in zip(voxel, self.shape, strict=True)), self.shape
        )


def _foreground_voxel(record: Record, random: np.random.Generator) -> NDArray[np.int64] | None:
    """A labelled voxel of a random class, so that small classes are drawn as often as large ones."""
    positions, classes = record.foreground()
    if not positions.size:
        return None
    position = random.choice(positions[classes == random.choice(np.unique(classes))])
    return np.array(np.unravel_index(position, record.head.shape))
