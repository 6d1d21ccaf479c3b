"""This package as a wheel for the workers, made from whatever is installed.

An install from a wheel or from git has no project to build, and an editable one has its folders under
other names. The modules that this process imports are what the workers must run, so those are packed.
"""

import base64
import hashlib
import io
import logging
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata, util

from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions
from packaging.requirements import Requirement
from packaging.version import Version

from voxelbeam import storage
from voxelbeam.errors import UsageError

_ROOMS = (
    "voxelbeam",
    *(f"voxelbeam.{name}" for name in ("cli", "loaders", "pipelines", "sources", "transforms")),
)


def ship_wheel(options: PipelineOptions, folder: str) -> None:
    """Write the wheel into `folder`, and add it to the packages that `options` stage."""
    setup = options.view_as(SetupOptions)
    setup.extra_packages = [*(setup.extra_packages or ()), write_wheel(folder)]


@contextmanager
def without_wheel_warning() -> Iterator[None]:
    """Beam warns that a wheel may not suit the workers' platform. Ours is pure Python."""

    def is_wanted(record: logging.LogRecord) -> bool:
        return not re.search(r"voxelbeam-\S+\.whl.*binary-compatible", record.getMessage())

    logger = logging.getLogger("apache_beam.runners.portability.stager")
    logger.addFilter(is_wanted)
    try:
        yield
    finally:
        logger.removeFilter(is_wanted)


def write_wheel(folder: str) -> str:
    """Write the wheel into `folder`, and return its path."""
    try:
        version, pins = metadata.version("voxelbeam"), list(_pinned_dependencies())
    except metadata.PackageNotFoundError as error:
        raise UsageError(
            f"voxelbeam cannot be sent to the workers, because {error.name} is not installed here. "
            "Install it with pip, or give --sdk_container_image."
        ) from None
    info = f"voxelbeam-{version}.dist-info"
    files = dict(modules())
    files[f"{info}/METADATA"] = _lines(
        "Metadata-Version: 2.1",
        "Name: voxelbeam",
        f"Version: {version}",
        *(f"Requires-Dist: {pin}" for pin in pins),
    )
    files[f"{info}/WHEEL"] = _lines(
        "Wheel-Version: 1.0", "Generator: voxelbeam", "Root-Is-Purelib: true", "Tag: py3-none-any"
    )
    files[f"{info}/RECORD"] = _lines(*(_record(*file) for file in files.items()), f"{info}/RECORD,,")
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    path = storage.join(folder, f"voxelbeam-{version}-py3-none-any.whl")
    storage.write(path, wheel.getvalue())
    return path


def modules() -> Iterator[tuple[str, bytes]]:
    """Each file of this package, by its name in a wheel."""
    for room in _ROOMS:
        spec = util.find_spec(room)  # Finds the loaders without importing TensorFlow.
        for folder in (spec and spec.submodule_search_locations) or ():
            for entry in storage.walk(
                folder, skip=lambda name: name == "__pycache__" or name.startswith(".")
            ):
                if entry.version:  # A strict editable install keeps the links of deleted files.
                    yield room.replace(".", "/") + entry.path.removeprefix(folder), storage.read(entry)


def _pinned_dependencies() -> Iterator[str]:
    """The launcher's versions: the shards' bytes, and the pickles between the two, depend on them."""
    for requirement in map(Requirement, metadata.requires("voxelbeam") or ()):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            yield f"{requirement.name}=={Version(metadata.version(requirement.name)).public}"


def _record(name: str, data: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(data)}"


def _lines(*lines: str) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
