"""`voxelbeam.Preprocessor`: what a dataset has fitted, ready for one new scan after another."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from voxelbeam.errors import UsageError
from voxelbeam.manifest import Manifest
from voxelbeam.pipelines.inheritance import Inheritance
from voxelbeam.recipe import Recipe
from voxelbeam.storage import Path

if TYPE_CHECKING:
    from voxelbeam.dataset.dataset import Dataset
    from voxelbeam.transforms.restore.prepared_scan import PreparedScan


class Preprocessor:
    """Prepares new scans as a dataset's cases were, with the very result of `build --fit-from`.

    It writes nothing and needs neither Beam nor TensorFlow. It pickles, and threads may share it.

    Args:
        dataset: The dataset's folder, its `manifest.json` alone, or what `voxelbeam.open` returns. It is read
            now, and never again.
        recipe: The options that such a build would be given, such as `Recipe(modalities="t2,adc")`.

    Raises:
        UsageError: The dataset holds pictures, or an option cannot go with it.
        DataError: There is no dataset there, or it is damaged.
    """

    def __init__(self, dataset: "Path | Dataset", recipe: Recipe | None = None) -> None:
        if isinstance(dataset, str | os.PathLike):
            path, manifest = os.fspath(dataset), Manifest.load(dataset)
        elif hasattr(dataset, "folder"):
            path, manifest = dataset.folder, dataset.manifest
        else:
            raise UsageError(f"The dataset is a {type(dataset).__name__}. Give its path, or its manifest's.")
        if not isinstance(recipe, Recipe | None):
            raise UsageError(f"The recipe is a {type(recipe).__name__}. Give voxelbeam.Recipe(**options).")
        self._asked = (recipe or Recipe()).model_copy(update={"fit_from": path})
        self._inheritance = Inheritance.fitting(self._asked, manifest)

    def __call__(self, source: Path | Sequence[Path] | Mapping[Any, Any]) -> "PreparedScan":
        """Prepare one scan.

        Args:
            source: What `build --fit-from` takes for one case, or `{channel: path}`, or `{channel: (array, affine)}`
                as nibabel gives them. A channel is its name in the dataset, or its index.

        Raises:
            UsageError: The source holds several cases, or other channels than the dataset.
            DataError: It is faulty. The message is the build's.
        """
        from voxelbeam.pipelines.one_scan import prepare_scan  # So that a program starts at once.

        return prepare_scan(source, self._asked, self._inheritance)

    def __repr__(self) -> str:
        return f"voxelbeam.Preprocessor({self._asked.fit_from!r})"
