"""The `targets` argument: values that belong to a whole case, such as a grade, or the channels that it has."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from voxelbeam.dataset import checks
from voxelbeam.dataset.cases import case_values
from voxelbeam.dataset.selection import Selection

LABEL = "label"
_OF_LACKS = {
    "annotated": "cases with labels, in a dataset that is built with --absent-class unknown",
    "present": "a dataset that is built with --missing-channel zero",
}


@dataclass(frozen=True)
class Targets:
    """For each name, its value in each case. They come from `cases.jsonl`, against which records are checked."""

    values: dict[str, NDArray[Any]]

    @classmethod
    def checked(cls, selection: Selection, targets: str | Sequence[str] | None) -> Self:
        names = [] if targets is None else checks.listed(targets)
        if not names:
            return cls({})
        known = case_values(selection, selection.cases[0])
        for name, option in _OF_LACKS.items():
            if name in names and name not in known:
                raise checks.refusal("targets", targets, f"{name} needs {option}.")
        if not known:
            raise checks.refusal("targets", targets, "this dataset has none. Build it with --targets.")
        if LABEL in names and LABEL in known and selection.labelled:
            raise checks.refusal("targets", targets, f"{LABEL} is the voxels' key. Rename that column.")
        names = [checks.one_of("targets", name, known) for name in names]
        by_case = [case_values(selection, case) for case in selection.cases]
        columns = {name: np.stack([values[name] for values in by_case]) for name in names}
        return cls(
            {name: own.astype(np.int32) if own.dtype == np.int64 else own for name, own in columns.items()}
        )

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
    return tf.gather(np.concatenate([np.full_like(values[:1], filler), values]), cases + 1)


def rows_of(selection: Selection, cases: tf.Tensor) -> tf.Tensor:
    """The line in `cases.jsonl` of each of `cases`."""
    return of_cases(np.array([case.row for case in selection.cases], np.int32), cases, filler=-1)
