"""The folder that `restore` writes to, and which of its files may be replaced."""

from voxelbeam import storage
from voxelbeam.errors import BadFile
from voxelbeam.manifest import CaseRow
from voxelbeam.transforms.formats.writer import OWN_FOLDER, marked_dataset, write_result
from voxelbeam.transforms.restore.predictions import file_stem
from voxelbeam.transforms.restore.sources import Sources

_LONGEST_NAME_BYTES = 255


class Destination:
    def __init__(
        self, folder: str, dataset: str, sources: Sources, overwrite: bool, keeps_others: bool
    ) -> None:
        """With `keeps_others`, only `overwrite` replaces a result that was written for another `dataset`."""
        self._keeps_others = keeps_others
        self._folder, self._dataset, self._sources, self._overwrite = folder, dataset, sources, overwrite
        self._written: dict[str, str] = {}
        """Each path, by its form on a disk that ignores letter case."""

    def path_for(self, row: CaseRow, suffix: str, place: str) -> tuple[str, bool]:
        """The case's path, and whether a file is there. Raises `BadFile`, for `place`, if that must stay."""
        name = file_stem(row.case_id) + suffix
        longest = max(len(part.encode(errors="replace")) for part in name.split("/"))
        if longest > _LONGEST_NAME_BYTES and not storage.is_remote(self._folder):
            cause = f"Its file's name would take {longest} bytes, and a disk allows {_LONGEST_NAME_BYTES}."
            raise BadFile(place, cause, "Give the case a shorter id, or restore it to a gs:// folder.")
        path = storage.join(self._folder, name)
        if file := _file_at(path):
            self._check_replaceable(file, row, place)
        return path, file is not None

    def write(self, path: str, data: bytes, replacing: bool) -> None:
        write_result(path, data, replacing)
        self._written[path.casefold()] = path

    def _check_replaceable(self, file: storage.Entry, row: CaseRow, place: str) -> None:
        replacing = f"It would replace {file.path}"
        earlier = storage.stat(self._written[key]) if (key := file.path.casefold()) in self._written else None
        if earlier and (earlier.size, earlier.version) == (file.size, file.version):
            cause = f"{replacing}, which on this disk is also {earlier.path}, the result of another case."
            raise BadFile(place, cause, "Restore the two to different folders.")
        # Any file beside the sources counts: a label that the build left out is still somebody's work.
        if self._sources.surround(file.path):
            raise BadFile(place, f"{replacing}, which lies among the dataset's source files.", OWN_FOLDER)
        dataset = marked_dataset(file) if file.version else None
        if dataset == self._dataset:  # It was written after the dataset, so it is none of its sources.
            return
        if source := self._sources.original_of(file, row, is_marked=dataset is not None):
            cause = f"{replacing}, which seems to be one of the dataset's source files, moved or copied from {source}."
            raise BadFile(place, cause, f"{OWN_FOLDER} Not even --overwrite replaces a source.")
        if dataset is None and not self._overwrite:
            cause = f"{replacing}, which restore did not write, or which has been changed since."
            raise BadFile(place, cause, f"{OWN_FOLDER} To replace the file, give --overwrite.")
        if self._keeps_others and not self._overwrite:
            cause = f"{replacing}, which is the result for another scan, or for a dataset's case."
            raise BadFile(
                place, cause, "Give this one its own name= or to=. To replace the file, give overwrite=True."
            )


def _file_at(path: str) -> storage.Entry | None:
    """A broken link counts: in a git-annex repository it stands for a file that has not been fetched."""
    if (file := storage.stat(path)) or storage.is_remote(path):
        return file
    return next(storage.walk(path, skip=lambda name: True), None)
