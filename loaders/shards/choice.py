"""Whether a dataset is mapped, streamed or read by its tiles, and how many of its records may be in memory at once."""

import math
import warnings
from functools import partial

from voxelbeam import storage
from voxelbeam.dataset import checks
from voxelbeam.dataset.selection import Selection
from voxelbeam.loaders import gcs_cache
from voxelbeam.loaders.shards.mapped import MappedReader
from voxelbeam.loaders.shards.memory_map import maps_work
from voxelbeam.loaders.shards.stream import StreamReader
from voxelbeam.loaders.shards.tiled import TiledReader
from voxelbeam.loaders.volumes import decode_volume
from voxelbeam.records import numpy_dtype

MAP_FROM_BYTES = 4 << 20  # A smaller record is read whole about as fast as rows are picked from it.
_MOST_MAPS = 10_000  # Linux gives a process 65,530, and each iterator has its own.
_COPIES = 3  # Of a streamed record: as it was read, as it was parsed, and as it was decoded.
_MOUNTS = "/proc/self/mounts"
# Here a file can vanish from under a map, which kills the process, and each page may cost a request.
_NETWORK_FILE_SYSTEMS = (
    "9p",
    "afs",
    "beegfs",
    "ceph",
    "cifs",
    "fuse.",
    "gpfs",
    "lustre",
    "nfs",
    "smb",
    "wekafs",
)


Reader = MappedReader | StreamReader | TiledReader


def volume_reader(selection: Selection, *, label: bool, foreground: bool = False) -> Reader:
    if selection.manifest.kind == "tiles":
        tiled = TiledReader(selection, label)
        if gcs_cache.is_off() or not storage.is_remote(selection.folder):
            return tiled
        warnings.warn(
            f"{selection.folder} is streamed by whole records, since TensorFlow has started with large blocks "
            f"for gs://, and would fetch one for each few tiles. {gcs_cache.REMEDY}",
            stacklevel=3,
        )
        return tiled.as_stream()
    if can_map(selection):
        return MappedReader(selection, label, foreground)
    warn_of_gcs_cache(selection)
    decode = partial(decode_volume, selection, label=label, foreground=foreground)
    return StreamReader(selection, decode)


def can_map(selection: Selection) -> bool:
    shards = selection.shards
    return (
        selection.manifest.compression == "none"
        and not storage.is_remote(selection.folder)
        and sum(shard.bytes for shard in shards) >= MAP_FROM_BYTES * sum(shard.records for shard in shards)
        and len(shards) <= _MOST_MAPS
        and not _on_network(selection)
        and maps_work()
    )


def readers_within(selection: Selection, readers: int, read_bytes: int) -> int:
    """As many of `readers` as can each stream the largest record within `read_bytes`, and at least one.

    Any other dataset gets the same number, since it decides the order of an epoch.
    """
    manifest = selection.manifest
    voxel_bytes = len(manifest.channels) * numpy_dtype(manifest.dtype or "uint8").itemsize
    if manifest.label_dtype:
        voxel_bytes += numpy_dtype(manifest.label_dtype).itemsize
    largest = max(math.prod(case.record_shape) for case in selection.cases) * voxel_bytes
    affordable = int(checks.number("read_bytes", read_bytes)) // (_COPIES * largest)
    return min(checks.whole("readers", readers), max(affordable, 1))


def warn_of_waste(selection: Selection, patch_voxels: int) -> None:
    """For a stream with one patch a record: say so where most of what it reads is thrown away."""
    records = sum(case.records for case in selection.cases)
    voxels = sum(case.records * math.prod(case.record_shape) for case in selection.cases) // records
    if selection.manifest.kind != "tiles" and voxels >= max(8 * patch_voxels, 1 << 22):
        warnings.warn(
            f"{selection.folder} is streamed, so each patch costs a whole record, of "
            f"{voxels // patch_voxels:,} times its size. Build it with --records tiles, give "
            "patches_per_record=8, or train from an uncompressed dataset on a local disk.",
            stacklevel=3,
        )


def warn_of_gcs_cache(selection: Selection) -> None:
    if storage.is_remote(selection.folder) and (advice := gcs_cache.advice()):
        warnings.warn(advice, stacklevel=2)


def _on_network(selection: Selection) -> bool:
    if storage.stat(_MOUNTS) is None:
        return False
    rows = [line.split() for line in storage.read(_MOUNTS).decode(errors="surrogateescape").splitlines()]
    kinds = {row[1].replace("\\040", " ").rstrip("/") + "/": row[2] for row in rows}

    def file_system(path: str) -> str:
        return kinds.get(max((point for point in kinds if path.startswith(point)), key=len, default=""), "")

    return any(
        file_system(storage.resolve(path)).startswith(_NETWORK_FILE_SYSTEMS) for path in selection.paths
    )
