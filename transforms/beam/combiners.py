"""The CombineFns. Each is a plain sum, whose result no grouping or order can change."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Generic, Protocol, Self, TypeVar

import apache_beam as beam

from voxelbeam.geometry import EMPTY_BOX, Box
from voxelbeam.transforms.statistics.totals import Totals


class GlobalBox(beam.CombineFn):
    """The smallest box around all boxes."""

    def create_accumulator(self) -> Box:
        return EMPTY_BOX

    def add_input(self, accumulator: Box, element: Box) -> Box:
        return accumulator | element

    def merge_accumulators(self, accumulators: Iterable[Box]) -> Box:
        return functools.reduce(operator.or_, accumulators, EMPTY_BOX)

    def extract_output(self, accumulator: Box) -> Box:
        return accumulator


class ChannelMoments(beam.CombineFn):
    """Each channel's count, sums and histogram over all cases."""

    def create_accumulator(self) -> Totals:
        return Totals()

    def add_input(self, accumulator: Totals, element: Totals) -> Totals:
        return accumulator + element

    def merge_accumulators(self, accumulators: Iterable[Totals]) -> Totals:
        return sum(accumulators, Totals())

    def extract_output(self, accumulator: Totals) -> Totals:
        return accumulator


class _Accumulating(Protocol):
    def add(self, other: Self) -> None: ...


T = TypeVar("T", bound=_Accumulating)


class Accumulate(beam.CombineFn, Generic[T]):
    """The sum of values that add in place, such as counters, which it would be slow to copy each time."""

    def __init__(self, empty: Callable[[], T]) -> None:
        self._empty = empty

    def create_accumulator(self) -> T:
        return self._empty()

    def add_input(self, accumulator: T, element: T) -> T:
        accumulator.add(element)
        return accumulator

    def merge_accumulators(self, accumulators: Iterable[T]) -> T:
        return functools.reduce(self.add_input, accumulators, self._empty())

    def extract_output(self, accumulator: T) -> T:
        return accumulator
