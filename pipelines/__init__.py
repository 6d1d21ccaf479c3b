"""Building a dataset. `build` is the only public name here."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from voxelbeam.pipelines.driver import build

__all__ = ["build"]


def __getattr__(name: str) -> object:
    """The driver is imported on first use, since a `Preprocessor` needs none."""
    if name != "build":
        raise AttributeError(f"module 'voxelbeam.pipelines' has no attribute {name!r}")
    from voxelbeam.pipelines import driver

    return driver.build


def __dir__() -> list[str]:
    return sorted({*__all__, *(name for name in globals() if name.startswith("__"))})
