"""The part of a dataset that a reader is asked for: its splits or folds, their shards and their cases."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from voxelbeam import storage
from voxelbeam.dataset import checks
from voxelbeam.dataset.shards import ShardFile
from voxelbeam.errors import DataError, UsageError, nearest, plural, some
from voxelbeam.geometry import Grid, Shape, shape_text, triple
from voxelbeam.manifest import Manifest, Shard, TargetValue, TilesPlace, dataset_folder, folds_of, read_cases
from voxelbeam.storage import Path
from voxelbeam.tiles.head import are_known


class CaseEntry(NamedTuple):
    """The little that readers need of a row of `cases.jsonl`, since there may be 100,000. They sort as stored."""

    shard: int
    first_record: int
    records: int
    row: int
    case_id: str
    record_shape: Shape
    duplicates: int
    labelled: bool
    ignored_voxels: int
    subject: str
    split: str
    grid: Grid | None
    origin: Shape
    """Where its first voxel lies on `grid`."""
    targets: dict[str, TargetValue]
    is_weightless: bool
    """Whether it came without a label, and trains with weight 0."""
    unknown_classes: tuple[int, ...]
    missing_channels: tuple[int, ...]
    tiles: TilesPlace | None


@dataclass(frozen=True)
class Selection:
    """One split of a dataset, or several read as one."""

    folder: str
    manifest: Manifest
    splits: tuple[str, ...]
    validates: bool = False
    """Whether these were asked for as `validation`, which leaves out the cases that only train."""
    only: frozenset[str] | None = None
    """The cases that were asked for, if any were."""

    @classmethod
    def open(
        cls, path: Path, split: str | Sequence[str], fold: int | None, *, pictures: bool = False
    ) -> Self:
        manifest = Manifest.load(path)
        if pictures != (manifest.kind == "images"):
            loader = "train_input, eval_input or predict" if pictures else "image_input"
            raise UsageError(f"{path} holds {manifest.kind}. Read it with {loader}.")
        selection = cls(dataset_folder(path), manifest, ()).of_split(split, fold)
        selection.check_sizes()
        return selection

    def of_split(self, split: str | Sequence[str], fold: int | None) -> Self:
        """The arguments `split` and `fold`."""
        splits, names = _choose_splits(self.manifest, split, fold), checks.listed(split)
        return self._narrowed(splits=splits, validates="validation" in names and "train" not in names)

    def of_cases(self, cases: Iterable[str] | None, name: str = "cases") -> Self:
        """The argument `cases`, or another of this `name` that lists some."""
        if cases is None:
            return self
        asked = checks.listed(cases)
        if not asked or not all(isinstance(case_id, str) for case_id in asked):
            raise UsageError(f"{name} must name at least one case, each by its id as cases() lists it.")
        narrowed = self._narrowed(only=frozenset(map(str, asked)))
        if others := sorted(set(asked) - {case.case_id for case in narrowed.chosen}):
            splits = {row.case_id: row.split for row in read_cases(self.folder, self.manifest)}
            if unknown := [case_id for case_id in others if case_id not in splits]:
                own = [case.case_id for case in self.chosen]
                raise UsageError(
                    f"{name}: {self.folder} has no case {some(map(repr, unknown))}.{nearest(unknown[0], own)}"
                )
            raise UsageError(
                f"{name}: {some(f'{case_id} ({splits[case_id]})' for case_id in others)} cannot be drawn from "
                f"{some(self.splits)}. Leave them out, or name their split too."
            )
        return narrowed

    def _narrowed(self, **choice: Any) -> Self:
        """A part of this one. If this has read its `cases`, the part takes its own from them."""
        part = replace(self, **choice)
        if "cases" in vars(self):
            numbers, paths = {path: number for number, path in enumerate(part.paths)}, self.paths
            own = (case for case in self.cases if paths[case.shard] in numbers)
            vars(part)["cases"] = sorted(case._replace(shard=numbers[paths[case.shard]]) for case in own)
        return part

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle names the dataset, and so does not grow with it."""
        return _reopened, (self.folder, self.manifest.fingerprint, self.splits, self.validates, self.only)

    @cached_property
    def shards(self) -> list[Shard]:
        return [shard for name in self.splits for shard in self.manifest.splits[name].shards]

    @cached_property
    def paths(self) -> list[str]:
        return [storage.join(self.folder, shard.path) for shard in self.shards]

    @cached_property
    def files(self) -> list[ShardFile]:
        return [ShardFile(self.folder, self.manifest, shard) for shard in self.shards]

    @cached_property
    def cases(self) -> list[CaseEntry]:
        """All that the shards hold, in the order of their records."""
        numbers = {shard.path: number for number, shard in enumerate(self.shards)}
        cases = [
            CaseEntry(
                shard=numbers[row.shard],
                first_record=row.first_record,
                records=row.records,
                row=line,
                case_id=row.case_id,
                record_shape=(row.shape[0] // row.records, row.shape[1], row.shape[2]),
                duplicates=1 if row.duplicates is None else row.duplicates,
                labelled=row.label_voxels is not None,
                ignored_voxels=row.ignored_voxels,
                subject=row.subject,
                split=row.split,
                grid=row.grid,
                origin=row.box.start if row.box else (0, 0, 0),
                targets=row.targets,
                is_weightless=row.unlabelled == "train",
                unknown_classes=row.unknown_classes,
                missing_channels=row.missing_channels,
                tiles=row.tiles,
            )
            for line, row in enumerate(read_cases(self.folder, self.manifest))
            if row.shard in numbers
        ]
        listed: Counter[int] = Counter()
        for case in cases:
            listed[case.shard] += case.records
        table = storage.join(self.folder, self.manifest.cases)
        if wrong := [shard.path for n, shard in enumerate(self.shards) if listed[n] != shard.records]:
            raise DataError(f"{table} is damaged: it and the manifest disagree about {some(wrong)}.")
        if wrong := [case.case_id for case in cases if not self._has_its_tiles(case)]:
            raise DataError(f"{table} is damaged: it does not describe the tiles of {some(wrong)}.")
        return sorted(cases)

    @cached_property
    def chosen(self) -> list[CaseEntry]:
        """Those of `cases` that a reader gives."""
        return list(filter(self.takes, self.cases))

    def takes(self, case: CaseEntry) -> bool:
        is_asked_for = self.only is None or case.case_id in self.only
        return is_asked_for and case.split in self.splits and not (self.validates and case.is_weightless)

    @cached_property
    def labelled(self) -> bool:
        """Whether every case has a label. Only test cases may lack one in a labelled dataset."""
        if self.manifest.label_dtype is None:
            return False
        return "test" not in self.splits or all(case.labelled for case in self.cases)

    def warn_of_dropped_labels(self) -> None:
        """For a reader that gives no labels unless every case has one. The warning points at its caller."""
        if not self.labelled and any(case.labelled for case in self.cases):
            lacking = [case.case_id for case in self.cases if not case.labelled]
            warnings.warn(
                f"The patches of {some(self.splits)} have no labels, though some of the cases do, since the split "
                f"test has {plural(len(lacking), 'case')} without one: {some(lacking)}. For labels, leave test out.",
                stacklevel=3,
            )

    @property
    def record_shape(self) -> Shape | None:
        """The shape of every record, where the manifest alone tells it."""
        if self.manifest.shape is None:
            return None
        depth, height, width = triple(self.manifest.shape[:3])
        return 1 if self.manifest.kind == "slices" else depth, height, width

    def patch_sides(self, patch: Sequence[int] | None) -> tuple[int, ...]:
        """The argument `patch` of a reader that cuts each patch from one record."""
        sides = self.whole_record() if patch is None else checks.sides("patch", patch, "dhw", "hw")
        if self.manifest.kind == "slices" and len(sides) == 3 and sides[0] > 1:
            demand = "each record is one slice. Give (h, w), or build with --records volume."
            raise checks.refusal("patch", sides, demand)
        return sides

    def whole_record(self) -> tuple[int, ...]:
        """The patch that `patch=None` stands for."""
        shapes = {self.record_shape} if self.record_shape else {case.record_shape for case in self.chosen}
        if len(shapes) > 1:
            found = some(map(shape_text, sorted(shapes)))
            raise checks.refusal("patch", None, f"the records differ in shape ({found}). Give a patch.")
        return shapes.pop()[1:] if self.manifest.kind == "slices" else shapes.pop()

    def _has_its_tiles(self, case: CaseEntry) -> bool:
        if self.manifest.kind != "tiles" or case.tiles is None:
            return self.manifest.kind != "tiles" and case.tiles is None
        return are_known(case.tiles.types, len(self.manifest.channels), case.tiles.depth)

    def check_sizes(self) -> None:
        """Raise a `DataError` that names the shards that are missing or of another size, from one listing."""
        folders = {storage.join(self.folder, shard.path.split("/")[0]) for shard in self.shards}
        sizes = {entry.path: entry.size for folder in folders for entry in storage.walk(folder)}
        faults = [
            f"{path} has {sizes[path]:,} bytes instead of {shard.bytes:,}"
            if path in sizes
            else f"{path} is missing"
            for path, shard in zip(self.paths, self.shards, strict=True)
            if sizes.get(path) != shard.bytes
        ]
        if faults:
            raise DataError(
                f"{plural(len(faults), 'shard')} cannot be read: {some(faults)}. "
                "Copy or build the dataset again; voxelbeam verify lists all damage."
            )


def _reopened(folder: str, fingerprint: str, *choice: Any) -> Selection:
    manifest = Manifest.load(folder)
    if manifest.fingerprint != fingerprint:
        raise DataError(f"{folder} was built again, or appended to, since it was opened. Open it again.")
    return Selection(folder, manifest, *choice)


def _choose_splits(manifest: Manifest, split: str | Sequence[str], fold: int | None) -> tuple[str, ...]:
    """With a fold, `validation` means that fold, and `train` the others, with any cases that train with every fold."""
    choices = {name: [name] for name in manifest.splits}
    folds = folds_of(manifest)
    numbers = ", ".join(folds.values())
    names = checks.listed(split)
    if fold is not None:
        if not folds:
            raise checks.refusal("fold", fold, "this dataset has no folds. Build it with --folds.")
        if not checks.is_whole(fold) or f"fold{fold}" not in folds:
            raise checks.refusal("fold", fold, f"choose from {numbers}.")
        choices["validation"] = [f"fold{fold}"]
        choices["train"] = [name for name in folds if name != f"fold{fold}"] + choices.get("train", [])
    elif folds and any(name in names for name in ("train", "validation")):
        raise checks.refusal("split", split, f"this dataset has folds. Give fold=, one of {numbers}.")
    if "validation" in names and "validation" not in choices:
        raise checks.refusal(
            "split", split, "this dataset has no validation cases. Build it with --validation."
        )
    chosen = [part for name in names for part in choices[checks.one_of("split", name, choices)]]
    if not chosen:
        raise checks.refusal("split", split, f"that is no case. Choose from {', '.join(manifest.splits)}.")
    return tuple(dict.fromkeys(chosen))
