"""What the combiners add up over the train split."""

from dataclasses import dataclass
from itertools import zip_longest

from voxelbeam.transforms.statistics.histogram import Histogram
from voxelbeam.transforms.statistics.moments import Moments


@dataclass(frozen=True, slots=True)
class Totals:
    """Each channel's moments and histogram. Addition is exact, so it is associative and commutative."""

    moments: tuple[Moments, ...] = ()
    histograms: tuple[Histogram, ...] = ()

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(
            tuple(a + b for a, b in zip_longest(self.moments, other.moments, fillvalue=Moments())),
            tuple(a + b for a, b in zip_longest(self.histograms, other.histograms, fillvalue=Histogram())),
        )
