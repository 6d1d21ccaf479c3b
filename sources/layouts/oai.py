"""The Osteoarthritis Initiative's knees: HDF5 pairs `<case>.im` and `<case>.seg`."""

import re
from collections import defaultdict
from dataclasses import replace

from voxelbeam.errors import UsageError
from voxelbeam.recipe import Recipe
from voxelbeam.sources.cases import CaseFiles, Missing, Role, as_label, make_cases
from voxelbeam.sources.collection import Collection, Sign
from voxelbeam.sources.labels import idle_truth
from voxelbeam.sources.listing import Listing, ScanFile
from voxelbeam.sources.names import split_named
from voxelbeam.transforms.scan.settings import Classes

LOOKS_FOR = "HDF5 pairs <case>.im and <case>.seg"
MASKS = (
    "femoral cartilage",
    "medial tibial cartilage",
    "lateral tibial cartilage",
    "patellar cartilage",
    "lateral meniscus",
    "medial meniscus",
)


def recognise(listing: Listing, recipe: Recipe) -> Sign | None:
    return next((Sign(volume.path) for volume in listing.volumes if volume.suffix == ".im"), None)


def collect(listing: Listing, recipe: Recipe) -> Collection:
    if len(recipe.modalities or ()) > 1:
        raise UsageError("A knee has one channel, so --modalities takes one name.")
    pairs: dict[tuple[str, str], dict[str, list[ScanFile]]] = defaultdict(lambda: defaultdict(list))
    for volume in listing.volumes:
        if volume.suffix in (".im", ".seg"):
            pairs[volume.folder, volume.stem][volume.suffix[1:]].append(volume)
    # A folder of labels alone holds predictions, such as `restore` writes.
    folders = {folder for (folder, _), files in pairs.items() if "im" in files}
    found = (_case_files(name, files) for (folder, name), files in pairs.items() if folder in folders)
    apart = (
        label.path for (folder, _), files in pairs.items() if folder not in folders for label in files["seg"]
    )
    return replace(
        make_cases(found, recipe.modalities or ("image",), recipe),
        classes=Classes(mask_names=MASKS),
        notices=() if (recipe.truth or "").lower() == "seg" else idle_truth(recipe, "the .seg files"),
        left_out={
            path: "labels in a folder without images"
            for path in apart
            if not path.startswith(listing.datasets)
        },
    )


def _case_files(name: str, files: dict[str, list[ScanFile]]) -> CaseFiles:
    images, labels = files["im"], files["seg"]
    place, (prefix, underscore, _) = (images or labels)[0].path, name.partition("_")
    return CaseFiles(
        name,
        [
            Role("the image", images)
            if images
            else Missing(place, f"There is no {name}.im beside it.", "Add it, or remove this.")
        ],
        as_label(labels) or Missing(place, f"There is no {name}.seg beside it."),
        subject=re.sub(r"_V\d+$", "", name, flags=re.IGNORECASE),
        split=(split_named(prefix) if underscore else None) or "",
    )
