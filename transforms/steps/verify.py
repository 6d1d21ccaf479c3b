"""Reading one finished shard against the manifest."""

import google_crc32c

from voxelbeam import storage
from voxelbeam.errors import MissingFile
from voxelbeam.manifest import Shard


def shard_problem(folder: str, shard: Shard) -> str | None:
    """What is wrong with `shard` of the dataset at `folder`, if anything. Every byte is read."""
    path = storage.join(folder, shard.path)
    size = crc = 0
    try:
        with storage.open(path) as stream:
            while chunk := stream.read(1 << 22):
                size, crc = size + len(chunk), google_crc32c.extend(crc, chunk)
    except MissingFile:
        return f"{path} is missing."
    if size != shard.bytes:
        return f"{path} is {'truncated' if size < shard.bytes else 'too long'}: {size:,} bytes, not {shard.bytes:,}."
    return None if crc == shard.crc32c else f"{path} is damaged: its checksum is not the manifest's."
