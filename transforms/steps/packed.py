"""A batch of values as a few compressed bytes, which is how it passes between the steps."""

import pickle
from dataclasses import dataclass
from typing import Generic, TypeVar

from isal import isal_zlib

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Packed(Generic[T]):
    """A local runner holds every element of every step in memory, and as objects a case takes 24 KB there."""

    data: bytes

    def unpack(self) -> T:
        value: T = pickle.loads(isal_zlib.decompress(self.data))
        return value


def pack(value: T) -> Packed[T]:
    return Packed(isal_zlib.compress(pickle.dumps(value, pickle.HIGHEST_PROTOCOL), 1))
