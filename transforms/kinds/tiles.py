"""The two passes over a volume that is stored as tiles: the first makes them, and the second frames them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import xxhash

from voxelbeam import schema
from voxelbeam.errors import BadFile
from voxelbeam.geometry import Box, triple
from voxelbeam.records import MAX_PAYLOAD_BYTES, Feature, Payload, encode_record
from voxelbeam.storage import Buffer
from voxelbeam.tiles.coding import FRAME_OVERHEAD, numbered_frame
from voxelbeam.tiles.head import Conversion, Head
from voxelbeam.transforms.case import Case
from voxelbeam.transforms.job import Job
from voxelbeam.transforms.kinds import CaseTask, StoredSize, case_features, kept_voxels
from voxelbeam.transforms.scan.measurement import read_and_measure
from voxelbeam.transforms.scan.normalising import background_of, normalisers_of
from voxelbeam.transforms.scan.summary import Summary
from voxelbeam.transforms.scan.tiling import ScanTiles, tile_scan
from voxelbeam.transforms.scan.volume import Volume
from voxelbeam.transforms.voxels.arrays import Array

_MOST_VOXELS = (1 << 31) - 1  # The loaders count them in int32.
_STAMP_BITS = 51  # With a frame's number added, any reader of JSON still holds it exactly.


def summarise(case: Case, job: Job) -> Summary:
    """Raises `BadFile` or `FaultyCases` if the case is faulty."""

    def tile(volume: Volume, summary: Summary) -> Summary:
        if case.stored and case.stored.case_id == case.case_id:  # It is only compared with the stored one.
            return summary
        tiles = tile_scan(volume.voxels, job.settings, summary.box)
        kept_voxels.keep(case, summary.digest, tiles.arrays, job)
        return replace(summary, tile_bytes=int(_frame_bytes(tiles).sum()))

    return read_and_measure(case, job.settings, tile)


def size_of(case: Case, summary: Summary, box: Box, job: Job) -> StoredSize:
    if summary.tile_bytes > MAX_PAYLOAD_BYTES or box.voxels > _MOST_VOXELS:
        cause = (
            f"It has {box.voxels:,} voxels in {summary.tile_bytes / 2**30:.1f} GiB of tiles, and a record holds "
            f"at most {_MOST_VOXELS:,} in less than 2 GiB."
        )
        raise BadFile(case.place, cause, "Use --records slices, or a coarser --spacing or --resize.")
    shape = (*box.shape, len(job.settings.channels))
    return StoredSize(shape, 1, box.voxels * job.settings.voxel_bytes)


def encode(task: CaseTask, job: Job) -> Iterator[Buffer]:
    """The case's framed record, in pieces."""
    with kept_voxels.kept_or_read_again(task, job) as found:
        tiles = ScanTiles.from_arrays(found) if isinstance(found, list) else tile_scan(found, job.settings)
        head = _head(task, tiles, job)
        content = head.encode()
        # Frames of another case, or of another build of this one, have other numbers.
        stamp = xxhash.xxh3_64_intdigest(content + task.digest.encode()) >> 64 - _STAMP_BITS
        size = len(content) + FRAME_OVERHEAD + int(head.frame_bytes.sum())
        features: dict[str, Feature] = {
            **case_features(task, job),
            schema.SHAPE: [*head.shape, len(head.conversions)],
            schema.TILES: Payload(size, _frames(stamp, content, tiles)),
        }
        yield from encode_record(features)


def _head(task: CaseTask, tiles: ScanTiles, job: Job) -> Head:
    box, normalisers = task.box, normalisers_of(task.scaling, job.settings)
    scanned = box & Box.whole(tiles.scan_shape)
    start, stop, first_tile = (
        triple(np.subtract(place, box.start).tolist())
        for place in (scanned.start, scanned.stop, tiles.grid.origin)
    )
    return Head(
        case_id=task.case.case_id,
        shape=box.shape,
        origin=box.start,
        background=background_of(normalisers, job.settings).astype(np.float32),
        scanned=Box(start, stop),
        grid=tiles.grid._replace(origin=first_tile),
        types=tiles.types,
        frame_bytes=_frame_bytes(tiles),
        conversions=tuple(map(Conversion.of, *tiles.steps.T.tolist(), normalisers)),
        foreground_index=np.ravel_multi_index(tuple((tiles.foreground[:, :3] - box.start).T), box.shape),
        foreground_class=tiles.foreground[:, 3],
    )


def _frame_bytes(tiles: ScanTiles) -> Array:
    return np.where(tiles.sizes, tiles.sizes + FRAME_OVERHEAD, 0)


def _frames(stamp: int, head: bytes, tiles: ScanTiles) -> Iterator[bytes]:
    yield numbered_frame(stamp, head)
    data, start = tiles.data.data, 0
    for number, size in enumerate(tiles.sizes.reshape(-1).tolist(), start=1):
        if size:
            yield numbered_frame(stamp + number, data[start : start + size])
        start += size
