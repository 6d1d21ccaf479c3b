"""The mark by which `restore` knows a file as its own.

It stands near the file's start, where the format has room for a comment, and holds a hash of all that
follows. So it travels with a copy, and a file that somebody has corrected since is no longer taken for ours.
"""

import re

import xxhash

from voxelbeam import storage

_START_BYTES = 256
_MARK = re.compile(rb"voxelbeam restore ([0-9a-f]{16}) ([0-9]{1,19}) ([0-9a-f]{16})")


def dataset_key(fingerprint: str) -> str:
    """What stands for a dataset in a mark."""
    return xxhash.xxh3_64_hexdigest(fingerprint.encode())


def mark(dataset: str, rest: bytes) -> bytes:
    """The mark, under 80 bytes of ASCII, of a file for the dataset with this key that ends with `rest`."""
    return f"voxelbeam restore {dataset} {len(rest)} {xxhash.xxh3_64_hexdigest(rest)}".encode()


def marked_dataset(file: storage.Entry) -> str | None:
    """The key of the dataset that `restore` wrote the file for, or None if it did not write it as it is."""
    with storage.open(file) as stream:
        found = _MARK.search(stream.read(_START_BYTES))
        if not found or not 0 <= file.size - int(found[2]) <= 4 * _START_BYTES:
            return None
        stream.seek(file.size - int(found[2]))
        return found[1].decode() if xxhash.xxh3_64_hexdigest(stream.read()) == found[3].decode() else None
