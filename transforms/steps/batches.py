"""The driver's list of cases, cut into the batches that the graph moves."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass

from voxelbeam import storage
from voxelbeam.transforms.case import Case
from voxelbeam.transforms.steps.packed import Packed, pack
from voxelbeam.transforms.work_dir import WorkDir, parse_line


@dataclass(frozen=True, slots=True)
class Listed:
    """A line of the driver's list. The driver cuts the batches, as it knows each file's size."""

    batch: int
    case: Case


@dataclass(frozen=True, slots=True)
class Batch:
    number: int
    lines: Packed[list[bytes]]

    def cases(self) -> list[Case]:
        return [parse_line(line, Listed).case for line in self.lines.unpack()]


def read_batches(work_dir: WorkDir) -> Iterator[tuple[Batch, list[str]]]:
    """Each batch, with its cases' identities. A batch's lines stand together."""
    with storage.open(work_dir.cases) as stream:
        parsed = ((json.loads(line), line) for line in stream)
        for number, group in itertools.groupby(parsed, key=lambda pair: pair[0]["batch"]):
            listed, lines = zip(*group, strict=True)
            yield Batch(number, pack(list(lines))), [item["case"]["identity"] for item in listed]
