"""Sharing cases out between shards, by size alone, so that the result is the same on every runner."""

import heapq
import math
from collections.abc import Sequence

_SHARD_BYTES = 256 << 20
_FEWEST_SHARDS = 32


def shard_count(sizes: Sequence[int], asked: int | None) -> int:
    return min(len(sizes), asked or max(_FEWEST_SHARDS, math.ceil(sum(sizes) / _SHARD_BYTES)))


def balance(sizes: Sequence[int], count: int) -> list[list[int]]:
    """The indices of `sizes` in `count` groups of about one weight. None is empty, if there are enough."""
    groups: list[list[int]] = [[] for _ in range(count)]
    lightest = [(0, 0, number) for number in range(count)]
    for index in sorted(range(len(sizes)), key=lambda index: -sizes[index]):
        weight, members, number = lightest[0]
        groups[number].append(index)
        heapq.heapreplace(lightest, (weight + sizes[index], members + 1, number))
    return [sorted(group) for group in groups]
