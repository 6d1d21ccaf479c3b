"""The geometry of the page's charts, in percent of their frame. The templates draw them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from voxelbeam.transforms.voxels.arrays import Array

_BINS = 80
_SPREAD_BINS = 32
_TAIL_PERCENT = 0.2
_LOGARITHMIC_FROM = 20  # The ratio of the brightest case to the dimmest.
_MOST_TICKS = 6


@dataclass(frozen=True)
class HistogramChart:
    """Polylines, each as high as the frame at its own peak."""

    pooled: str
    cases: Sequence[str]
    ticks: Sequence[tuple[float, str]]
    is_logarithmic: bool


@dataclass(frozen=True)
class Spread:
    low: float
    median: float
    high: float
    bars: Sequence[float]
    """Empty where all cases agree."""


def number_text(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value + 0.0:.4g}"


def histogram(samples: Sequence[Array]) -> HistogramChart | None:
    """A histogram of each case's values. Every case weighs the same in the pooled curve."""
    samples = [sample for sample in samples if sample.size]
    if not samples:
        return None
    lows, medians, highs = np.transpose(
        [np.percentile(sample, [_TAIL_PERCENT, 50, 100 - _TAIL_PERCENT]) for sample in samples]
    )
    low, high = float(lows.min()), float(highs.max())
    # Scanners' scales can differ a thousandfold, which on a linear axis leaves one spike at 0.
    is_logarithmic = bool(low > 0 and medians.max() > _LOGARITHMIC_FROM * medians.min())
    if is_logarithmic:
        samples = [np.log10(sample[sample > 0]) for sample in samples]
        low, high = float(np.log10(low)), float(np.log10(high))
    margin = 0.02 * (high - low) or max(abs(low) / 2, 1.0)
    edges = np.linspace(low - margin, high + margin, _BINS + 1)
    shares = [np.histogram(sample, edges)[0] / sample.size for sample in samples]
    ticks = [
        (
            round(100 * (tick - edges[0]) / (edges[-1] - edges[0]), 1),
            number_text(10**tick if is_logarithmic else tick),
        )
        for tick in _round_numbers(edges[0], edges[-1], least_step=float(is_logarithmic))
    ]
    return HistogramChart(
        _polyline(np.sum(shares, axis=0)), list(map(_polyline, shares)), ticks, is_logarithmic
    )


def spread(values: Collection[float], among: Collection[float] = ()) -> Spread:
    """The bars span `among` too, so that the parts of one whole share an axis."""
    array, axis = np.fromiter(values, float), np.array([*values, *among], float)
    low, high = float(axis.min()), float(axis.max())
    bars = []
    if high - low > 1e-4 * abs(high):
        # Whole numbers get whole bins, or some bins would hold two values and some one.
        whole = not (axis % 1).any()
        width = np.ceil((high - low + 1) / _SPREAD_BINS) if whole else (high - low) / (_SPREAD_BINS - 1)
        counts = np.bincount(((array - low) / width).astype(int), minlength=int((high - low) / width) + 1)
        bars = (100 * counts / counts.max()).round(1).tolist()
    return Spread(float(array.min()), float(np.median(array)), float(array.max()), bars)


def _polyline(counts: Array) -> str:
    heights = 100 - 96 * counts / (counts.max() or 1)
    points = (f"{100 * (index + 0.5) / _BINS:.1f},{height:.0f}" for index, height in enumerate(heights))
    return " ".join(["0,100", *points, "100,100"])


def _round_numbers(low: float, high: float, least_step: float) -> list[float]:
    # Matplotlib's MaxNLocator would add 61 MB to an install, and 0.8 s to a report, for these four lines.
    rough = (high - low) / _MOST_TICKS
    steps = 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10, 20])
    step = max(float(steps[steps >= rough][0]), least_step)
    return [count * step for count in range(int(np.ceil(low / step)), int(np.floor(high / step)) + 1)]
