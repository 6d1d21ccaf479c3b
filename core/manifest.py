"""`manifest.json` and the rows of `cases.jsonl`. `docs/format.md` describes each key."""

import json
import os
import posixpath
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from voxelbeam import storage
from voxelbeam.errors import DataError, Fault, plural
from voxelbeam.geometry import Box, Grid, Shape, Spacing

FORMAT = 3
"""The highest that this release reads. A dataset says the lowest whose readers would not misread it."""
MANIFEST = "manifest.json"
Kind = Literal["volumes", "slices", "tiles", "images"]
Method = Literal["global", "case", "ct", "range", "rgb", "none"]
TargetValue = int | float | tuple[int, ...] | None
"""A word's index, or -1 for none; a number, or the indices of several words, or None for none."""
Unlabelled = Literal["", "background", "train"]
"""What `--unlabelled` has made of a case that came without a label."""


def _inside(path: str) -> str:
    # A replaced dataset's files are deleted by these paths.
    if path.startswith("/") or ".." in path.split("/") or not path.startswith("data-"):
        raise ValueError("this path lies outside the dataset")
    return path


_DataPath = Annotated[str, AfterValidator(_inside)]


def _optional(default: Any) -> Any:
    """A key that is written only where it says something, so that other datasets keep their bytes."""
    return Field(default=default, exclude_if=lambda value: value == default)


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="ignore", defer_build=True)


class Statistics(_Model):
    """Of the voxels that the mask counts, before normalising. `std` is the population's."""

    mean: float
    std: float
    count: int


class Scaling(_Model):
    """A stored voxel is `(clip(x) - shift) / scale`."""

    shift: float = 0.0
    scale: float = 1.0
    clip: tuple[float, float] | None = None


class Channel(Statistics):
    """One channel, with the train split's statistics. With `normalize` case, each case has its `scaling`."""

    name: str
    normalize: Method
    scaling: Scaling
    ct: bool = False
    looks_like_ct: bool = _optional(False)
    """Whether half of its cases or more show Hounsfield units, although it does not count as a CT."""


class Label(_Model):
    """One class. `value` is what it was in the source files: the lowest, where several were merged."""

    index: int
    name: str
    voxels: int
    value: int


class Taken(_Model):
    """What a channel or a class has taken: its series' descriptions, or its structures' names."""

    index: int
    name: str
    """These two are the channel's or the class's."""
    cases: dict[str, int]
    """How many cases have each of the commonest names, which come first."""
    more: int = _optional(0)
    """How many other names there are. The cases' rows have them all."""
    unknown: int = _optional(0)
    """The cases without a name on record: their files have none, or an earlier release stored them."""


class Target(_Model):
    """For each case a number, one of `words`, or any number of them. `missing` counts the cases without a value."""

    name: str
    kind: Literal["number", "word", "words"]
    words: tuple[str, ...] = ()
    missing: int = 0


class LeftOut(_Model):
    """Files under the sources that no case uses, for one reason, with the first few of their paths."""

    reason: str
    count: int
    paths: tuple[str, ...]
    extra: bool = False
    """Whether they are extras beside a case's own files, which give no warning."""


class Shard(_Model):
    path: _DataPath
    records: int
    bytes: int
    crc32c: int
    draws: int | None = _optional(None)


class Split(_Model):
    cases: int
    records: int
    shards: tuple[Shard, ...]


class Notice(_Model):
    """One kind of warning, with how many cases it concerns and the first few."""

    kind: str
    message: str
    count: int = 0
    cases: tuple[str, ...] = ()
    details: tuple[str, ...] = _optional(())
    """What is the matter with each of `cases`, where that differs between them."""

    def __str__(self) -> str:
        if not self.count:
            return self.message
        more = ", …" if self.count > len(self.cases) else ""
        names = [f"{case} ({detail})" for case, detail in zip(self.cases, self.details, strict=False)]
        return f"{self.message}\n    {plural(self.count, 'case')}: {', '.join(names or self.cases)}{more}"


