"""`preprocess`: an ordinary build, and beside it a copy in the older brain records' form."""

import re
from collections.abc import Iterator, Sequence
from math import prod
from posixpath import basename

import numpy as np

from voxelbeam import storage
from voxelbeam.dataset.dataset import Dataset
from voxelbeam.dataset.dataset import open as open_dataset
from voxelbeam.errors import DataError, UsageError, plural, some
from voxelbeam.geometry import triple
from voxelbeam.manifest import Manifest
from voxelbeam.pipelines.driver import OtherDataset, run_build
from voxelbeam.pipelines.run import Run
from voxelbeam.pipelines.watcher import Watcher
from voxelbeam.recipe import Recipe
from voxelbeam.records import MAX_PAYLOAD_BYTES
from voxelbeam.sources.labels import wants_labels
from voxelbeam.storage import Buffer, Stored
from voxelbeam.transforms.formats.legacy.brain_records import encode_brain
from voxelbeam.transforms.formats.legacy.prepro import PREPRO, Prepro

_FOLDERS = {"train": "train", "validation": "val"}
_LAST_CLASS = 3
_RECEIPTS, _RECEIPT = ".exported", re.compile(r".+\.\d+-[0-9a-f]{8}")
_PARTIAL = re.compile(r"\.\d+\.tfrecord\.[0-9a-f]+\.partial")


def brain_recipe(modalities: str, truth: str, *, hold_out: bool) -> Recipe:
    recipe = Recipe(
        layout="brats",
        modalities=modalities,
        truth=truth,
        label_map=dict.fromkeys(range(_LAST_CLASS + 1, 256), _LAST_CLASS),
        validation=None if hold_out else 0,
        orientation="keep",
        crop="global",
        normalize="global",
    )
    if not wants_labels(recipe):
        raise UsageError("--truth none: these records always hold a label. For scans without one, use build.")
    return recipe


def preprocess(sources: Sequence[str], out: str, recipe: Recipe, run: Run, watcher: Watcher) -> Manifest:
    out = storage.resolve(out)
    export = _Export(out)  # Refuses other people's records before any work is done.
    try:
        run_build(sources, out, recipe, run, watcher)
    except OtherDataset:
        raise DataError(
            f"{out} holds a dataset from other sources or options. "
            "Replace it with --overwrite, or choose another --out_loc."
        ) from None
    dataset = open_dataset(out)
    manifest = dataset.manifest
    prepro = _prepro(out, manifest)
    watcher.announce(f"Exporting {plural(len(dataset), 'case')}.")
    for split, folder in _FOLDERS.items():
        for number, chunks in enumerate(_records(dataset, split), start=1):
            export.put(storage.join(out, folder, f"{number}.tfrecord"), chunks)
    export.finish(prepro)
    return manifest


def _prepro(out: str, manifest: Manifest) -> Prepro:
    if not manifest.shape or prod(manifest.shape[:3]) * (manifest.shape[3] + 1) * 4 > MAX_PAYLOAD_BYTES:
        raise DataError(f"A case does not fit the 2 GiB of one such record. Read {out} with the loaders.")
    scalings = [channel.scaling for channel in manifest.channels]
    return Prepro(
        triple(manifest.shape[:3]), tuple(s.shift for s in scalings), tuple(s.scale for s in scalings)
    )


def _records(dataset: Dataset, split: str) -> Iterator[list[Buffer]]:
    """One case at a time, in the order of `cases.jsonl`."""
    for case_id in dataset.cases(split) if split in dataset.manifest.splits else ():
        case = dataset[case_id]
        if case.label is None:
            raise DataError(f"{case_id} has no label, and these records always hold one. Use build.")
        yield list(encode_brain(case.image, np.minimum(case.label, _LAST_CLASS)))


class _Export:
    """The exported files. `prepro.npy` goes first and comes last, so it never stands beside a mixed set.

    An older script's files have the same names as ours. So before a file is written, an empty receipt is
    named after its size and checksum, and only a file with a receipt is ever replaced or deleted.
    """

    def __init__(self, out: str) -> None:
        self._out, self._prepro = out, storage.join(out, PREPRO)
        self._kept: set[str] = set()
        files = [entry.path for name in _FOLDERS.values() for entry in storage.walk(storage.join(out, name))]
        self._partials = [path for path in files if _PARTIAL.fullmatch(basename(path))]
        records = [
            p for p in files if p.endswith((".tfrecord", ".tfrecords")) and not basename(p).startswith(".")
        ]
        self._found = {path: found for path in [*records, self._prepro] if (found := storage.checksum(path))}
        listed = storage.walk(storage.join(out, _RECEIPTS))
        self._receipts = {entry.path for entry in listed if _RECEIPT.fullmatch(basename(entry.path))}
        if foreign := sorted(p for p, found in self._found.items() if not self._is_ours(p, found)):
            raise DataError(
                f"{out} has {plural(len(foreign), 'file')} that this command did not write, or that changed "
                f"since: {some(path.removeprefix(out + '/') for path in foreign)}. "
                "Move them away, or choose another --out_loc."
            )

    def put(self, path: str, chunks: Sequence[Buffer]) -> None:
        stored = Stored.of(chunks)
        receipt = self._receipt(path, stored)
        self._kept |= {path, receipt}
        if self._found.get(path) != stored:
            self._delete([self._prepro, path])
            storage.write(receipt, b"")
            if storage.create(path, chunks) != stored:
                raise DataError(f"Another program wrote {path} just now. Choose another --out_loc.")

    def finish(self, prepro: Prepro) -> None:
        if stale := self._found.keys() - self._kept - {self._prepro}:
            self._delete([self._prepro, *stale])
        self.put(self._prepro, [prepro.encode()])
        storage.delete(self._out, [*self._partials, *(self._receipts - self._kept)])

    def _is_ours(self, path: str, found: Stored) -> bool:
        return self._receipt(path, found) in self._receipts

    def _receipt(self, path: str, stored: Stored) -> str:
        """Under the file's own name, since a copy of ours that the user has put elsewhere is theirs."""
        name = path.removeprefix(self._out + "/")
        return storage.join(self._out, _RECEIPTS, f"{name}.{stored.size}-{stored.crc32c:08x}")

    def _delete(self, paths: Sequence[str]) -> None:
        storage.delete(self._out, [path for path in paths if self._found.pop(path, None)])
