"""Real World Value Mappings, which give a frame's values where no rescale does."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from voxelbeam.errors import some
from voxelbeam.transforms.formats.dicom import tags
from voxelbeam.transforms.formats.dicom.elements import Elements, FrameGroups, Refusal
from voxelbeam.transforms.formats.dicom.pixels import Encoding
from voxelbeam.transforms.voxels.arrays import Array

_SEQUENCE = "Real World Value Mapping Sequence (0040,9096)"
_UNIT_NAMES = {"BQ/ML": "BQML", "G/ML{SUVBW}": "GML", "{SUVBW}G/ML": "GML", "[HNSF'U]": "HU"}
_USABLE_UNITS = {"CT": ("HU",), "PT": ("BQML", "GML")}  # The first is taken, where there are both.
# The standard's "unspecified" and "optical density", UCUM's "no units", and what vendors write for those.
_NO_UNITS = {"", "US", "OD", "1", "[ARB'U]", "NORMALIZED", "NO UNITS", "NONE", "UNSPECIFIED"}


class Mapping(NamedTuple):
    """What the stored values from `first` to `last` stand for."""

    first: float
    last: float
    slope: float
    intercept: float
    table: tuple[float, ...]
    unit: str

    @property
    def is_identity(self) -> bool:
        return (self.slope, self.intercept, self.table) == (1, 0, ())

    def is_rescale_of(self, encoding: Encoding) -> bool:
        """Whether it is one line through all the values that can be stored."""
        low, high = -math.inf, math.inf
        if encoding.kind != "f":
            low = -(1 << encoding.bits_stored - 1) if encoding.kind == "i" else 0
            high = low + (1 << encoding.bits_stored) - 1
        return not self.table and self.first <= low and high <= self.last


def _unit_of(mapping: Elements) -> str:
    """By the name that PET's Units or a rescale type would give it."""
    code = mapping.item(tags.MEASUREMENT_UNITS_CODE)
    return unit_named(code.text(tags.CODE_VALUE).upper()) if code else ""


def unit_named(name: str) -> str:
    return _UNIT_NAMES.get(name, name)


def states_unit(groups: FrameGroups) -> bool:
    """Whether a frame's rescale or a mapping gives its values a unit."""
    units = {groups[tags.PIXEL_VALUE_TRANSFORMATION].text(tags.RESCALE_TYPE).upper()}
    return not _NO_UNITS.issuperset([*units, *map(_unit_of, groups.items(tags.REAL_WORLD_VALUE_MAPPING))])


def mappings_of(frames: Sequence[FrameGroups], encoding: Encoding) -> list[list[Mapping]]:
    """Those that apply to each of a file's `frames`: none, or one for each range of its stored values."""
    stated = [groups.items(tags.REAL_WORLD_VALUE_MAPPING) for groups in frames]
    if encoding.colour or not any(stated):
        return [[] for _ in frames]
    # Where each frame has a slope of its own, one of them may be 1 by chance.
    quantities = [frozenset(map(_unit_of, items)) for items in stated]
    rescaled = {own for own, groups in zip(quantities, frames, strict=True) if _is_rescaled(groups)}
    chosen = [
        [] if quantity in rescaled else _chosen([_mapping(item, encoding) for item in items], groups)
        for groups, quantity, items in zip(frames, quantities, stated, strict=True)
    ]
    return [[] for _ in frames] if all(one.is_identity for own in chosen for one in own) else chosen


def real_values(stored: Array, mappings: Sequence[Mapping], padded: Array | None) -> Array:
    """Raises a `Refusal` for a value that has no mapping, unless its pixel is `padded`."""
    values, unmapped = np.zeros(stored.shape), np.ones(stored.shape, bool) if padded is None else ~padded
    for first, last, slope, intercept, table, _ in mappings:
        own = ~((stored < first) | (stored > last))
        inside = stored[own].astype(np.float64)
        values[own] = np.take(table, (inside - first).astype(int)) if table else inside * slope + intercept
        unmapped &= ~own
    if unmapped.any():
        raise Refusal(
            f"it stores the value {stored[unmapped][0]:g}, for which its mapping gives no real-world value",
            f"Widen the range in its {_SEQUENCE}, or delete that to keep the stored values.",
        )
    return values


