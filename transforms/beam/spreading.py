"""Work that the driver has listed in a file, since a job's graph holds 10 MB at most."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam

from voxelbeam.transforms.steps.wiring import marked_errors
from voxelbeam.transforms.work_dir import read_lines


@dataclass
class SpreadLines(beam.PTransform):
    """From an impulse to the items of the type `kind` in the file at `path`, spread over the workers."""

    path: str
    kind: type

    def expand(self, start: beam.PCollection) -> beam.PCollection:
        return (
            start
            | "Read" >> beam.FlatMap(_numbered, self.path, self.kind)
            | "Spread" >> beam.GroupByKey()
            | "Items" >> beam.FlatMap(_items)
        )


def _numbered(_: object, path: str, kind: type) -> Iterator[tuple[int, Any]]:
    with marked_errors():
        yield from enumerate(read_lines(path, kind))


def _items(numbered: tuple[int, Iterable[Any]]) -> Iterable[Any]:
    return numbered[1]
