"""How one scan is cropped and scaled, from its summary and what its dataset has fitted."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from voxelbeam.geometry import Box, Shape, same_spacing
from voxelbeam.manifest import Channel, Scaling, Statistics
from voxelbeam.option_values import Crop
from voxelbeam.transforms.plausibility.channels import ChannelFacts
from voxelbeam.transforms.plausibility.checks import check_channels
from voxelbeam.transforms.scan.normalising import normalisers_of
from voxelbeam.transforms.scan.settings import ChannelSpec, ScanSettings
from voxelbeam.transforms.scan.summary import ChannelSummary, Summary
from voxelbeam.transforms.statistics.moments import Moments

T = TypeVar("T")


@dataclass(frozen=True)
class Cropping:
    crop: Crop
    """The recipe's, with auto resolved."""
    shared: Box | None
    """The global box, where there is one."""
    grid_shape: Shape | None

    @classmethod
    def choose(cls, settings: ScanSettings, shapes: Collection[Shape], global_box: Box) -> "Cropping":
        crop = settings.crop
        if settings.inherited.fingerprint:
            return cls(crop, settings.inherited.box, settings.inherited.grid_shape)
        grid_shape = only(shapes)
        if crop.mode == "auto":
            crop = Crop("global" if grid_shape else "case")
        return cls(crop, global_box if crop.mode == "global" else None, grid_shape)

    def box(self, summary: Summary, settings: ScanSettings) -> Box:
        if self.shared and not self.needs_own_box(summary, settings):
            return self.shared
        return own_box(summary, settings)

    def needs_own_box(self, summary: Summary, settings: ScanSettings) -> bool:
        """Whether an earlier dataset's box would cut this case, or means nothing on its grid."""
        earlier = settings.inherited
        if earlier.box is None:
            return False
        return (
            not earlier.box.holds(summary.box)
            or earlier.grid_shape not in (None, summary.grid.shape)
            or (earlier.spacing is not None and not same_spacing(earlier.spacing, summary.grid.spacing))
        )


@dataclass(frozen=True, slots=True)
class ScanPlan:
    box: Box
    statistics: tuple[Statistics, ...]
    scaling: tuple[Scaling, ...]
    warnings: dict[str, str]
    """The summary's, and what this box and scaling do to the scan."""


def plan_scan(
    path: str, summary: Summary, cropping: Cropping, channels: Sequence[Channel], settings: ScanSettings
) -> ScanPlan:
    """`channels` are the dataset's. Raises `BadFile` for `path` if the stored type cannot hold the scaled values."""
    box = cropping.box(summary, settings)
    scanned = (box & Box.whole(summary.grid.shape)).voxels
    statistics = tuple(
        (
            found.moments if found.is_missing else with_zeros(found.moments, spec, box.voxels, scanned)
        ).statistics()
        for spec, found in zip(settings.channels, summary.channels, strict=True)
    )
    scaling = tuple(map(_own_scaling, channels, statistics, summary.channels, settings.channels))
    normalisers = normalisers_of(scaling, settings)
    for spec, normaliser, found in zip(settings.channels, normalisers, summary.channels, strict=True):
        normaliser.check_fits(path, spec.name, min(found.low, spec.fill, 0), max(found.high, 0))
    warnings = summary.warnings | check_channels(
        [
            _facts(found, own, channel, spec, settings)
            for found, own, channel, spec in zip(
                summary.channels, statistics, channels, settings.channels, strict=True
            )
            if not found.is_missing
        ]
    )
    if cropping.needs_own_box(summary, settings):
        warnings["own_box"] = str(box)
    return ScanPlan(box, statistics, scaling, warnings)


def own_box(summary: Summary, settings: ScanSettings) -> Box:
    """What is stored of a case that does not take the global box."""
    if settings.crop.mode in ("auto", "global", "case") and summary.box.voxels:
        return summary.box
    return settings.window(summary.grid.shape)


def only(values: Iterable[T]) -> T | None:
    """The value that all have, if they have one."""
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def with_zeros(moments: Moments, spec: ChannelSpec, stored: int, scanned: int) -> Moments:
    """Add the zero and padding voxels that the mask counts. The survey cannot, as they depend on the box."""
    if spec.mask == "label" or (spec.mask == "nonzero" and not spec.ct):
        return moments
    zeros = Moments.repeated(_clipped(0.0, spec.clip), scanned - moments.count)
    padding = Moments.repeated(_clipped(spec.fill, spec.clip), stored - scanned if spec.mask == "none" else 0)
    return moments + zeros + padding


def z_score(statistics: Statistics, clip: tuple[float, float] | None) -> Scaling:
    return Scaling(shift=statistics.mean, scale=statistics.std or 1.0, clip=clip)


def _clipped(value: float, clip: tuple[float, float] | None) -> float:
    return min(max(value, clip[0]), clip[1]) if clip else value


def _own_scaling(channel: Channel, own: Statistics, found: ChannelSummary, spec: ChannelSpec) -> Scaling:
    clip = channel.scaling.clip
    if found.is_missing:
        # A clip of no width makes every voxel the background, which a case's own scaling puts at 0.
        fill = _clipped(spec.fill, clip)
        is_own = channel.normalize in ("case", "range")
        return (Scaling(shift=fill) if is_own else channel.scaling).model_copy(update={"clip": (fill, fill)})
    if channel.normalize == "range":
        low, high = _clipped(found.low, clip), _clipped(found.high, clip)
        return Scaling(shift=low, scale=high - low or 1.0, clip=clip)
    return z_score(own, clip) if channel.normalize == "case" else channel.scaling


def _facts(
    found: ChannelSummary, own: Statistics, channel: Channel, spec: ChannelSpec, settings: ScanSettings
) -> ChannelFacts:
    asked, is_inherited = settings.asked, bool(settings.inherited.channels)
    is_left_open = "auto" in asked.normalize and not (asked.mean or spec.clip or is_inherited)
    return ChannelFacts(
        found.profile, found.low, own, channel, is_inherited, is_left_open, bool(settings.recipe.frames)
    )
