"""Arithmetic on paths, which needs no storage."""

import os
from collections.abc import Iterable


def common_folder(paths: Iterable[str]) -> str:
    """The deepest folder that holds all these files."""
    # Not os.path.commonpath, which would make gs:// into gs:/.
    folders = {path.rpartition("/")[0] for path in paths}
    return "/".join(os.path.commonprefix([folder.split("/") for folder in folders]))  # noqa: RUF071
