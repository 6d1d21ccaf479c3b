"""All that the driver does before the graph: find the cases, split them, and settle the job."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from voxelbeam.errors import DataError, UsageError
from voxelbeam.manifest import Kind, LeftOut, Manifest, Notice, notice
from voxelbeam.pipelines.fingerprint import fingerprint_of, identity_of
from voxelbeam.pipelines.inheritance import HeldCase, Inheritance
from voxelbeam.pipelines.settings import find_cases, has_structures
from voxelbeam.recipe import Recipe
from voxelbeam.sources.accounting import account_for_dropped
from voxelbeam.sources.collection import Collection
from voxelbeam.sources.doubts import with_doubts
from voxelbeam.sources.file_map import FileMap, map_here
from voxelbeam.sources.labels import counts_structures, missing_label, with_labels_agreed
from voxelbeam.sources.metadata import Metadata
from voxelbeam.sources.splits import assign_splits
from voxelbeam.sources.targets import attach_targets
from voxelbeam.storage import common_folder
from voxelbeam.threads import HEADERS_AT_ONCE, in_order
from voxelbeam.transforms.case import Case, Correction
from voxelbeam.transforms.job import Job
from voxelbeam.transforms.scan.reader import lacks_wanted_structures
from voxelbeam.transforms.scan.settings import ScanSettings

_PATHS_KEPT = 20
_KIND_OF_RECORDS: dict[str, Kind] = {"volume": "volumes", "slices": "slices", "tiles": "tiles"}


@dataclass(frozen=True)
class Prepared:
    job: Job
    cases: list[Case]
    """Those to survey. Running the graph uses the list up."""
    unchanged: list[Case]
    """When appending: those that the dataset holds already, from the same files."""
    left_out: tuple[LeftOut, ...]
    """With all of their paths, where the job has the first few."""
    corrections: tuple[Correction, ...]
    """Each way in which an earlier release read this layout wrongly."""


def prepare(
    sources: Sequence[object],
    out: str,
    asked: Recipe,
    appended_to: Manifest | None = None,
    map_files: FileMap = map_here,
) -> Prepared:
    inheritance = Inheritance.resolve(asked, out, appended_to)
    collection, settings = find_cases(sources, asked, inheritance, map_files)
    return prepare_cases(collection, settings, inheritance, out, append=appended_to is not None)


def prepare_cases(
    collection: Collection, settings: ScanSettings, inheritance: Inheritance, out: str, append: bool = False
) -> Prepared:
    """The rest of `prepare`, once the cases are found."""
    asked, recipe, inherited = settings.asked, settings.recipe, settings.inherited
    held_splits = {split for _, split in inheritance.splits.cases.values()} if inheritance.splits else set()
    cases = with_labels_agreed(collection.cases, held_splits, bool(inherited.labels))
    has_named_classes = recipe.classes and not (inherited.labels and inherited.takes_all_structures)
    if counts_structures(recipe) and has_named_classes and has_structures(cases):
        cases = _with_unwanted_structures(cases, settings)
    metadata = Metadata(recipe, collection.tables)
    assignment = assign_splits(cases, recipe, inheritance.splits, asked, metadata)
    if not (assignment.cases or append):
        raise DataError(f"No case is left: all are {assignment.dropped[0].reason}.")
    cases = with_doubts(assignment.cases, collection, recipe, inheritance.held)
    collection = account_for_dropped(collection, assignment.dropped, cases)
    targeted = attach_targets(cases, metadata, inherited.targets)
    changed = _changed_targets(targeted.cases, inheritance.held)
    cases, unchanged = _identified(targeted.cases, inheritance.held)
    job = Job(
        out=out,
        fingerprint=fingerprint_of(recipe, collection.classes, collection.fill, cases, inherited.fingerprint),
        kind="images" if collection.kind == "images" else _KIND_OF_RECORDS[recipe.records],
        settings=settings,
        split_cutoffs=assignment.cutoffs,
        listed_splits=assignment.splits,
        notices=(*collection.notices, *assignment.notices, *targeted.notices, *changed),
        left_out=tuple(
            left.model_copy(update={"paths": left.paths[:_PATHS_KEPT]}) for left in collection.accounts
        ),
        targets=tuple(targeted.targets),
        has_structures=has_structures(cases),
        append=append,
    )
    return Prepared(job, cases, unchanged, collection.accounts, collection.corrections)


def _with_unwanted_structures(cases: Sequence[Case], settings: ScanSettings) -> list[Case]:
    """With those as unlabelled whose labels have no wanted structure. The splits depend on it, so it cannot wait."""
    lacking = in_order(lambda case: lacks_wanted_structures(case, settings), cases, HEADERS_AT_ONCE)
    cause = "It has no structure that --classes matches."
    marked = [
        replace(case, no_label=missing_label(case.labels[0].file.path, cause)) if lacks else case
        for case, lacks in zip(cases, lacking, strict=True)
    ]
    if not settings.inherited.labels and all(case.no_label for case in marked):
        example = next(case.labels[0].file.path for case in marked if case.labels)
        raise UsageError(
            f"--classes matches no structure of any case. Check it against the names in {example}."
        )
    return marked


def _identified(cases: Sequence[Case], held: dict[str, HeldCase]) -> tuple[list[Case], list[Case]]:
    """The cases to survey, and those that the dataset holds unchanged."""
    base = common_folder(file.path for case in cases for file in case.files)
    to_survey: list[Case] = []
    unchanged: list[Case] = []
    listed = {case.case_id for case in cases} if held else set()
    unlisted = {known.paths: known for case_id, known in held.items() if case_id not in listed}
    for case in cases:
        known = held.get(case.case_id) or (unlisted.get(hash(case.recorded_paths)) if unlisted else None)
        case = replace(case, identity=identity_of(case, base), stored=known.voxels if known else None)
        is_unchanged = known and known.identity == case.identity and not case.faults
        (unchanged if is_unchanged else to_survey).append(case)
    return to_survey, unchanged


def _changed_targets(cases: Sequence[Case], held: dict[str, HeldCase]) -> list[Notice]:
    changed = [
        case.case_id for case in cases if case.case_id in held and held[case.case_id].targets != case.targets
    ]
    message = "Some cases that the dataset holds now have other targets. It keeps the old: use --overwrite for the new."
    return [notice("known_targets", message, changed)] if changed else []