def _is_rescaled(groups: FrameGroups) -> bool:
    rescale = groups[tags.PIXEL_VALUE_TRANSFORMATION]
    return rescale.number(tags.RESCALE_SLOPE, 1.0) != 1 or rescale.number(tags.RESCALE_INTERCEPT) != 0


def _chosen(mappings: list[Mapping], groups: FrameGroups) -> list[Mapping]:
    elements, rescale = groups.elements, groups[tags.PIXEL_VALUE_TRANSFORMATION]
    modality = elements.text(tags.MODALITY).upper()
    # A CT's or a classic PET's values have a unit already, and a mapping into another is only an offer.
    own_unit = "HU" if modality == "CT" else elements.text(tags.UNITS) if modality == "PT" else ""
    if own_unit and (
        tags.PER_FRAME_FUNCTIONAL_GROUPS not in elements or rescale.text(tags.RESCALE_TYPE) == "HU"
    ):
        mappings = [one for one in mappings if one.unit in (own_unit, "")]
    usable = _USABLE_UNITS.get(modality, ())
    mappings = sorted({one for one in mappings if one.unit in usable} or set(mappings))
    # The stored values are real ones, unless the identity is but one piece of a curve.
    for same in mappings:
        if same.is_identity and all(one.is_identity or _overlap(one, same) for one in mappings):
            return [same._replace(first=-math.inf, last=math.inf)]
    units = sorted({one.unit or "no unit" for one in mappings})
    if units == list(usable):
        units, mappings = units[:1], [one for one in mappings if one.unit == units[0]]
    if len(units) > 1 or any(_overlap(*pair) for pair in itertools.pairwise(mappings)):
        raise Refusal(
            f"it has no rescale, and {len(mappings)} different mappings to real-world values ({some(units)})",
            f"Keep only the one that you want in its {_SEQUENCE}.",
        )
    if modality != "PT" and len(mappings) == 1 and not mappings[0].slope:
        raise Refusal("the slope of its real-world values is 0")
    return mappings


def _overlap(one: Mapping, other: Mapping) -> bool:
    return one.first <= other.last and other.first <= one.last


def _mapping(item: Elements, encoding: Encoding) -> Mapping:
    first, last = _range(item, encoding)
    slope = item.array(tags.REAL_WORLD_VALUE_SLOPE, "f8").tolist()
    intercept = item.array(tags.REAL_WORLD_VALUE_INTERCEPT, "f8").tolist()
    table = () if slope else tuple(item.array(tags.REAL_WORLD_VALUE_LUT_DATA, "f8").tolist())
    if table and (encoding.kind == "f" or len(table) != last - first + 1):
        raise Refusal("its table of real-world values does not have an entry for each value that it maps")
    if not all(map(math.isfinite, (*slope, *intercept, *table))):
        raise Refusal("its mapping to real-world values holds what is not a number")
    return Mapping(first, last, (*slope, 1.0)[0], (*intercept, 0.0)[0], table, _unit_of(item))


def _range(item: Elements, encoding: Encoding) -> tuple[float, float]:
    doubles = (tags.DOUBLE_REAL_WORLD_FIRST_VALUE_MAPPED, tags.DOUBLE_REAL_WORLD_LAST_VALUE_MAPPED)
    if all(map(item.raw, doubles)):
        return item.double(doubles[0]), item.double(doubles[1])
    ends = (tags.REAL_WORLD_FIRST_VALUE_MAPPED, tags.REAL_WORLD_LAST_VALUE_MAPPED)
    # Integers of 16 bits only roughly bound wider values, and writers let them wrap around.
    if encoding.bits > 16 or not all(map(item.raw, ends)):
        return -math.inf, math.inf
    # They have the pixels' sign, unless that would put them out of order.
    readings = [
        [float(item.array(end, kind)[0]) for end in ends] for kind in (f"{encoding.kind}2", "i2", "u2")
    ]
    first, last = next((pair for pair in readings if pair[0] <= pair[1]), readings[0])
    return first, last
