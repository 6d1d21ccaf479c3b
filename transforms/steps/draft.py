"""The manifest, as far as it is known before any shard is written, with each kind of warning said once."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import xxhash

from voxelbeam.errors import Fault, some
from voxelbeam.geometry import Box, same_spacing
from voxelbeam.manifest import CaseRow, Label, Manifest, Notice, Recipes, Split, notice
from voxelbeam.options import option_text
from voxelbeam.transforms.job import REVISION, Job
from voxelbeam.transforms.plausibility.cohort import Outline
from voxelbeam.transforms.scan.plan import only
from voxelbeam.transforms.scan.warning_kinds import WARNING_KINDS
from voxelbeam.transforms.steps.fit import Fit
from voxelbeam.transforms.steps.taken import NameCounts
from voxelbeam.transforms.steps.target_counts import TargetCounts

_NAMES_SHOWN = 5


@dataclass
class RowTotals:
    """What the manifest says of all rows together. It adds up in any order, and grows only with its names."""

    warned: Counter[str] = field(default_factory=Counter)
    """How many cases have each kind of warning."""
    first_warned: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    """The first few of them by name, each with its detail."""
    class_voxels: Counter[int] = field(default_factory=Counter)
    labelled: int = 0
    """The cases with a label that has any weight."""
    unknown_classes: Counter[int] = field(default_factory=Counter)
    missing_channels: Counter[int] = field(default_factory=Counter)
    targets: TargetCounts = field(default_factory=TargetCounts)
    descriptions: NameCounts = field(default_factory=NameCounts)
    structures: NameCounts = field(default_factory=NameCounts)
    cut_voxels: int = 0
    overlap_voxels: int = 0
    shapes: set[tuple[int, int, int, int]] = field(default_factory=set)
    """The stored shapes, but no more once two have shown that they differ."""
    boxes: set[Box | None] = field(default_factory=set)
    contents: int = 0
    """Changes with any case's voxels, grid or names."""

    def add_row(self, row: CaseRow) -> None:
        for kind, detail in row.warnings.items():
            self.warn(kind, row.case_id, detail)
        self.class_voxels.update(row.label_voxels)
        if row.has_label:
            self.labelled += 1
            self.unknown_classes.update(row.unknown_classes)
        self.missing_channels.update(row.missing_channels)
        self.targets.add_row(row)
        for index in range(len(row.scaling)):
            if index not in row.missing_channels:
                self.descriptions.add_case(index, row.descriptions[index : index + 1])
        for index in (row.label_voxels or {}).keys() - {0} | row.structures.keys():
            self.structures.add_case(index, row.structures.get(index, ()))
        self.cut_voxels += row.label_voxels_cut
        self.overlap_voxels += row.overlap_voxels or _format_1_overlap(row)
        self._add_forms([row.shape], [row.box])
        names = row.case_id, row.descriptions, sorted(row.structures.items())
        contents = (names, row.digest, row.grid, row.source and row.source.grid, row.label_values)
        self.contents ^= xxhash.xxh3_128_intdigest(repr(contents).encode())

    def add(self, other: "RowTotals") -> None:
        self.warned.update(other.warned)
        for kind, cases in other.first_warned.items():
            self._keep_first(kind, cases)
        self.class_voxels.update(other.class_voxels)
        self.labelled += other.labelled
        self.unknown_classes.update(other.unknown_classes)
        self.missing_channels.update(other.missing_channels)
        self.targets.add(other.targets)
        self.descriptions.add(other.descriptions)
        self.structures.add(other.structures)
        self.cut_voxels += other.cut_voxels
        self.overlap_voxels += other.overlap_voxels
        self._add_forms(other.shapes, other.boxes)
        self.contents ^= other.contents

    def warn(self, kind: str, case_id: str, detail: str) -> None:
        self.warned[kind] += 1
        self._keep_first(kind, [(case_id, detail)])

    def _keep_first(self, kind: str, cases: Iterable[tuple[str, str]]) -> None:
        self.first_warned[kind] = sorted([*self.first_warned.get(kind, ()), *cases])[:_NAMES_SHOWN]

    def _add_forms(self, shapes: Iterable[tuple[int, int, int, int]], boxes: Iterable[Box | None]) -> None:
        self.shapes.update(shapes if len(self.shapes) < 2 else ())
        self.boxes.update(boxes if len(self.boxes) < 2 else ())


def _format_1_overlap(row: CaseRow) -> int:
    """Release 0.1.0 kept the number only in the warning's detail, as in `12 voxels`."""
    return int(row.warnings["overlap"].split()[0]) if "overlap" in row.warnings else 0


