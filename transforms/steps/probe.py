"""Probe: before the first pass, the options that follow from all cases' headers."""

import glob
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from voxelbeam.geometry import Spacing, triple
from voxelbeam.transforms.case import Case, is_training
from voxelbeam.transforms.job import Job
from voxelbeam.transforms.scan.reader import read_spacing, structure_names
from voxelbeam.transforms.steps import wiring
from voxelbeam.transforms.steps.batches import Batch
from voxelbeam.transforms.steps.processes import call
from voxelbeam.transforms.steps.wiring import Group, PCollection


@dataclass
class Headers:
    """How often each spacing and each structure's name occurs."""

    train_spacings: Counter[Spacing] = field(default_factory=Counter)
    other_spacings: Counter[Spacing] = field(default_factory=Counter)
    structures: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Headers") -> None:
        self.train_spacings.update(other.train_spacings)
        self.other_spacings.update(other.other_spacings)
        self.structures.update(other.structures)


@wiring.ptransform
def Probe(batches: PCollection, job: Job) -> PCollection:
    """From batches to the one job, settled."""
    return (
        batches
        | "ReadHeaders" >> wiring.flat_map(_probe, job)
        | "AllHeaders" >> wiring.summed(Headers)
        | "Settle" >> wiring.flat_map(_settle, job)
    )


def _probe(group: Group, job: Job) -> Iterator[tuple[int, Headers]]:
    (batch,), _ = wiring.sorted_out(group, Batch)
    yield 0, call(job, probe_batch, batch, job)


def _settle(total: tuple[int, Headers], job: Job) -> Iterator[Job]:
    yield settle(total[1], job)


def needs_probe(job: Job) -> bool:
    """Nothing else needs the headers ahead of the voxels: the survey checks them anyway."""
    return job.recipe.spacing == "median" or _needs_classes(job)


def _needs_classes(job: Job) -> bool:
    return job.has_structures and not job.recipe.classes


def probe_batch(batch: Batch, job: Job) -> Headers:
    return probe_cases(batch.cases(), job)


def probe_cases(cases: Iterable[Case], job: Job) -> Headers:
    """Opens only the files whose headers settle something."""
    headers = Headers()
    for case in cases:
        if job.recipe.spacing == "median" and (spacing := read_spacing(case, job.settings)):
            spacings = headers.train_spacings if is_training(case.split) else headers.other_spacings
            spacings[spacing] += 1
        for label in case.labels if _needs_classes(job) else ():
            headers.structures.update(structure_names(label, job.settings))
    return headers


def settle(headers: Headers, job: Job) -> Job:
    """The job with the median spacing and the default classes in its recipe."""
    settled: dict[str, object] = {}
    if spacings := headers.train_spacings or headers.other_spacings:
        medians = map(statistics.median, zip(*spacings.elements(), strict=True))
        settled["spacing"] = triple(float(f"{median:.6g}") for median in medians)
    if headers.structures:
        settled["classes"] = {name: (glob.escape(name),) for name in _distinct_names(headers.structures)}
    return job.with_options(**settled)


def _distinct_names(structures: Counter[str]) -> list[str]:
    """Sorted. Names that differ only in letter case or spaces are one, under its commonest spelling."""
    tidied: Counter[str] = Counter()
    for name, count in structures.items():
        tidied[" ".join(name.split())] += count
    spellings: dict[str, str] = {}
    for name in sorted(filter(None, tidied), key=lambda name: (-tidied[name], name)):
        spellings.setdefault(name.casefold(), name)
    return [spellings[key] for key in sorted(spellings)]
