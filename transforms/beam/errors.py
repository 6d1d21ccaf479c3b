"""Only an error's text gets from a worker to the driver on every runner, so ours are marked in it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from voxelbeam.errors import DataError, VoxelbeamError
from voxelbeam.transforms.scan.memory import FEWER_AT_ONCE

_MARK = "voxelbeam stopped the job"


@contextmanager
def marked_errors() -> Iterator[None]:
    try:
        yield
    except VoxelbeamError as error:
        raise RuntimeError(
            f"{_MARK}: {error}\n[{_MARK} {str(error).encode(errors='replace').hex()}]"
        ) from None
    except MemoryError:
        with marked_errors():
            raise DataError(f"A worker ran out of memory. {FEWER_AT_ONCE}") from None


def marked_message(error: BaseException) -> str | None:
    found = re.search(rf"\[{_MARK} ([0-9a-f]+)\]", str(error))
    return bytes.fromhex(found[1]).decode() if found else None
