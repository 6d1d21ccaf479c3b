"""nnU-Net v2: fingerprint, plan and preprocess its 3d_fullres configuration alone, or draw patches from that."""

import json
import os
from pathlib import Path

from benchmarks.peers import common, timing


def prepare(source: Path, out: Path, spacing: float | None, for_patches: bool) -> None:
    (out / "raw").mkdir(parents=True)
    (out / "raw/Dataset001_Cases").symlink_to(source)
    os.environ.update({f"nnUNet_{name}": str(out / name) for name in ("raw", "preprocessed", "results")})
    # Not at the top, where each of its spawned workers would import the planner too.
    from nnunetv2.experiment_planning import plan_and_preprocess_api as nnunet

    nnunet.extract_fingerprint_dataset(1, num_processes=common.WORKERS, verbose=False)
    _, name = nnunet.plan_experiment_dataset(1, overwrite_target_spacing=spacing and (spacing,) * 3)
    if for_patches:  # It sizes the blocks of its files by the patch.
        file = out / f"preprocessed/Dataset001_Cases/{name}.json"
        plans = json.loads(file.read_text())
        plans["configurations"]["3d_fullres"]["patch_size"] = timing.PATCH
        file.write_text(json.dumps(plans))
    nnunet.preprocess_dataset(1, name, ["3d_fullres"], [common.WORKERS])


if __name__ == "__main__":
    options = common.arguments(__doc__)
    if options.source:
        prepare(options.source.resolve(), options.out, options.spacing, options.for_patches)
    else:
        from benchmarks.peers import nnunet_loader

        timing.serve(alone=nnunet_loader.alone, workers=nnunet_loader.in_workers)
