"""One shard of a finished dataset: its check against the manifest, and its records."""

import itertools
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import xxhash
from numpy.typing import NDArray

from voxelbeam import storage
from voxelbeam.dataset.layout import RecordLayout, buffered
from voxelbeam.dataset.ranges import BucketRanges, FileRanges, MemoryRanges, Ranges
from voxelbeam.dataset.record import PlainRecord, Record
from voxelbeam.dataset.tiled_record import TiledRecord
from voxelbeam.errors import BadFile, DataError, StorageError
from voxelbeam.manifest import Manifest, Shard, TilesPlace
from voxelbeam.records import FOOTER_BYTES, HEADER_BYTES, ReadAt, Span, locate_example, read_records

# Stamps of the files that were found whole, each in the slot of its hash. Forked processes share this memory,
# so a loader's workers, which are forked anew for each epoch, do not check a shard again.
_CHECKED = memoryview(mmap.mmap(-1, 2 << 20)).cast("Q")


class ShardFile:
    """Holds no open file, so it may be used from threads and after a fork."""

    def __init__(self, folder: str, manifest: Manifest, shard: Shard) -> None:
        self.path = storage.join(folder, shard.path)
        self.shard = shard
        self._manifest = manifest
        self._checked_object: storage.Entry | None = None
        self._offsets = np.zeros(1, np.int64)  # Of the records found so far, and of the next.
        self._layouts: dict[int, RecordLayout] = {}

    def check(self) -> storage.Entry:
        """Compare the file's size and CRC with the manifest's, once for each version of the file.

        A local file is read whole for that; a bucket knows its objects' CRC.

        Returns:
            The version that was found whole.

        Raises:
            DataError: It is missing or damaged. The message names it.
        """
        entry = self._stat()
        stamp = xxhash.xxh3_64_intdigest(os.fsencode(f"{entry}{self.shard.crc32c}"))
        slot = stamp % len(_CHECKED)
        if _CHECKED[slot] != stamp:
            if storage.checksum(self.path) != storage.Stored(self.shard.bytes, self.shard.crc32c):
                raise self.damaged("its checksum is not the manifest's")
            _CHECKED[slot] = stamp
        return entry

    def layouts(self) -> list[RecordLayout]:
        """Every record of an uncompressed shard, by three small reads each. It does not call `check`."""
        layouts, offset = [], 0
        with self._opened(self._stat()) as ranges:
            for _ in range(self.shard.records):
                read = buffered(ranges.read)
                layouts.append(RecordLayout.locate(read, locate_example(read, offset), self._manifest))
                offset = layouts[-1].example.stop + FOOTER_BYTES
        if offset != self.shard.bytes:
            raise self.damaged(f"it does not end after its {self.shard.records:,} records")
        return layouts

    @contextmanager
    def records(
        self, first: int, count: int = 1, tiles: TilesPlace | None = None
    ) -> Iterator[Iterator[Record]]:
        """Check the shard, and give `count` records from the number `first`, to be read within the block.

        Of an uncompressed volume, only the voxels that are asked for are read. `tiles` is from the row of a
        tiled case, whose frames are checked as they are read, in place of the whole shard. A ValueError in the
        block becomes a `DataError` that names the shard.
        """
        entry = self._checked_object or (self._stat() if tiles else self.check())
        remote = storage.is_remote(self.path)
        if remote:  # Each request names the generation, so nothing need be asked again.
            self._checked_object = entry
        with self._opened(entry) as ranges:
            if tiles:
                yield iter([TiledRecord.in_file(self._manifest, entry, tiles, ranges)])
                return
            if self._manifest.compression == "gzip":
                examples = itertools.islice(read_records(entry, "gzip", skip=first), count)
                yield (record_in_memory(self._manifest, example) for example in examples)
                return
            spans = self._examples(entry, ranges, first, count)
            if remote and self._manifest.kind == "slices":  # One request for each, and not five.
                yield (record_in_memory(self._manifest, example) for example in ranges.read_each(spans))
            else:
                yield (PlainRecord(self._manifest, self._layout(ranges, span), ranges) for span in spans)

    def damaged(self, cause: str) -> DataError:
        return DataError(
            f"The shard {self.path} is damaged, or was replaced: {cause}. "
            "Copy it again, or delete it and run the build command again. voxelbeam verify lists all damage."
        )

    def _stat(self) -> storage.Entry:
        entry = storage.stat(self.path)
        if entry is None:
            raise DataError(
                f"The shard {self.path} is missing. If the dataset was built again, open it again; "
                "voxelbeam verify lists all damage."
            )
        if entry.size != self.shard.bytes:
            raise self.damaged(f"it has {entry.size:,} bytes instead of {self.shard.bytes:,}")
        return entry

    @contextmanager
    def _opened(self, entry: storage.Entry) -> Iterator[Ranges]:
        """The bytes of this version of the file. Whatever goes wrong in the block names the shard."""
        try:
            if storage.is_remote(self.path):
                yield BucketRanges(entry)
            else:
                with storage.open(entry) as stream:
                    yield FileRanges(stream)
                self._confirm(entry)
        except ValueError as error:
            raise self.damaged(str(error)) from None
        except BadFile as error:
            raise self.damaged(error.fault.cause.removeprefix("It is damaged: ").rstrip(".")) from None
        except StorageError:
            self._checked_object = None
            self._confirm(entry)
            raise

    def _confirm(self, entry: storage.Entry) -> None:
        if self._stat() != entry:
            raise self.damaged("it changed while it was read") from None

    def _examples(self, entry: storage.Entry, ranges: Ranges, first: int, count: int) -> list[Span]:
        """Where some records' Examples lie. Each header is read once, and none beyond the last of them."""
        offsets = self._offsets
        if len(offsets) <= first + count:
            if self._manifest.kind == "slices":  # In a bucket, reading ahead saves a request for each slice.
                with storage.open(entry) as stream:
                    offsets = _walked(FileRanges(stream).read, offsets, first + count)
            else:
                offsets = _walked(ranges.read, offsets, first + count)
            self._offsets = offsets
        return [
            Span(start + HEADER_BYTES, stop - start - HEADER_BYTES - FOOTER_BYTES)
            for start, stop in itertools.pairwise(offsets[first : first + count + 1].tolist())
        ]

    def _layout(self, ranges: Ranges, example: Span) -> RecordLayout:
        layout = self._layouts.get(example.start)
        if layout is None:
            layout = RecordLayout.locate(buffered(ranges.read), example, self._manifest)
            if self._manifest.kind == "volumes":  # Slices may be millions.
                self._layouts[example.start] = layout
        return layout


def record_in_memory(manifest: Manifest, example: storage.Buffer) -> Record:
    if manifest.kind == "tiles":
        return TiledRecord.in_memory(manifest, example)
    ranges = MemoryRanges(example)
    return PlainRecord(manifest, RecordLayout.locate(ranges.read, Span(0, len(example)), manifest), ranges)


def _walked(read: ReadAt, offsets: NDArray[np.int64], records: int) -> NDArray[np.int64]:
    """`offsets`, carried on to the end of the first `records` records."""
    more = [int(offsets[-1])]
    for _ in range(records + 1 - len(offsets)):
        more.append(locate_example(read, more[-1]).stop + FOOTER_BYTES)
    return np.concatenate([offsets[:-1], more])
