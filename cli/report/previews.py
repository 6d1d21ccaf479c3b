"""Reading one stored case, and keeping only its thumbnails and a sample of its values."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from PIL import Image

from voxelbeam import storage
from voxelbeam.cli.report.thumbnails import SIDE, Layer, Planes, Thumbnail, data_url
from voxelbeam.dataset.cases import CaseArrays, as_rgb, open_picture, stack, take_out_ignored
from voxelbeam.dataset.shards import record_in_memory
from voxelbeam.errors import BadFile, MissingFile
from voxelbeam.geometry import Grid
from voxelbeam.manifest import CaseRow, Manifest
from voxelbeam.records import numpy_dtype, read_records
from voxelbeam.transforms.formats.scan import decoding
from voxelbeam.transforms.voxels.arrays import Array

SAMPLED_VOXELS = 50_000
MOST_CHANNELS = 16
_MOST_PIXELS = 1 << 26
_WINDOW_PERCENTILES = (0.5, 99.5)
_FEWEST_LEVELS = 32


@dataclass(frozen=True)
class Strip:
    """One row of a card's pictures: a channel's three planes, or a picture."""

    title: str
    thumbnails: Sequence[Thumbnail]


@dataclass(frozen=True)
class Preview:
    strips: Sequence[Strip] = ()
    stored: Sequence[Array] = ()
    """For each channel, some values other than the background."""
    unscaled: Sequence[Array] = ()
    """The same voxels, with the normalising undone."""
    problem: str = ""


def preview_case(folder: str, manifest: Manifest, row: CaseRow, channel: int | None) -> Preview:
    """`channel` is the one to draw, if any. An aligned case has all its channels drawn."""
    if manifest.kind == "images" and prod(row.shape[:3]) > _MOST_PIXELS:
        return Preview()
    path = storage.join(folder, row.shard)
    # Each record's own checksum is checked, and not the shard's, so that no other case is read.
    examples = read_records(path, manifest.compression, skip=row.first_record)
    try:
        with decoding(path, "a shard of this dataset"):
            if manifest.kind == "images":
                return _picture_preview(open_picture(examples, row.case_id))
            records = (record_in_memory(manifest, example) for example in examples)
            voxels = stack(records, row.case_id, row.records, numpy_dtype(str(manifest.dtype)))
    except MissingFile:
        return Preview(problem=f"{row.shard} is missing.")
    except BadFile as error:
        return Preview(problem=f"{row.shard}: {error.fault.cause}")
    finally:
        examples.close()
    return _volume_preview(manifest, row, voxels, channel)


def alignment_reference(manifest: Manifest) -> int | None:
    """The channel whose grid the others were resampled onto, in a dataset built with `--align`."""
    wanted = manifest.recipe.resolved.get("align")
    if not wanted or len(manifest.channels) < 2:
        return None
    names = [channel.name.casefold() for channel in manifest.channels]
    return names.index(wanted.casefold()) if wanted.casefold() in names else 0


def _volume_preview(manifest: Manifest, row: CaseRow, voxels: CaseArrays, channel: int | None) -> Preview:
    random = np.random.default_rng(0)
    backgrounds = voxels.background.astype(np.float64)
    sample = voxels.image.reshape(-1, len(backgrounds))
    if len(sample) > SAMPLED_VOXELS:
        sample = sample[np.sort(random.integers(len(sample), size=SAMPLED_VOXELS))]

    def tissue(index: int) -> Array:
        values = sample[:, index].astype(np.float64)
        return _dithered(values[values != backgrounds[index]], random)

    def layer(index: int) -> Layer:
        shown = tissue(index)
        low, high = np.percentile(shown, _WINDOW_PERCENTILES) if shown.size else (0.0, 0.0)
        return Layer(voxels.image[..., index], (low, high), backgrounds[index])

    scalings = row.scaling[:MOST_CHANNELS]
    stored = [tissue(index) for index in range(len(scalings))]
    unscaled = [values * own.scale + own.shift for values, own in zip(stored, scalings, strict=True)]
    if channel is None:
        return Preview((), stored, unscaled)

    ignored = None
    if voxels.label is not None and manifest.ignore_index is not None:
        ignored = ~take_out_ignored(voxels.label, manifest.ignore_index)
    planes = Planes(voxels.image.shape[:3], voxels.label, row.grid or Grid(row.shape[:3]), ignored)
    reference = alignment_reference(manifest)
    if reference is None:
        return Preview([Strip("", planes.draw(layer(channel)))], stored, unscaled)
    names, under = [each.name for each in manifest.channels], layer(reference)
    strips = [Strip(names[reference], planes.draw(under))]
    for index, name in enumerate(names[:MOST_CHANNELS]):
        if index != reference:
            own = layer(index)
            strips.append(Strip(name, planes.draw(own)))
            strips.append(Strip(f"{name} over {names[reference]}", planes.draw(under, over=own)))
    return Preview(strips, stored, unscaled)


def _picture_preview(picture: Image.Image) -> Preview:
    picture.draft(None, (2 * SIDE, 2 * SIDE))
    picture = as_rgb(picture)
    pixels = np.asarray(picture.resize((SIDE, SIDE), Image.Resampling.NEAREST), float).reshape(-1, 3)
    picture.thumbnail((3 * SIDE // 2, 3 * SIDE // 2))
    random = np.random.default_rng(0)
    strip = Strip("", [Thumbnail(data_url(picture), "")])
    return Preview([strip], [_dithered(values, random) for values in pixels.T])


def _dithered(values: Array, random: np.random.Generator) -> Array:
    """Spread each grey level over its step. Levels that straddle bins would make a histogram a comb."""
    levels = np.unique(values)
    if len(levels) < _FEWEST_LEVELS:
        return values
    steps = np.minimum(np.gradient(levels), 4 * np.median(np.diff(levels)))[np.searchsorted(levels, values)]
    dithered: Array = values + steps * random.uniform(-0.5, 0.5, len(values))
    return dithered
