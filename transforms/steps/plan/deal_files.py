"""Dealing with its files: what it reads of the dataset at OUT, and what it leaves for the commit and the driver."""

from collections.abc import Iterable
from contextlib import suppress

from voxelbeam import storage
from voxelbeam.errors import DataError, Fault, plural
from voxelbeam.manifest import Manifest, parse_manifest, read_cases
from voxelbeam.transforms.job import Job
from voxelbeam.transforms.steps.commit import current_manifest, data_files, lost_race
from voxelbeam.transforms.steps.packed import Packed
from voxelbeam.transforms.steps.plan.cases import BatchReport
from voxelbeam.transforms.steps.plan.deal import Deal, StoredDataset, deal_cases
from voxelbeam.transforms.steps.plan.fit import Fit
from voxelbeam.transforms.steps.plan.tally import Tally
from voxelbeam.transforms.work_dir import WorkDir, write_lines


def deal_and_file(reports: Iterable[Packed[BatchReport]], fit: Fit) -> Deal:
    """Faults go to a file, which the driver prints on any runner, and stop the job."""
    job = fit.job
    work_dir = job.work_dir
    old, token = current_manifest(job.out)
    if token != job.replaces and (job.append or job.only_if_changed):
        raise lost_race(job.out)
    stored = StoredDataset(old, lambda: read_cases(job.out, old)) if old and job.append else None
    deal = deal_cases((report.unpack() for report in reports), fit, stored)
    if deal.faults or not deal.manifest:
        write_lines(work_dir.faults, Fault, deal.faults)
        raise DataError(f"{work_dir.faults} lists {plural(len(deal.faults), 'fault')}.")
    if old and job.only_if_changed and _is_unchanged(job, old, deal):
        return Deal([])
    if not (old and old.fingerprint == job.fingerprint):
        _delete_stale_shards(work_dir, deal.manifest)
    storage.write(work_dir.draft, deal.manifest.model_dump_json().encode())
    if stored:  # The same for every try, as the fingerprint covers the dataset that they come from.
        storage.create(
            work_dir.earlier_rows, (row.model_dump_json().encode() + b"\n" for row in deal.earlier_rows)
        )
    return deal


def _is_unchanged(job: Job, old: Manifest, deal: Deal) -> bool:
    tally = Tally()
    for row in read_cases(job.out, old):
        tally.add_row(row)
    return tally.contents == deal.contents


def _delete_stale_shards(work_dir: WorkDir, draft: Manifest) -> None:
    """An earlier try may have planned otherwise: under an older release, or with less memory and --skip-bad."""
    found = storage.snapshot(work_dir.draft)
    if found is None:
        return
    with suppress(DataError):
        earlier = parse_manifest(found.data, work_dir.draft)
        if all(
            getattr(earlier, key) == getattr(draft, key)
            for key in ("revision", "box", "channels", "labels", "splits")
        ):
            return
    storage.delete(work_dir.out, [file.path for file in data_files(work_dir)])