def notice(kind: str, message: str, cases: Sequence[str] = ()) -> Notice:
    return Notice(kind=kind, message=message, count=len(cases), cases=tuple(cases[:5]))


class Recipes(_Model):
    """Plain JSON rather than `Recipe`s, so that options of a later release do not stop a reader."""

    asked: dict[str, Any]
    resolved: dict[str, Any]


class SourceGrid(_Model):
    """The file that `restore` writes for: the label's, or the first image's where there is none.

    `axes` is nibabel's orientation array from this file's (i, j, k) to the oriented ones. `masks` is how
    many the label file is made of: 0 if it holds indices, and None without one.
    """

    format: str
    grid: Grid
    axes: tuple[tuple[int, int], ...] = ((0, 1), (1, 1), (2, 1))
    masks: int | None = None
    header: dict[str, Any] = _optional({})
    """What else its format needs to write a label as that file is written."""


class TilesPlace(_Model):
    """Where a case's tiles lie in its shard, so that a reader need not look for them."""

    start: Annotated[int, Field(gt=0, lt=1 << 62)]
    head_bytes: Annotated[int, Field(gt=0, lt=1 << 31)]
    stamp: Annotated[int, Field(ge=0, lt=1 << 62)]
    """The number of the head's frame, from which the tiles' frames count on."""
    depth: int
    types: tuple[str, ...]
    """These two are the head's too. A TensorFlow graph must know them before it reads."""


class CaseRow(_Model):
    """One line of `cases.jsonl`."""

    case_id: str
    subject: str
    split: str
    shape: tuple[int, int, int, int]
    shard: str
    first_record: int
    records: int
    duplicates: int | None = None
    files: tuple[str, ...] = ()
    identity: str = ""
    digest: str = ""
    source: SourceGrid | None = None
    grid: Grid | None = None
    box: Box | None = None
    statistics: tuple[Statistics, ...] = ()
    scaling: tuple[Scaling, ...] = ()
    label_voxels: dict[int, int] | None = None
    label_voxels_cut: int = 0
    ignored_voxels: int = _optional(0)
    overlap_voxels: int = _optional(0)
    label_values: dict[int, int] = _optional({})
    """The classes whose value in this case's source is not that of `Manifest.labels`, with its own."""
    descriptions: tuple[str, ...] = _optional(())
    """What each channel's file calls it, if any does."""
    structures: dict[int, tuple[str, ...]] = _optional({})
    """The names of the structures that each class has taken."""
    targets: dict[str, TargetValue] = _optional({})
    unlabelled: Unlabelled = _optional("")
    unknown_classes: tuple[int, ...] = _optional(())
    """Those that nobody annotated in this case."""
    missing_channels: tuple[int, ...] = _optional(())
    stratum: tuple[str, ...] = _optional(())
    """What its subject counts as in each column of `--stratify`."""
    warnings: dict[str, str] = {}
    tiles: TilesPlace | None = _optional(None)
    revision: int = _optional(0)
    """As `Manifest.revision`, where the case was appended by a build that knew of more corrections."""

    @property
    def has_label(self) -> bool:
        """That of an `--unlabelled train` case only stands in for one."""
        return self.label_voxels is not None and self.unlabelled != "train"


