"""Why a dataset at OUT is not the one that a command would build."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

from voxelbeam.errors import BadFile, DataError, plural, some
from voxelbeam.geometry import same_spacing
from voxelbeam.manifest import Manifest, all_shards, read_cases
from voxelbeam.options import flag, option_text
from voxelbeam.pipelines.inheritance import stored_options
from voxelbeam.pipelines.preparation import Prepared
from voxelbeam.recipe import OPTIONS
from voxelbeam.threads import HEADERS_AT_ONCE, in_order
from voxelbeam.transforms.case import Case, Correction
from voxelbeam.transforms.formats import FORMATS, open_scan
from voxelbeam.transforms.job import REVISION, Job
from voxelbeam.transforms.scan.reader import misread_structures
from voxelbeam.transforms.scan.settings import ScanSettings
from voxelbeam.transforms.steps.probe import Headers, needs_probe, probe_cases, settle

_OTHER_FILES = "With a file of another name, size or modification time"
_OTHER_SPLIT = "In another split"
# A manifest holds a skipped case's fault as text alone. This is release 0.1.0's, whatever the message is now.
_FIRST_OVERFLOW_WORDS = "cannot hold that"


def corrections(old: Manifest, job: Job, cases: Sequence[Case]) -> list[str]:
    """What this release does otherwise with the same files than the one that built `old` from `cases`."""
    of_fit = [*_corrected_fit(old, job)] if old.revision < 1 else []
    return [*of_fit, *_corrected_probe(old, job, cases), *_corrected_cases(old, job, cases)]


def corrections_of_held(old: Manifest, prepared: Prepared) -> list[str]:
    """For appending: those of the cases that an earlier release stored, under their names or from their files."""
    if old.revision >= REVISION:
        return []
    names: set[str] = set()
    paths: set[str] = set()
    with suppress(DataError):
        for row in read_cases(prepared.job.out, old):
            if row.revision < REVISION:
                names.add(row.case_id)
                paths.update(row.files[:1])
    held = [
        case
        for case in (*prepared.unchanged, *prepared.cases)
        if case.case_id in names or any(file.path in paths for file in case.files)
    ]
    return corrections(old, replace(prepared.job, append=True), held)


def _corrected_fit(old: Manifest, job: Job) -> Iterator[str]:
    spacing = job.settings.inherited.spacing if job.recipe.fit_from and not job.append else None
    if spacing and not same_spacing(spacing, old.spacing) and _has_spacings(job.out, old):
        yield "--fit-from now stores scans at the first dataset's spacing."
    scaled = (
        any(channel.normalize != "none" for channel in old.channels) and not job.settings.inherited.channels
    )
    if scaled and any(_FIRST_OVERFLOW_WORDS in fault.cause for fault in old.skipped):
        yield "A case that --skip-bad leaves out no longer counts in the box and the statistics."


def _corrected_probe(old: Manifest, job: Job, cases: Sequence[Case]) -> Iterator[str]:
    if old.revision >= 2 or job.append or not old.skipped or not needs_probe(job):
        return
    skipped, headers = {fault.case_id for fault in old.skipped}, Headers()
    sound = (case for case in cases if case.case_id not in skipped)
    for found in in_order(lambda case: probe_cases([case], job), sound, HEADERS_AT_ONCE):
        headers.add(found)
    settled = settle(headers, job).recipe.model_dump(mode="json")
    if any(settled[name] != old.recipe.resolved.get(name) for name in ("spacing", "classes")):
        yield "A case that --skip-bad leaves out no longer counts in the median spacing and the classes."


def _corrected_cases(old: Manifest, job: Job, cases: Sequence[Case]) -> list[str]:
    if old.revision >= REVISION:
        return []
    concerned = defaultdict(list)
    misread = in_order(lambda case: _misread(case, job.settings), cases, HEADERS_AT_ONCE)
    for case, found in zip(cases, misread, strict=True):
        for sentence in _newer(old, found):
            concerned[sentence].append(case.case_id)
    return [f"{sentence} ({_cases(names)})" for sentence, names in concerned.items()]


def _newer(old: Manifest, found: Iterable[Correction]) -> list[str]:
    return [correction.sentence for correction in found if correction.revision > old.revision]


def differences(old: Manifest, prepared: Prepared) -> list[str]:
    """Each way in which the options or the sources differ from those that `old` was built from."""
    found = [*_of_options(old, prepared.job)]
    with suppress(DataError):  # Without its rows, only the options can be compared.
        found += _of_cases(old, prepared, compare_splits=not found)
    corrected = [*_newer(old, prepared.corrections), *_corrected_cases(old, prepared.job, prepared.cases)]
    found += [f"This release corrects how the source is read: {text}" for text in corrected]
    if len({shard.path.partition("/")[0] for shard in all_shards(old)}) > 1:
        found.append("It has been appended to, so only a command with --append finds it up to date.")
    if not found and prepared.job.settings.inherited.fingerprint:
        found.append("The dataset that it was fitted from has changed.")
    return found or ["What the source declares, such as the names of its classes, has changed."]


def _of_options(old: Manifest, job: Job) -> Iterator[str]:
    was_asked, was = stored_options(old)
    asked, now = job.settings.asked.model_dump(mode="json"), job.recipe.model_dump(mode="json")
    for name, option in OPTIONS.items():
        if name == "layout" and {was[name], now[name]} == {"brats", "folders"}:
            continue
        settled_later = asked[name] == was_asked[name] and name in ("crop", "spacing", "classes")
        same_file = option.is_path and bool(was[name]) == bool(now[name])  # What it says is compared by case.
        if repr(was[name]) != repr(now[name]) and not settled_later and not same_file:
            yield f"{flag(name)} was {option_text(was[name])}, and is now {option_text(now[name])}."


def _of_cases(old: Manifest, prepared: Prepared, *, compare_splits: bool) -> Iterator[str]:
    new = {case.case_id: case for case in prepared.cases}
    changes = defaultdict(list)
    for row in read_cases(prepared.job.out, old):
        case = new.pop(row.case_id, None)
        if case is None:
            changes["Gone from the source"].append(row.case_id)
            continue
        if case.identity != row.identity:
            changes[_OTHER_FILES].append(row.case_id)
        if case.subject != row.subject:
            changes["With another subject"].append(row.case_id)
        if case.split != row.split:
            changes[_OTHER_SPLIT].append(row.case_id)
        if case.targets != row.targets:
            changes["With other targets"].append(row.case_id)
        if compare_splits and case.stratum != row.stratum:
            changes["With other values to stratify by"].append(row.case_id)
    skipped = {fault.case_id for fault in old.skipped}
    changes["New in the source"] = [name for name in new if name not in skipped]
    if not any(changes.values()):
        changes["Skipped before, and perhaps changed since"] = [name for name in new if name in skipped]
    if not compare_splits or changes["New in the source"] or changes["Gone from the source"]:
        changes.pop(_OTHER_SPLIT, None)  # That follows from the rest.
    return (f"{title}: {_cases(names)}." for title, names in changes.items() if names)


def _misread(case: Case, settings: ScanSettings) -> list[Correction]:
    found = set(misread_structures(case, settings))
    for source in case.sources:
        found.update(source.corrections)
        # Only a format with suffixes has a header that is quick to read.
        if source.format in FORMATS and FORMATS[source.format].suffixes:
            with ExitStack() as files, suppress(BadFile):
                found.update(open_scan(source, files, settings.recipe).find_corrections())
    return sorted(found)


def _has_spacings(out: str, old: Manifest) -> bool:
    return any(row.grid and row.grid.spacing for row in read_cases(out, old))


def _cases(names: Sequence[str]) -> str:
    return f"{plural(len(names), 'case')}, {some(sorted(names))}"
