"""Work on paths that needs no storage."""

import os
from collections.abc import Iterable

from voxelbeam.errors import BadFile


def common_folder(paths: Iterable[str]) -> str:
    """The deepest folder that holds all these files."""
    # Not os.path.commonpath, which would make gs:// into gs:/.
    folders = {path.rpartition("/")[0] for path in paths}
    return "/".join(os.path.commonprefix([folder.split("/") for folder in folders]))  # noqa: RUF071


def check_utf8(paths: Iterable[str]) -> None:
    """Raise `BadFile` for the first of `paths` that could not be written down as UTF-8."""
    for path in paths:
        try:
            path.encode()
        except UnicodeEncodeError:
            raise BadFile(ascii(path), "Its name is not valid UTF-8.", "Rename it.") from None
