"""Whole cases as arrays."""

import io
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray
from PIL import Image, JpegImagePlugin, PngImagePlugin

from voxelbeam import schema
from voxelbeam.dataset.record import Record
from voxelbeam.dataset.selection import CaseEntry, Selection
from voxelbeam.dataset.shards import ShardFile
from voxelbeam.geometry import Affine, Box, Shape, Spacing
from voxelbeam.manifest import Manifest, Target, TargetValue
from voxelbeam.records import numpy_dtype, parse_example, read_records
from voxelbeam.targets import target_array


@dataclass(frozen=True, eq=False)
class StoredCase:
    """One whole case, as it is stored: oriented, resampled, cropped and normalised.

    Attributes:
        case_id: Its name.
        image: float32 `[D, H, W, C]`. A picture is `[1, H, W, 3]`, from 0 to 255.
        label: Class indices `[D, H, W]`, of the manifest's `label_dtype`. None where the case has no label.
        weight: float32 `[D, H, W]`: 0 where nobody annotated, and `label` holds class 0; elsewhere 1.
            None unless the dataset has an ignored label, or was built with `--unlabelled train`.
        spacing: In mm along D, H, W. None where the source does not say.
        affine: From (W, H, D, 1) indices of these arrays to NIfTI's world, which makes it the affine of
            `label.T`. None where the source does not say.
        subject: Whose scan it is.
        split: Such as `train` or `fold0`.
        targets: By name, each target's number, the index of its word, or float32 `[words]` with 1 for each that it
            lists. A missing one is NaN, or -1 for a word.
        background: float32 `[C]`: what pads each channel. None for a picture.
        annotated: float32 `[K]`: 0 for each class that nobody annotated here. None unless the dataset was built
            with `--absent-class unknown`, and the case has a label.
        present: float32 `[C]`: 0 for each channel that it lacks. None unless built with `--missing-channel zero`.
    """

    case_id: str
    image: NDArray[np.float32] = field(repr=False)
    label: NDArray[Any] | None = field(repr=False)
    weight: NDArray[np.float32] | None = field(repr=False)
    spacing: Spacing | None
    affine: NDArray[np.float64] | None = field(repr=False)
    subject: str
    split: str
    targets: Mapping[str, Any]
    background: NDArray[np.float32] | None = field(default=None, repr=False)
    annotated: NDArray[np.float32] | None = field(default=None, repr=False)
    present: NDArray[np.float32] | None = field(default=None, repr=False)


class CaseArrays(NamedTuple):
    """A case's records, stacked. `label` still holds the manifest's `ignore_index`."""

    image: NDArray[Any]
    label: NDArray[Any] | None
    origin: Shape
    background: NDArray[Any]


def read_case(manifest: Manifest, file: ShardFile, entry: CaseEntry) -> StoredCase:
    label = weight = affine = background = None
    if manifest.kind == "images":
        image = _picture_pixels(manifest, file, entry)
    else:
        with file.records(entry.first_record, entry.records, entry.tiles) as records:
            voxels = stack(records, entry.case_id, entry.records, np.float32)
        background = voxels.background.astype(np.float32)
        image = with_background(voxels.image, background)
        if voxels.label is not None:
            label = voxels.label
            if manifest.ignore_index is not None:
                weight = np.empty(label.shape, np.float32)
                weigh(label, weight, manifest.ignore_index, entry)
        affine = affine_from(entry.grid.affine if entry.grid else None, voxels.origin)
    return StoredCase(
        entry.case_id,
        image,
        label,
        weight,
        entry.grid.spacing if entry.grid else None,
        affine,
        entry.subject,
        entry.split,
        {target.name: _plain_value(target, entry.targets.get(target.name)) for target in manifest.targets},
        background,
        _annotated_classes(manifest, entry) if entry.labelled else None,
        present_channels(manifest, entry.missing_channels),
    )


def each_case(
    selection: Selection, entries: Sequence[CaseEntry], with_labels: bool = True
) -> Iterator[tuple[CaseEntry, CaseArrays]]:
    """Some of `selection.cases`, in their order and their stored type. Neighbours in a shard are read in one go."""
    dtype = numpy_dtype(str(selection.manifest.dtype))
    for run in _neighbours(entries):
        first, count = run[0], sum(entry.records for entry in run)
        with selection.files[first.shard].records(first.first_record, count, first.tiles) as records:
            for entry in run:
                yield entry, stack(records, entry.case_id, entry.records, dtype, with_labels)


def _neighbours(entries: Sequence[CaseEntry]) -> list[list[CaseEntry]]:
    """A gzipped shard is inflated from its start for each run. Tiles are found by their own row."""
    runs: list[list[CaseEntry]] = []
    following = None
    for entry in entries:
        if entry.tiles or (entry.shard, entry.first_record) != following:
            runs.append([])
        runs[-1].append(entry)
        following = entry.shard, entry.first_record + entry.records
    return runs


def affine_from(affine: Affine | None, origin: Shape) -> NDArray[np.float64] | None:
    """That of a grid's voxels from `origin` on."""
    if not affine:
        return None
    moved = np.array(affine, np.float64)
    moved[:, 3] = moved @ (*origin[::-1], 1)
    return moved


class _Backed:
    """The owner of an image's memory. So a plain array can tell `predict` what the loaders pad it with."""

    def __init__(self, image: NDArray[np.float32], background: NDArray[np.float32]) -> None:
        self.image, self.background, self.__array_interface__ = image, background, image.__array_interface__


