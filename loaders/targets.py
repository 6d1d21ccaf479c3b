"""The `targets` argument: values that belong to a whole case, such as a grade or an age."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from voxelbeam.dataset import checks
from voxelbeam.dataset.cases import target_values
from voxelbeam.dataset.selection import Selection
from voxelbeam.manifest import Target

LABEL = "label"


@dataclass(frozen=True)
class Targets:
    """For each name, its value in each case. They come from `cases.jsonl`, against which records are checked."""

    values: dict[str, NDArray[Any]]

    @classmethod
    def checked(cls, selection: Selection, targets: str | Sequence[str] | None) -> Self:
        names = [] if targets is None else checks.listed(targets)
        known = {target.name: target for target in selection.manifest.targets}
        if names and not known:
            raise checks.refusal("targets", targets, "this dataset has none. Build it with --targets.")
        if LABEL in names and LABEL in known and selection.labelled:
            raise checks.refusal("targets", targets, f"{LABEL} is the voxels' key. Rename that column.")
        return cls({name: _column(selection, known[checks.one_of("targets", name, known)]) for name in names})

    def with_label(
        self, label: tf.Tensor | None, cases: tf.Tensor
    ) -> tf.Tensor | dict[str, tf.Tensor] | None:
        """What stands in the label's place in a batch. Case -1 only fills the batch, and gets 0."""
        if not self.values:
            return label
        batch = {name: of_cases(values, cases, filler=0) for name, values in self.values.items()}
        return batch if label is None else {LABEL: label} | batch


def of_cases(values: NDArray[Any], cases: tf.Tensor, *, filler: int) -> tf.Tensor:
    """The value of each of `cases`, and `filler` for case -1."""
    return tf.gather(np.concatenate([np.array([filler], values.dtype), values]), cases + 1)


def rows_of(selection: Selection, cases: tf.Tensor) -> tf.Tensor:
    """The line in `cases.jsonl` of each of `cases`."""
    return of_cases(np.array([case.row for case in selection.cases], np.int32), cases, filler=-1)


def _column(selection: Selection, target: Target) -> NDArray[Any]:
    values = [target_values(selection.manifest, case)[target.name] for case in selection.cases]
    return np.array(values, np.float32 if target.kind == "number" else np.int32)