def draft_manifest(
    fit: Fit,
    totals: RowTotals,
    splits: dict[str, Split],
    cases: Sequence[Outline],
    skipped: Sequence[Fault],
    earlier: Manifest | None,
) -> Manifest:
    """`earlier` is the dataset that is appended to."""
    job, cropping = fit.job, fit.cropping
    labels = [label.model_copy(update={"voxels": totals.class_voxels[label.index]}) for label in fit.labels]
    resolved = job.recipe.model_copy(update={"crop": str(cropping.crop)})
    recipes = Recipes(
        asked=job.settings.asked.model_dump(mode="json"), resolved=resolved.model_dump(mode="json")
    )
    spacing = cases[0].spacing
    has_annotated = job.recipe.absent_class == "unknown" or (earlier and earlier.annotated)
    annotated = [totals.labelled - totals.unknown_classes[label.index] for label in labels if has_annotated]
    has_present = job.recipe.missing_channel == "zero" or (earlier and earlier.present)
    present = [len(cases) - totals.missing_channels[n] for n in range(len(fit.channels)) if has_present]
    return Manifest.model_validate(
        {
            "format": max(
                _format(fit, has_lacks=bool(annotated or present)), earlier.format if earlier else 1
            ),
            "kind": job.kind,
            "fingerprint": job.fingerprint,
            "rebuilds": job.rebuilds,
            "revision": earlier.revision if earlier else REVISION,
            "recipe": earlier.recipe if earlier else recipes,
            "dtype": job.recipe.dtype if job.stores_arrays else None,
            "label_dtype": fit.label_dtype,
            "compression": job.recipe.compression,
            "shape": only(totals.shapes),
            "spacing": spacing if all(same_spacing(spacing, case.spacing) for case in cases) else None,
            "box": cropping.shared or (None if cropping.crop.mode == "case" else only(totals.boxes)),
            "grid_shape": cropping.grid_shape if job.stores_arrays else None,
            "channels": fit.channels,
            "labels": labels,
            "ignore_index": np.iinfo(str(fit.label_dtype)).max if fit.ignores else None,
            "annotated": annotated,
            "present": present,
            "descriptions": totals.descriptions.taken_by([channel.name for channel in fit.channels]),
            "structures": totals.structures.taken_by([label.name for label in labels]),
            "targets": [
                t.model_copy(update={"missing": totals.targets.missing[t.name]}) for t in job.targets
            ],
            "splits": splits,
            "split_cutoffs": job.split_cutoffs,
            "cases": f"{job.work_dir.data_folder}/cases.jsonl",
            "skipped": skipped,
            "left_out": job.left_out,
            "warnings": [*_emptied_splits(job, splits), *_notices(fit, totals, labels)],
        }
    )


def _format(fit: Fit, has_lacks: bool) -> int:
    """The lowest whose readers would not misread the dataset.

    Those of format 2 would take what a case lacks for background, validate on a fold's unlabelled cases, and not
    resize new scans. Those of format 1 would take ignored voxels for a class, and call the newer methods damage.
    """
    job = fit.job
    has_unlabelled_folds = job.recipe.folds and job.recipe.unlabelled == "train"
    has_word_lists = any(target.kind == "words" for target in job.targets)
    if job.kind == "tiles" or has_lacks or has_unlabelled_folds or has_word_lists or job.recipe.resize:
        return 3
    return 2 if fit.ignores or any(channel.normalize in ("range", "rgb") for channel in fit.channels) else 1


def _notices(fit: Fit, totals: RowTotals, labels: Sequence[Label]) -> Iterator[Notice]:
    """`labels` have their voxels counted."""
    job, channels = fit.job, fit.channels
    yield from _of_cases(fit, totals)
    yield from job.notices
    yield from totals.targets.notices(job)
    if constant := [c.name for c in channels if c.count and not c.std and c.normalize in ("global", "ct")]:
        yield notice(
            "constant", f"Constant over the train split, so its std is taken as 1: {some(constant)}."
        )
    if gaps := _class_gaps(fit, labels):
        message = f"The classes go up to {labels[-1].index}, but no voxel has {some(gaps)}."
        yield notice("class_gaps", f"{message} Close the gaps with --label-map.")
    if job.recipe.folds and not job.recipe.mean and any(c.normalize in ("global", "ct") for c in channels):
        yield notice(
            "fold_statistics", "The statistics span all folds, so each fold's validation cases count too."
        )


def _emptied_splits(job: Job, splits: dict[str, Split]) -> Iterator[Notice]:
    if emptied := [split for split in job.listed_splits if split not in splits]:
        message = (
            f"Some splits are empty, since all of their cases are faulty and so skipped: {some(emptied)}."
        )
        yield notice("skipped_split", f"{message} Mend those cases, or take them out of the source.")


def _of_cases(fit: Fit, totals: RowTotals) -> Iterator[Notice]:
    crop = str(fit.cropping.crop)
    if fit.job.settings.crop.mode == "auto":
        crop += " (chosen by --crop auto)"
    values = {
        "crop": crop,
        "cut": totals.cut_voxels,
        "overlap": totals.overlap_voxels,
        "as_ct": _as_ct(fit, totals),
    }
    for kind in sorted(totals.warned, key=list(WARNING_KINDS).index):
        warning = WARNING_KINDS[kind]
        cases, details = zip(*totals.first_warned[kind], strict=True)
        yield Notice(
            kind=kind,
            message=warning.message.format_map(values),
            count=totals.warned[kind],
            cases=cases,
            details=details if warning.with_details else (),
        )


def _as_ct(fit: Fit, totals: RowTotals) -> str:
    """The flag that treats the unnamed CTs as such. Only labels let `ct` fit its window."""
    details = [f", {detail}, " for _, detail in totals.first_warned.get("unnamed_ct", ())]
    unnamed = [c for c in fit.channels if any(f", {c.name}, " in detail for detail in details)]
    if any(count for index, count in totals.class_voxels.items() if index):
        return "--normalize " + ",".join("ct" if c in unnamed else c.normalize for c in fit.channels)
    windows = {spec.name: list(spec.clip) for spec in fit.job.settings.channels if spec.clip}
    windows |= {channel.name: [-1000.0, 1000.0] for channel in unnamed}
    return f"--clip {shlex.quote(option_text(windows))}, or a window of your own"


def _class_gaps(fit: Fit, labels: Sequence[Label]) -> list[int]:
    """The classes that exist only because a higher one does."""
    job = fit.job
    if job.settings.inherited.labels or job.recipe.classes:
        return []
    declared = {} if job.recipe.label_map else job.settings.classes.names
    return [label.index for label in labels[1:-1] if not label.voxels and label.index not in declared]
