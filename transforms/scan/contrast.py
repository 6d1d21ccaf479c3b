"""What a sample of a channel's voxels shows: whether it is a CT, and whether a clip leaves it any contrast."""

import numpy as np

from voxelbeam.transforms.scan.summary import ChannelSummary
from voxelbeam.transforms.voxels.arrays import Array

_SAMPLE_SIDE = 40
_SHARES = (0.01, 0.9, 0.999)
# In Hounsfield units. Scanners pad with -2000 or less, but nothing lies between that and air.
_BELOW_AIR, _AIR, _SOFT_TISSUE = (-1900, -1100), (-1100, -850), (-200, 200)
_NARROW = 0.01


def percentiles(voxels: Array) -> tuple[float, ...]:
    """About the 1st, 90th and 99.9th percentile of the voxels that are not 0; nothing if there are none."""
    sample = np.sort(_sample(voxels))
    return tuple(float(sample[int(share * sample.size)]) for share in _SHARES) if sample.size else ()


def looks_like_ct(voxels: Array, low: float) -> bool:
    """Whether voxels, of which `low` is the least, show air and soft tissue in Hounsfield units."""
    if low > _AIR[1]:
        return False
    sample = _sample(voxels)
    below_air, air, soft_tissue = (
        np.count_nonzero((sample >= start) & (sample < stop)) / max(sample.size, 1)
        for start, stop in (_BELOW_AIR, _AIR, _SOFT_TISSUE)
    )
    return bool(air > 0.03 and soft_tissue > 0.03 and below_air < air / 10)


def lost_contrast(channel: ChannelSummary, clip: tuple[float, float], is_ct_window: bool) -> str | None:
    """How a clip leaves a channel few grey levels, if it does.

    A window on a CT rightly cuts most voxels, so only a channel that lies almost wholly beside it counts.

    Args:
        channel: With its `percentiles`.
        clip: The lowest and the highest value that is kept.
        is_ct_window: Whether the clip was fitted to CTs, so that the channel should be like those.
    """
    if not channel.percentiles or channel.percentiles[0] == channel.percentiles[-1]:
        return None
    (low, high), (dark, bright, brightest) = clip, channel.percentiles
    values, window = f"lies mostly between {dark:.4g} and {brightest:.4g}", f"{low:.4g} to {high:.4g}"
    if dark >= high or brightest <= low:
        return f"{values}, outside {window}"
    if is_ct_window and low < 0 <= channel.low and bright > high:
        return f"{values}, with no air and much above {window}"
    if is_ct_window and brightest - dark < _NARROW * (high - low):
        return f"{values}, a sliver of {window}"
    return None


def _sample(voxels: Array) -> Array:
    lattice = voxels[tuple(slice(None, None, max(1, side // _SAMPLE_SIDE)) for side in voxels.shape)]
    sample: Array = lattice[lattice != 0]
    return sample
