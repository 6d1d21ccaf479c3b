"""The manifest, as far as it is known before any shard is written."""

from collections.abc import Sequence

import numpy as np

from voxelbeam.errors import Fault
from voxelbeam.geometry import same_spacing
from voxelbeam.manifest import Manifest, Recipes, Split
from voxelbeam.transforms.job import REVISION
from voxelbeam.transforms.kinds import kind_of
from voxelbeam.transforms.scan.plan import only
from voxelbeam.transforms.steps.plan.comparison import Outline
from voxelbeam.transforms.steps.plan.fit import Fit
from voxelbeam.transforms.steps.plan.notices import list_notices
from voxelbeam.transforms.steps.plan.tally import Tally


def draft_manifest(
    fit: Fit,
    tally: Tally,
    splits: dict[str, Split],
    cases: Sequence[Outline],
    skipped: Sequence[Fault],
    earlier: Manifest | None,
) -> Manifest:
    """`earlier` is the dataset that is appended to."""
    job, cropping, has_arrays = fit.job, fit.cropping, kind_of(fit.job).STORES_ARRAYS
    labels = [label.model_copy(update={"voxels": tally.class_voxels[label.index]}) for label in fit.labels]
    resolved = job.recipe.model_copy(update={"crop": str(cropping.crop)})
    recipes = Recipes(
        asked=job.settings.asked.model_dump(mode="json"), resolved=resolved.model_dump(mode="json")
    )
    spacing = cases[0].spacing
    return Manifest.model_validate(
        {
            "format": _format(fit),
            "kind": job.kind,
            "fingerprint": job.fingerprint,
            "rebuilds": job.rebuilds,
            "revision": earlier.revision if earlier else REVISION,
            "recipe": earlier.recipe if earlier else recipes,
            "dtype": job.recipe.dtype if has_arrays else None,
            "label_dtype": fit.label_dtype,
            "compression": job.recipe.compression,
            "shape": only(tally.shapes),
            "spacing": spacing if all(same_spacing(spacing, case.spacing) for case in cases) else None,
            "box": cropping.shared or (None if cropping.crop.mode == "case" else only(tally.boxes)),
            "grid_shape": cropping.grid_shape if has_arrays else None,
            "channels": fit.channels,
            "labels": labels,
            "ignore_index": np.iinfo(str(fit.label_dtype)).max if fit.ignores else None,
            "targets": [t.model_copy(update={"missing": tally.missing_targets[t.name]}) for t in job.targets],
            "splits": splits,
            "split_cutoffs": job.split_cutoffs,
            "cases": f"{job.data_folder}/cases.jsonl",
            "skipped": skipped,
            "left_out": job.left_out,
            "warnings": list(list_notices(fit, tally, labels)),
        }
    )


def _format(fit: Fit) -> int:
    """A reader of format 1 would take ignored voxels for a class, and call the newer methods damage."""
    return 2 if fit.ignores or any(channel.normalize in ("range", "rgb") for channel in fit.channels) else 1
