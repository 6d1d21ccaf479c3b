"""What can go wrong, in the words that the user reads."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


class VoxelbeamError(Exception):
    """Base of every error that this package raises on purpose."""


class UsageError(VoxelbeamError, ValueError):
    """A wrong call: an option or argument that cannot be right. Exit status 2."""


class DataError(VoxelbeamError):
    """A fault in the data or the storage. Exit status 1."""


class StorageError(DataError):
    """The storage failed. This never makes a case faulty, so `--skip-bad` cannot hide it."""


class MissingFile(StorageError):
    """There is no file at a path."""


@dataclass(frozen=True, slots=True)
class Fault:
    """Why one case cannot be built."""

    file: str
    cause: str
    remedy: str
    case_id: str = ""

    def __str__(self) -> str:
        heading = f"{self.case_id}: {self.file}" if self.case_id else self.file
        return f"{heading}\n    {self.cause}\n    Fix: {self.remedy}"


class BadFile(DataError):
    """One file cannot be used. Within a build it becomes a `Fault` of its case."""

    def __init__(self, file: str, cause: str, remedy: str) -> None:
        super().__init__(file, cause, remedy)
        self.fault = Fault(file, cause, remedy)

    @classmethod
    def of(cls, fault: Fault) -> "BadFile":
        return cls(fault.file, fault.cause, fault.remedy)

    def __str__(self) -> str:
        return str(self.fault)


class Faults(list[Fault]):
    """A list that, as a context manager, takes in the `BadFile` that its block raises."""

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, BadFile):
            self.append(error.fault)
        return isinstance(error, BadFile)


class FaultyCases(DataError):
    """Every fault that a build found. `can_skip` says that `--skip-bad` may yet make a dataset of the rest."""

    def __init__(self, faults: Sequence[Fault], can_skip: bool = True) -> None:
        super().__init__(faults)
        self.faults, self.can_skip = faults, can_skip

    def __str__(self) -> str:
        cases = len({fault.case_id for fault in self.faults if fault.case_id})
        lines = [str(fault) for fault in self.faults]
        if cases:
            remedy = "Mend them, or leave them out with --skip-bad." if self.can_skip else "Mend them."
            lines.append(f"{plural(cases, 'faulty case')}. {remedy}")
        return "\n".join([f"{plural(len(self.faults), 'fault')}:", *lines])


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Iterable[object], most: int = 5, separator: str = ", ") -> str:
    """The first few names, and how many more there are."""
    words = [str(name) for name in names]
    more = f" and {len(words) - most:,} more" if len(words) > most else ""
    return separator.join(words[:most]) + more


def nearest(word: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the closest choice, or nothing."""
    matches = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {matches[0]}?" if matches else ""