def with_background(image: NDArray[np.float32], background: NDArray[np.float32]) -> NDArray[np.float32]:
    """The same memory, as an array that `background_of` knows. Its copies and parts are unknown again."""
    return np.asarray(_Backed(image, background))


def background_of(image: NDArray[Any]) -> NDArray[np.float32] | None:
    owner: object = image.base
    return owner.background if isinstance(owner, _Backed) else None


def stack(
    records: Iterable[Record], case_id: str, count: int, dtype: DTypeLike, with_label: bool = True
) -> CaseArrays:
    """Read a case's `count` records, with the image as `dtype`. ValueError if they are not that case's."""
    own = checked_records(records, case_id, count)
    first = next(own)
    whole, (depth, *plane) = Box.whole(first.head.shape), first.head.shape
    image = np.empty((count * depth, *plane, len(first.background)), dtype)
    label = None
    if with_label and first.head.has_label:
        label = np.empty(image.shape[:3], numpy_dtype(str(first.manifest.label_dtype)))
    for number, record in enumerate(itertools.chain([first], own)):
        planes = slice(number * depth, (number + 1) * depth)
        record.read(whole, image[planes], None if label is None else label[planes])
    return CaseArrays(image, label, first.head.origin, first.background)


def checked_records(records: Iterable[Record], case_id: str, count: int) -> Iterator[Record]:
    """The first `count` records. ValueError if they are fewer, or another case's."""
    remaining = iter(records)
    for _ in range(count):
        record = next(remaining, None)
        if record is None or record.head.case_id != case_id:
            raise _misplaced(case_id)
        yield record


def open_picture(examples: Iterator[bytes], case_id: str) -> Image.Image:
    """The picture of the next record, not yet decoded. ValueError if that is another case's."""
    features = parse_example(next(examples, b""))
    if schema.FILENAME not in features or bytes(features[schema.FILENAME][0]).decode() != case_id:
        raise _misplaced(case_id)
    encoded = features[schema.ENCODED][0]
    # Not Image.open, whose limit on pixels is lower than a build's, and is one setting for the whole program.
    kind = PngImagePlugin.PngImageFile if encoded[:4] == b"\x89PNG" else JpegImagePlugin.JpegImageFile
    return kind(io.BytesIO(encoded))


def as_rgb(picture: Image.Image) -> Image.Image:
    """With eight bits in each of three channels."""
    if picture.mode.startswith("I"):  # Pillow would clip 16 bits to 8, not scale them.
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    picture.info.clear()
    return picture.convert("RGB")


def take_out_ignored(label: NDArray[Any], ignore_index: int) -> NDArray[np.bool_]:
    """Set the voxels that nobody annotated to class 0, in place, and return which the others are."""
    annotated: NDArray[np.bool_] = label != ignore_index
    label *= annotated
    return annotated


def weigh(label: NDArray[Any], weight: NDArray[np.float32], ignore_index: int, entry: CaseEntry) -> None:
    """`take_out_ignored`, and fill `weight`. A case without a label weighs nothing where it is padded either."""
    annotated = take_out_ignored(label, ignore_index)
    weight[...] = 0 if entry.is_weightless else annotated


def case_values(
    selection: Selection, entry: CaseEntry, taken: Collection[str] = ()
) -> dict[str, NDArray[Any]]:
    """All that belongs to a whole case, by its key in a batch. A target makes way for the keys that are `taken`."""
    manifest = selection.manifest
    lacks = {
        "annotated": _annotated_classes(manifest, entry) if selection.labelled else None,
        "present": present_channels(manifest, entry.missing_channels),
    }
    values = {key: flags for key, flags in lacks.items() if flags is not None}
    for target in manifest.targets:
        key = schema.target(target.name) if target.name in (*taken, *values) else target.name
        values[key] = target_array(target, entry.targets.get(target.name))
    return values


def present_channels(manifest: Manifest, missing: Sequence[int]) -> NDArray[np.float32] | None:
    return _all_but(missing, len(manifest.present))


def _annotated_classes(manifest: Manifest, entry: CaseEntry) -> NDArray[np.float32] | None:
    """A weightless case from before the dataset had `annotated` lists no unknown classes, and knows none."""
    unknown = range(1, len(manifest.annotated)) if entry.is_weightless else entry.unknown_classes
    return _all_but(unknown, len(manifest.annotated))


def _all_but(zeros: Sequence[int], count: int) -> NDArray[np.float32] | None:
    return np.array([index not in zeros for index in range(count)], np.float32) if count else None


def _plain_value(target: Target, value: TargetValue) -> Any:
    """A number as the table has it, and not rounded to float32."""
    array = target_array(target, value)
    return array if array.ndim else value if isinstance(value, float) else array.item()


def _picture_pixels(manifest: Manifest, file: ShardFile, entry: CaseEntry) -> NDArray[np.float32]:
    examples = read_records(file.check(), manifest.compression, skip=entry.first_record)
    try:
        return np.array(as_rgb(open_picture(examples, entry.case_id)), np.float32)[None]
    except ValueError as error:
        raise file.damaged(str(error)) from None


def _misplaced(case_id: str) -> ValueError:
    return ValueError(f"{case_id} is not where cases.jsonl says")
