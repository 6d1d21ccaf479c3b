"""Typed values as lines of JSON, which is how a driver and its workers leave things for each other."""

import functools
import gzip
import io
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter

from voxelbeam import storage
from voxelbeam.storage import Entry

T = TypeVar("T")


def dump_line(item: T, kind: type[T], *, exclude_defaults: bool = False) -> bytes:
    return _adapter(cast(Hashable, kind)).dump_json(item, exclude_defaults=exclude_defaults)


def parse_line(line: bytes, kind: type[T]) -> T:
    item: T = _adapter(cast(Hashable, kind)).validate_json(line)
    return item


def write_lines(path: str, kind: type[T], items: Iterable[T]) -> None:
    lines = io.BytesIO()
    lines.writelines(dump_line(item, kind) + b"\n" for item in items)
    storage.write(path, lines.getvalue())


def read_lines(path: str, kind: type[T]) -> Iterator[T]:
    with storage.open(path) as lines:
        yield from (parse_line(line, kind) for line in lines)


def write_packed(path: str, lines: Iterable[bytes]) -> None:
    storage.write(path, gzip.compress(b"\n".join(lines), compresslevel=1, mtime=0))


def read_packed(file: str | Entry) -> list[bytes]:
    return gzip.decompress(storage.read(file)).splitlines()


@functools.cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
