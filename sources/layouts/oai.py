"""The Osteoarthritis Initiative's knees: HDF5 pairs `<case>.im` and `<case>.seg`."""

import re
from collections import defaultdict

from voxelbeam.errors import Fault, UsageError
from voxelbeam.recipe import Recipe
from voxelbeam.sources.collection import UNWANTED_LABELS, Collection, idle_truth, missing_label, wants_labels
from voxelbeam.sources.listing import Listing, ScanFile, pick
from voxelbeam.sources.split_files import split_named
from voxelbeam.transforms.case import Case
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


def recognise(listing: Listing, recipe: Recipe) -> str | None:
    return next((volume.path for volume in listing.volumes if volume.suffix == ".im"), None)


def collect(listing: Listing, recipe: Recipe) -> Collection:
    if len(recipe.modalities or ()) > 1:
        raise UsageError("A knee has one channel, so --modalities takes one name.")
    pairs: dict[tuple[str, str], dict[str, list[ScanFile]]] = defaultdict(lambda: defaultdict(list))
    for volume in listing.volumes:
        if volume.suffix in (".im", ".seg"):
            pairs[volume.folder, volume.stem][volume.suffix[1:]].append(volume)
    # A folder of labels alone holds predictions, such as `restore` writes.
    folders = {folder for (folder, _), files in pairs.items() if "im" in files}
    cases = [_case(name, files, recipe) for (folder, name), files in pairs.items() if folder in folders]
    left_out, extras = {}, {}
    for (folder, _), files in pairs.items():
        for label in files["seg"]:
            if folder not in folders:
                left_out[label.path] = "labels in a folder without images"
            elif not wants_labels(recipe):
                extras[label.path] = UNWANTED_LABELS
    return Collection(
        cases,
        recipe.modalities or ("image",),
        Classes(mask_names=MASKS),
        notices=() if (recipe.truth or "").lower() == "seg" else idle_truth(recipe, "the .seg files"),
        left_out={path: why for path, why in left_out.items() if not path.startswith(listing.datasets)},
        extras=extras,
    )


def _case(name: str, files: dict[str, list[ScanFile]], recipe: Recipe) -> Case:
    faults: list[Fault] = []
    image = pick(files["im"], "the image", faults)
    label = pick(files["seg"], "the label", faults) if wants_labels(recipe) else None
    no_label = None
    if not files["im"]:
        faults.append(
            Fault(files["seg"][0].path, f"There is no {name}.im beside it.", "Add it, or remove this.")
        )
    elif wants_labels(recipe) and not files["seg"]:
        no_label = missing_label(files["im"][0].path, f"There is no {name}.seg beside it.")
    prefix, underscore, _ = name.partition("_")
    return Case(
        name,
        (image,) if image else (),
        (label,) if label else (),
        subject=re.sub(r"_V\d+$", "", name, flags=re.IGNORECASE),
        split=(split_named(prefix) if underscore else None) or "",
        faults=tuple(faults),
        no_label=no_label,
    )
