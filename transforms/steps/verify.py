"""Reading one finished shard against the manifest."""

from voxelbeam import storage
from voxelbeam.errors import MissingFile
from voxelbeam.manifest import Shard


def shard_problem(folder: str, shard: Shard) -> str | None:
    """What is wrong with `shard` of the dataset at `folder`, if anything. Every byte is read."""
    path = storage.join(folder, shard.path)
    try:
        with storage.open(path) as stream:
            found = storage.Stored.of_stream(stream)
    except MissingFile:
        return f"{path} is missing."
    if (size := found.size) != shard.bytes:
        return f"{path} is {'truncated' if size < shard.bytes else 'too long'}: {size:,} bytes, not {shard.bytes:,}."
    return None if found.crc32c == shard.crc32c else f"{path} is damaged: its checksum is not the manifest's."
