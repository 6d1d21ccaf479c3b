"""The least that a build must do: inflate each source once, and write as many bytes as its output has.

Usage: floor.py SOURCE OUT BYTES_PER_CASE WORKERS
"""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from isal import igzip

source, out, size, workers = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4])
local = threading.local()


def cases() -> dict[str, list[Path]]:
    """The files of each case, from nnU-Net's folders or from a folder for each case."""
    if not (source / "labelsTr").exists():
        return {case.name: list(case.iterdir()) for case in sorted(source.iterdir())}
    labels = {label.name.partition(".")[0]: label for label in sorted((source / "labelsTr").iterdir())}
    return {name: [*source.glob(f"imagesTr/{name}_*"), label] for name, label in labels.items()}


def convert(name: str, files: list[Path]) -> None:
    if not hasattr(local, "buffer"):
        local.buffer = memoryview(bytearray(1 << 19))
    for file in files:
        with igzip.open(file) as stream:
            while stream.readinto(local.buffer):
                pass
    with (out / name).open("wb") as shard:
        for start in range(0, size, len(local.buffer)):
            shard.write(local.buffer[: size - start])


out.mkdir()
found = cases()
with ThreadPoolExecutor(workers) as pool:
    list(pool.map(convert, found, found.values()))
