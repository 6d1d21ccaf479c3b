"""From a scan's values to those that a model sees. A build does it for plain records, and a reader for tiles."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxelbeam.errors import BadFile
from voxelbeam.manifest import Scaling
from voxelbeam.records import numpy_dtype


@dataclass(frozen=True)
class Normaliser:
    scaling: Scaling
    dtype: str
    keep_zeros: bool = False

    def __call__(self, values: NDArray[Any]) -> NDArray[Any]:
        """In float64, since float32 cannot subtract a large mean; rounded to float32 and then to `dtype`."""
        result = values.astype(np.float64)
        if self.scaling.clip:
            result.clip(*self.scaling.clip, out=result)
        result -= self.scaling.shift
        result /= self.scaling.scale
        if self.keep_zeros:
            result[values == 0] = 0
        with np.errstate(over="ignore"):  # `check_fits` has vouched for the values that occur.
            return result.astype(np.float32).astype(numpy_dtype(self.dtype), copy=False)

    def check_fits(self, path: str, channel: str, low: float, high: float) -> None:
        """Raise `BadFile` for `path` if the values from `low` to `high` overflow the stored type."""
        if not np.isfinite(self(np.array([low, high])).astype(np.float32)).all():
            cause = (
                f"Channel {channel} spans {low:.6g} to {high:.6g}; as stored, {self.dtype} cannot hold that."
            )
            raise BadFile(path, cause, "Choose --dtype float32 or bfloat16, --normalize case, or --clip.")
