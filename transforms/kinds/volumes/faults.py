"""Gathering a case's faults, so that one run names every faulty file."""

from voxelbeam.errors import BadFile, Fault


class Faults(list[Fault]):
    """A list that, as a context manager, takes in the `BadFile` that its block raises."""

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, BadFile):
            self.append(error.fault)
        return isinstance(error, BadFile)
