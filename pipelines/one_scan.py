"""The steps of a `--fit-from` build for one case, called in turn and kept in memory."""

import os
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from voxelbeam.errors import BadFile, FaultyCases, UsageError, plural, some
from voxelbeam.manifest import CaseRow
from voxelbeam.pipelines.inheritance import Inheritance
from voxelbeam.pipelines.preparation import Prepared, prepare_cases
from voxelbeam.pipelines.settings import find_cases, settle_cases
from voxelbeam.recipe import Recipe
from voxelbeam.sources import given_channels
from voxelbeam.transforms.case import Case
from voxelbeam.transforms.formats.in_memory import ArraySource
from voxelbeam.transforms.job import Job
from voxelbeam.transforms.restore.prepared_scan import PreparedScan
from voxelbeam.transforms.scan.measurement import read_and_measure
from voxelbeam.transforms.scan.normalising import NormalisedImage
from voxelbeam.transforms.scan.summary import Summary
from voxelbeam.transforms.scan.tiling import as_tiles_hold
from voxelbeam.transforms.scan.volume import Volume
from voxelbeam.transforms.steps.fit import CohortSums, fit_dataset
from voxelbeam.transforms.steps.plan import BatchReport, plan_case
from voxelbeam.transforms.steps.probe import needs_probe, probe_cases, settle
from voxelbeam.transforms.steps.sharding import assign_shards, ordered_faults
from voxelbeam.transforms.steps.survey import Surveyed, faults_of


def prepare_scan(source: object, asked: Recipe, inheritance: Inheritance) -> PreparedScan:
    """What a `Preprocessor` does when it is called."""
    prepared = _prepared(source, asked, inheritance)
    job, cases = prepared.job, prepared.cases
    if len(sound := [case.case_id for case in cases if not case.faults]) > 1:
        raise UsageError(
            f"The source holds {plural(len(sound), 'case')}: {some(sound)}. A Preprocessor takes one. Give "
            "that one's folder or files, or {channel: path}. For many, use build --fit-from."
        )
    if needs_probe(job):
        job = settle(probe_cases(cases, job), job)
    scans, faults = [], []
    for case in cases:
        try:
            scans.append(_prepare_case(case, job))
        except (BadFile, FaultyCases) as error:
            faults += faults_of(case, error)
    if faults:
        raise FaultyCases(ordered_faults(faults), can_skip=False)
    return scans[0]


def _prepared(source: object, asked: Recipe, inheritance: Inheritance) -> Prepared:
    if isinstance(source, Mapping):
        names = [channel.name for channel in inheritance.inherited.channels]
        given = given_channels.collect(source, names, inheritance.recipe)
        images = given.cases[0].images
        unplaced = [one.file.path for one in images if isinstance(one, ArraySource) and not one.grid.affine]
        if unplaced and inheritance.inherited.spacing:
            raise UsageError(f"The dataset has a spacing, so {unplaced[0]} needs its affine.")
        collection, settings = settle_cases("table", given, asked, inheritance)
    else:
        paths = source if isinstance(source, list | tuple) else [source]
        if not (paths and all(isinstance(path, str | os.PathLike) for path in paths)):
            name = inheritance.inherited.channels[0].name
            raise UsageError(f"A source is a path, {{{name!r}: path}} or {{{name!r}: (array, affine)}}.")
        collection, settings = find_cases(paths, asked, inheritance)
    return prepare_cases(collection, settings, inheritance, out="")


def _prepare_case(case: Case, job: Job) -> PreparedScan:
    def finish(volume: Volume, summary: Summary) -> PreparedScan:
        surveyed = Surveyed(case, summary)
        fit = fit_dataset(CohortSums.of(surveyed, job.settings), job)
        planned, report = plan_case(surveyed, fit), BatchReport(0, [], {})
        report.add(planned, summary)
        manifest, task = assign_shards([report], fit).manifest, planned.task
        assert manifest
        voxels = (
            as_tiles_hold(volume.voxels, job.settings, summary.box) if job.kind == "tiles" else volume.voxels
        )
        image = NormalisedImage(voxels, task.scaling, job.settings)
        return PreparedScan(
            _joined(image, planned.row),
            image.background.astype(np.float32),
            manifest,
            planned.row,
            case,
        )

    return read_and_measure(case, job.settings, finish)


def _joined(image: NormalisedImage, row: CaseRow) -> NDArray[np.float32]:
    assert row.box
    whole, filled = np.empty(row.shape, np.float32), 0
    for slab in image.slabs(row.box):
        whole[filled : filled + len(slab)] = slab
        filled += len(slab)
    return whole