class Manifest(_Model):
    """A finished dataset, as its `manifest.json` describes it."""

    format: int = 1
    kind: Kind
    fingerprint: str
    rebuilds: int = _optional(0)
    """How often `--overwrite` has built it again from files of the same sizes and times."""
    revision: int = _optional(0)
    """Which corrections to reading sources its build knew of. Release 0.1.0 knew of none."""
    recipe: Recipes
    dtype: Literal["float32", "float16", "bfloat16"] | None
    label_dtype: Literal["uint8", "uint16"] | None
    compression: Literal["none", "gzip"]
    shape: tuple[int, int, int, int] | None
    spacing: Spacing | None
    box: Box | None
    grid_shape: Shape | None = None
    channels: tuple[Channel, ...]
    labels: tuple[Label, ...]
    ignore_index: int | None = _optional(None)
    """What a stored label holds where nobody annotated: the highest value of `label_dtype`."""
    annotated: tuple[int, ...] = _optional(())
    """With `--absent-class unknown`, how many cases have each class annotated."""
    present: tuple[int, ...] = _optional(())
    """With `--missing-channel zero`, how many cases have each channel."""
    descriptions: tuple[Taken, ...] = _optional(())
    structures: tuple[Taken, ...] = _optional(())
    """For each channel, and each class, that has taken any."""
    targets: tuple[Target, ...] = _optional(())
    splits: dict[str, Split]
    split_cutoffs: tuple[tuple[str, str], ...] = ()
    cases: _DataPath
    skipped: tuple[Fault, ...] = ()
    left_out: tuple[LeftOut, ...] = _optional(())
    warnings: tuple[Notice, ...] = ()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Manifest":
        """Read the manifest at `path`, or in that folder, local or `gs://`."""
        resolved = storage.resolve(os.fspath(path))
        file = resolved if _is_manifest(path) else storage.join(resolved, MANIFEST)
        found = storage.snapshot(file)
        if found is None:
            raise DataError(f"There is no dataset at {path}: {file} is missing. Run voxelbeam build first.")
        return parse_manifest(found.data, file)


def dataset_folder(path: str | os.PathLike[str]) -> str:
    """A dataset may be named by its folder or by its manifest."""
    return storage.resolve((posixpath.dirname(path) or ".") if _is_manifest(path) else os.fspath(path))


def _is_manifest(path: str | os.PathLike[str]) -> bool:
    """One that travels with a model may have another name."""
    text = os.fspath(path)
    return posixpath.basename(text) == MANIFEST or bool(
        text.endswith(".json") and storage.stat(storage.resolve(text))
    )


def current_manifest(out: str) -> tuple[Manifest | None, str | None]:
    """The dataset at OUT, if there is one, and the token by which it may be replaced."""
    path = storage.join(out, MANIFEST)
    found = storage.snapshot(path)
    return (parse_manifest(found.data, path), found.token) if found else (None, None)


def parse_manifest(data: bytes, file: str) -> Manifest:
    try:
        document = json.loads(data)
        if document["format"] > FORMAT:
            raise DataError(
                f"{file} has format {document['format']}, and this voxelbeam reads up to {FORMAT}. "
                "Upgrade voxelbeam."
            )
        return Manifest.model_validate(document)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DataError(f"{file} is damaged, or is not a voxelbeam manifest: {_first(error)}.") from None


def read_cases(folder: str, manifest: Manifest) -> Iterator[CaseRow]:
    """The rows of `cases.jsonl`. Those of one shard stand together, in the order of its records."""
    path = storage.join(folder, manifest.cases)
    number = 0
    with storage.open(path) as lines:
        for number, line in enumerate(lines, start=1):
            try:
                yield CaseRow.model_validate_json(line)
            except ValidationError as error:
                raise DataError(f"{path} is damaged at line {number}: {_first(error)}.") from None
    expected = sum(split.cases for split in manifest.splits.values())
    if number != expected:
        raise DataError(f"{path} is damaged: it lists {number:,} cases, and the manifest {expected:,}.")


def all_shards(manifest: Manifest) -> list[Shard]:
    return [shard for split in manifest.splits.values() for shard in split.shards]


def folds_of(manifest: Manifest) -> dict[str, str]:
    """The splits that are folds, each with its number."""
    return {name: name.removeprefix("fold") for name in manifest.splits if name.startswith("fold")}


def _first(error: Exception) -> str:
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        return " ".join([*map(str, problem["loc"]), problem["msg"].lower()])
    return f"it has no {error}" if isinstance(error, KeyError) else str(error)
