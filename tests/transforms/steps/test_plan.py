"""Planning, without Beam: the steps are called as the graph calls them."""

import random

import numpy as np
import pytest

from tests.scans import brain, save, write_case
from voxelbeam import Recipe
from voxelbeam.geometry import Box
from voxelbeam.manifest import CaseRow
from voxelbeam.pipelines.preparation import prepare
from voxelbeam.transforms.kinds import kind_of
from voxelbeam.transforms.steps.fit import CohortSums, fit_dataset, sum_batch
from voxelbeam.transforms.steps.plan import plan_batch, screen_batch
from voxelbeam.transforms.steps.sharding import assign_shards, route_cases
from voxelbeam.transforms.steps.survey import Surveyed, SurveyedBatch
from voxelbeam.transforms.steps.wiring import pack, sum_of


def surveyed(source, **options):
    prepared = prepare([source], "out", Recipe(**{"validation": 0} | options))
    job = prepared.job
    return job, [Surveyed(case, kind_of(job).summarise(case, job)) for case in prepared.cases]


def fitted(batches, job):
    return fit_dataset(sum_of((sum_batch(batch, job.settings) for batch in batches), CohortSums), job)


def planned(job, items, count=1):
    """The sharding, and the rows by shard and record."""
    batches = [pack(SurveyedBatch(number, items[number::count])) for number in range(count)]
    fit = fitted(batches, job)
    plans = [plan_batch(batch, fit) for batch in batches]
    sharding = assign_shards([report.unpack() for _, _, report in plans], fit)
    parts = [part for number, cases, _ in plans for _, part in route_cases(cases, sharding.positions[number])]
    rows = [CaseRow.model_validate_json(task.row) for part in parts for task in part.unpack()]
    return sharding, sorted(rows, key=lambda row: (row.shard, row.first_record))


def test_no_batching_or_order_changes_the_plan(source):
    for number in range(12):
        write_case(source, f"case{number}", brain(number % 10, (8, 8, 6 + number % 10 % 3)))
    job, items = surveyed(source, validation=0.25, shards=3, records="slices", mask="none")
    whole, rows = planned(job, items)
    assert {warning.kind for warning in whole.manifest.warnings} & {"duplicate", "duplicate_across_splits"}
    for seed in range(5):
        sharding, other_rows = planned(job, random.Random(seed).sample(items, len(items)), count=2 + 2 * seed)
        assert (sharding.manifest, sharding.shards, other_rows) == (whole.manifest, whole.shards, rows)
    for shard in (shard for split in whole.manifest.splits.values() for shard in split.shards):
        own = [row for row in rows if row.shard == shard.path]
        ends = np.cumsum([row.records for row in own]).tolist()
        assert ([row.first_record for row in own], ends[-1]) == ([0, *ends[:-1]], shard.records)


@pytest.mark.parametrize("crop", ["global", "case", "none", "12x6"])
def test_zeros_and_padding_count_as_numpy_counts_them(source, crop):
    volumes = {f"case{n}": brain(n, (8 + n, 9, 7 + n)) for n in range(3)}
    for name, case in volumes.items():
        write_case(source, name, case)
    sharding, rows = planned(*surveyed(source, crop=crop, mask="none"), count=2)
    stored = []
    for row in rows:
        padded = np.pad(volumes[row.case_id]["flair"].T, 10)
        stored.append(
            padded[tuple(slice(a + 10, b + 10) for a, b in zip(row.box.start, row.box.stop, strict=True))]
        )
    everything, flair = np.concatenate(stored, axis=None), sharding.manifest.channels[0]
    assert (flair.count, flair.mean, flair.std) == pytest.approx(
        (everything.size, everything.mean(), everything.std())
    )


def test_a_rejected_case_counts_in_neither_box_nor_statistics(source):
    small = np.pad(np.arange(1, 9, dtype=np.float32).reshape(2, 2, 2), 2)
    save(source / "small/small_t1.nii", small)
    save(source / "huge/huge_t1.nii", np.full(small.shape, 1e9, np.float32))
    job, items = surveyed(source, modalities="t1", truth="none", dtype="float16", mean=0, std=1)
    batch = pack(SurveyedBatch(0, items))
    screened = screen_batch(batch, fitted([batch], job))
    fit = fitted([screened], job)
    assert [fault.case_id for fault in screened.unpack().faults] == ["huge"]
    assert (fit.cropping.shared, fit.channels[0].mean) == (Box((2, 2, 2), (4, 4, 4)), 4.5)


@pytest.mark.parametrize(("depths", "odd"), [((6, 6, 6, 7), ["case3"]), ((6, 7, 8, 9), [])])
def test_another_shape_is_worth_a_warning_only_beside_a_usual_one(source, depths, odd):
    for number, depth in enumerate(depths):
        write_case(source, f"case{number}", brain(number, (8, 8, depth)))
    sharding, rows = planned(*surveyed(source))
    assert [row.case_id for row in rows if "other_shape" in row.warnings] == odd
    assert [list(warning.cases) for warning in sharding.manifest.warnings] == [odd] * len(odd)
