"""A build from start to end, as seen from the machine that launches it."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, overload

from voxelbeam import storage
from voxelbeam.errors import DataError, Fault, FaultyCases, UsageError, VoxelbeamError
from voxelbeam.manifest import LeftOut, Manifest, Notice, current_manifest, parse_manifest, read_cases
from voxelbeam.pipelines.execution import execute, execute_repairs
from voxelbeam.pipelines.file_job import FileJob
from voxelbeam.pipelines.fingerprint import rebuilt
from voxelbeam.pipelines.preparation import Prepared, prepare
from voxelbeam.pipelines.run import Run
from voxelbeam.pipelines.staleness import corrections, corrections_of_held, differences
from voxelbeam.pipelines.watcher import Watcher
from voxelbeam.recipe import Recipe
from voxelbeam.sources.accounting import by_whole_folders
from voxelbeam.storage import Path
from voxelbeam.storage.access import accessing
from voxelbeam.transforms.job import Job
from voxelbeam.transforms.leftovers import (
    clear_leftovers,
    delete_surveys,
    mark_stopped,
    tidy,
    was_killed_after_commit,
)
from voxelbeam.transforms.steps.commit import lost_race
from voxelbeam.transforms.steps.repair import lost_files, plan_repairs

if TYPE_CHECKING:
    from apache_beam.options.pipeline_options import PipelineOptions

_MISREAD = "{out} was built by an earlier release, and this one corrects it"


class OtherDataset(DataError):
    """OUT holds a dataset that this build would replace."""

    def __init__(self, heading: str, reasons: Sequence[str], can_append: bool = True) -> None:
        super().__init__(heading, reasons, can_append)
        self.cause = "\n    ".join([f"{heading}:", *reasons])
        self._or_append = ", add to it with --append" if can_append else ""

    def __str__(self) -> str:
        return f"{self.cause}\nReplace it with --overwrite{self._or_append}, or choose another --out."


@dataclass(frozen=True)
class Checked:
    draft: Manifest | None
    """What the sound cases would make, with estimated sizes."""
    faults: Sequence[Fault]
    warnings: Sequence[Notice]
    left_out: Sequence[LeftOut]


@overload
def build(
    sources: Path | Sequence[Path],
    out: Path,
    recipe: Recipe | None = None,
    *,
    pipeline_options: "PipelineOptions | Sequence[str] | None" = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    append: bool = False,
    workers: int | None = None,
    wait: Literal[True] = True,
    anonymous: bool = False,
    billing_project: str | None = None,
) -> Manifest: ...
@overload
def build(
    sources: Path | Sequence[Path],
    out: Path,
    recipe: Recipe | None = None,
    *,
    pipeline_options: "PipelineOptions | Sequence[str] | None" = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    append: bool = False,
    workers: int | None = None,
    wait: bool,
    anonymous: bool = False,
    billing_project: str | None = None,
) -> Manifest | None: ...
def build(
    sources: Path | Sequence[Path],
    out: Path,
    recipe: Recipe | None = None,
    *,
    pipeline_options: "PipelineOptions | Sequence[str] | None" = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    append: bool = False,
    workers: int | None = None,
    wait: bool = True,
    anonymous: bool = False,
    billing_project: str | None = None,
) -> Manifest | None:
    """Build the dataset at `out`, or finish it.

    Args:
        sources: A folder, a table or a scan, or several. Paths are local or `gs://`.
        out: The dataset's folder.
        recipe: The options that decide the dataset's bytes. By default, `Recipe()`.
        pipeline_options: Beam's options, as an object or a list of flags.
        skip_bad: Whether to leave faulty cases out, and list them in `Manifest.skipped`.
        overwrite: Whether to replace a dataset at `out` whose sources, options or voxels differ.
        append: Whether to add the new cases to the dataset at `out`.
        workers: How many cases a local run works on at once. By default, one for each usable core.
        wait: Whether to wait for a job that runs elsewhere.
        anonymous: Whether to read the sources' buckets without credentials.
        billing_project: The project that pays for reading a Requester Pays bucket.

    Returns:
        The manifest, with the build's warnings in `warnings`. None only for a job that was not waited for.

    Raises:
        UsageError: The call is wrong.
        DataError: There are faults in the data or the storage.
    """
    run = Run(pipeline_options, skip_bad, overwrite, append, workers, wait, anonymous, billing_project)
    paths = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    return run_build(paths, out, recipe or Recipe(), run, Watcher())


def run_build(
    sources: Sequence[Path], out: Path, recipe: Recipe, run: Run, watcher: Watcher
) -> Manifest | None:
    if not sources:
        raise UsageError("Give at least one source.")
    out = storage.resolve(out)
    run.check(*sources, out)
    with accessing(run.access(sources, out, recipe.fit_from)):
        old, token = current_manifest(out)
        map_files = FileJob(run, watcher).kept_in(out)
        prepared = prepare(sources, out, recipe, old if run.append else None, map_files)
        prepared = _with_job(prepared, skip_bad=run.skip_bad, replaces=token)
        if old is None:
            return _write(prepared, run, watcher)
        if run.append:
            return _append(old, prepared, run, watcher)
        if old.fingerprint == rebuilt(prepared.job.fingerprint, old.rebuilds):
            return _repeat(old, prepared, run, watcher)
        if not run.overwrite:
            raise OtherDataset(
                f"{out} holds a dataset from other sources or options",
                differences(old, prepared),
                can_append=not corrections_of_held(old, prepared),
            )
        return _write(prepared, run, watcher)


def run_check(sources: Sequence[Path], recipe: Recipe, run: Run, watcher: Watcher) -> Checked:
    with (
        tempfile.TemporaryDirectory(prefix="voxelbeam-check-") as out,
        accessing(run.access(sources, recipe.fit_from)),
    ):
        map_files = FileJob(run, watcher).kept_in(out)
        prepared = _with_job(prepare(sources, out, recipe, None, map_files), skip_bad=True)
        left_out = list(by_whole_folders(prepared.left_out, prepared.cases))
        try:
            execute(prepared, run, watcher, write=False)
        except FaultyCases as error:
            # As in a build, a fault of the whole dataset is most likely a consequence of the cases' own.
            faults = [fault for fault in error.faults if fault.file != out]
            faults = faults or [replace(fault, file=str(sources[0])) for fault in error.faults]
            return Checked(None, faults, prepared.job.notices, left_out)
        draft = parse_manifest(storage.read(prepared.job.work_dir.draft), out)
        return Checked(draft.model_copy(update={"skipped": ()}), draft.skipped, draft.warnings, left_out)


def _repeat(old: Manifest, prepared: Prepared, run: Run, watcher: Watcher) -> Manifest | None:
    """The command that built `old`, on files of the same sizes and times."""
    job = prepared.job
    corrected, lost = corrections(old, job, prepared.cases), lost_files(job.out, old)
    if run.overwrite and not (corrected or lost) and was_killed_after_commit(job.out, old.fingerprint):
        watcher.announce("The interrupted build had landed. To have every case read anew, run this again.")
    elif run.overwrite:  # An edit can keep a file's size and time, so only reading the voxels tells.
        clear_leftovers(job.out, old.fingerprint, watcher.announce, all_of_them=not (corrected or lost))
        delete_surveys(job.out)
        rebuilds = old.rebuilds + 1
        again = _with_job(
            prepared,
            fingerprint=rebuilt(job.fingerprint, rebuilds),
            rebuilds=rebuilds,
            only_if_changed=not (corrected or lost),
        )
        new = _write(again, run, watcher)
        return _up_to_date(old, job, watcher) if new == old else new
    if corrected:
        raise OtherDataset(_MISREAD.format(out=job.out), corrected, can_append=False)
    if old.skipped and not run.skip_bad:
        raise FaultyCases(old.skipped)
    if old.cases in lost:
        return _write(_with_job(prepared, fingerprint=old.fingerprint, rebuilds=old.rebuilds), run, watcher)
    if lost:
        return old if _repair(old, lost, prepared, run, watcher) else None
    return _up_to_date(old, job, watcher)


def _append(old: Manifest, prepared: Prepared, run: Run, watcher: Watcher) -> Manifest | None:
    job = prepared.job
    if corrected := corrections_of_held(old, prepared):
        raise OtherDataset(_MISREAD.format(out=job.out), corrected, can_append=False)
    lost = lost_files(job.out, old)
    if lost and not _repair(old, lost, prepared, run, watcher):
        if prepared.cases:
            raise DataError(
                "No case has been appended yet. Run the same command again once that job has ended."
            )
        return None
    if prepared.cases:
        return _write(prepared, run, watcher)
    return old if lost else _up_to_date(old, job, watcher)


def _up_to_date(old: Manifest, job: Job, watcher: Watcher) -> Manifest:
    """With what listing the sources has found this time, since a stray scan changes no fingerprint."""
    clear_leftovers(job.out, old.fingerprint, watcher.announce, all_of_them=False)
    watcher.announce(f"{job.out} is up to date.")
    warnings = {notice.kind: notice for notice in (*old.warnings, *job.notices)}
    if all(notice in old.warnings for notice in job.notices):
        return old
    return old.model_copy(update={"warnings": tuple(warnings.values()), "left_out": job.left_out})


def _repair(old: Manifest, lost: set[str], prepared: Prepared, run: Run, watcher: Watcher) -> bool:
    """Returns whether the job has ended."""
    job, resolved = prepared.job, old.recipe.resolved
    cases = {case.case_id: case for case in (*prepared.cases, *prepared.unchanged)}
    repairs = plan_repairs(lost, read_cases(job.out, old), cases, old.label_dtype)
    probed = Recipe(spacing=resolved.get("spacing"), classes=resolved.get("classes"))
    job = replace(job, fingerprint=old.fingerprint)
    job = job.with_options(spacing=probed.spacing, classes=job.recipe.classes or probed.classes)
    if has_ended := execute_repairs(repairs, job, run, watcher):
        tidy(job.work_dir)
    return has_ended


def _write(prepared: Prepared, run: Run, watcher: Watcher) -> Manifest | None:
    job = prepared.job
    work_dir = job.work_dir
    if job.kind == "volumes" and storage.is_remote(job.out) and not job.append:
        watcher.announce(
            "From a bucket, each patch of these records costs a whole one. With --records tiles it does not."
        )
    if run.overwrite and not storage.stat(work_dir.overwriting):
        delete_surveys(job.out)  # Their files may have been edited in place since.
        storage.write(work_dir.overwriting, b"")
    try:
        has_ended = execute(prepared, run, watcher, write=True)
    except FaultyCases:
        tidy(work_dir)  # The surveys stay, for when the faults are mended.
        raise
    except VoxelbeamError:
        # A build that wins a race deletes the loser's files, so the loser may fail in any way.
        winner, token = current_manifest(job.out)
        if token == job.replaces or not winner:
            mark_stopped(work_dir)
            raise
        tidy(work_dir)
        if winner.fingerprint != job.fingerprint:
            raise lost_race(job.out) from None
        return winner
    if not has_ended:
        return None
    tidy(work_dir)  # The runner's own files, which a job cannot delete from under itself.
    return Manifest.load(job.out)


def _with_job(prepared: Prepared, **changes: Any) -> Prepared:
    return replace(prepared, job=replace(prepared.job, **changes))
