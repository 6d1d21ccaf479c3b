"""The folder that `export` writes to, and which of its files are its own.

A hidden ledger has the names of its NIfTI files, which also carry a mark, and the digests of its text files.
"""

import posixpath
from collections.abc import Mapping

import xxhash
from pydantic import BaseModel, ValidationError

from voxelbeam import storage
from voxelbeam.errors import BadFile, DataError, plural, some
from voxelbeam.transforms.export.nnunet import DESCRIPTION, FOLDERS, SUFFIX
from voxelbeam.transforms.formats.writer import OWN_FOLDER, Mark, write_result

COMMAND = "export"
_LEDGER = ".voxelbeam-export.json"


class _Ledger(BaseModel, defer_build=True):
    dataset: str
    fingerprint: str
    scans: list[str]
    digests: list[str]


class ExportFolder:
    """Making one changes nothing, and raises `DataError` if anything stands in the way of these files."""

    def __init__(
        self, folder: str, dataset: str, fingerprint: str, keys: Mapping[str, str], texts: Mapping[str, bytes]
    ) -> None:
        """`keys` has each scan's name, with what stands for its content in its mark."""
        self._folder, self._keys, self._texts = folder, keys, texts
        earlier = self._earlier_ledger(dataset, fingerprint)
        digests = sorted({*earlier.digests, *map(xxhash.xxh3_128_hexdigest, texts.values())})
        self._ledger = _Ledger(dataset=dataset, fingerprint=fingerprint, scans=sorted(keys), digests=digests)
        # Below the four folders, and not the whole: the user may keep predictions here too.
        found = {
            entry.path.removeprefix(f"{folder}/"): entry
            for name in (*FOLDERS, *texts)
            for entry in storage.walk(self._path(name))
        }
        self._partial = [file.path for file in found.values() if storage.is_partial(file.path)]
        # nnU-Net would take any further scan for a case.
        others = [
            name for name in found if name.endswith(SUFFIX) and not posixpath.basename(name).startswith(".")
        ]
        files = [found[name] for name in others]
        marks = dict(zip(others, storage.read_each(lambda file: Mark.of(file, COMMAND), files), strict=True))
        listed = set(earlier.scans)  # A file that was moved here from another export has a mark too.
        self._scans = {
            name: (found[name], mark)
            for name, mark in marks.items()
            if mark and (name in listed or mark.key == keys.get(name))
        }
        self._stale = [found[name].path for name in self._scans if name not in keys]
        self._held = {
            name: storage.read(found[name]) for name in texts if name in found and found[name].version
        }
        own = {name for name, data in self._held.items() if xxhash.xxh3_128_hexdigest(data) in digests}
        if foreign := sorted({*marks, *(found.keys() & texts.keys())} - self._scans.keys() - own):
            raise DataError(
                f"{folder} holds {plural(len(foreign), 'file')} that export did not write, or that somebody has "
                f"changed since: {some(foreign)}. Nothing is written. {OWN_FOLDER} Or move those files away."
            )

    def has(self, name: str) -> bool:
        """Whether the scan of this name is whole, and up to date."""
        file, mark = self._scans.get(name, (None, None))
        return bool(file and mark and mark.key == self._keys[name] and mark.is_true_of(file))

    def changes(self, name: str) -> bool:
        """Whether an earlier export's text file of this name will be replaced."""
        return self._held.get(name, self._texts[name]) != self._texts[name]

    def begin(self, has_scans_to_write: bool) -> int:
        """Clear away what an earlier export has left and this one lacks. Returns how many scans those were."""
        if has_scans_to_write or self._stale or self._held != self._texts:
            # So that half an export is not taken for one.
            storage.delete(self._folder, [self._path(DESCRIPTION)])
            self._held.pop(DESCRIPTION, None)
        storage.delete(self._folder, [*self._stale, *self._partial])
        ledger = self._ledger.model_dump_json().encode()
        if (found := storage.snapshot(self._path(_LEDGER))) is None or found.data != ledger:
            storage.write(self._path(_LEDGER), ledger)
        return len(self._stale)

    def write(self, name: str, data: bytes) -> None:
        write_result(self._path(name), data, replacing=name in self._scans or name in self._held)

    def finish(self) -> None:
        for name, data in self._texts.items():
            if self._held.get(name) != data:
                self.write(name, data)

    def _earlier_ledger(self, dataset: str, fingerprint: str) -> _Ledger:
        """A dataset keeps its fingerprint when it is moved, and its folder when it is appended to or built again."""
        found = storage.snapshot(path := self._path(_LEDGER))
        try:
            ledger = found and _Ledger.model_validate_json(found.data)
        except ValidationError:
            raise BadFile(path, "It is damaged, or export did not write it.", "Delete it.") from None
        if ledger and ledger.dataset != dataset and ledger.fingerprint != fingerprint:
            cause = f"It holds the export of another dataset, {ledger.dataset}."
            raise BadFile(self._folder, cause, f"{OWN_FOLDER} Or delete this one first.")
        return ledger or _Ledger(dataset=dataset, fingerprint=fingerprint, scans=[], digests=[])

    def _path(self, name: str) -> str:
        return storage.join(self._folder, name)
