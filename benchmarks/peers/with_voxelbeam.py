"""Draw patches with `train_input`, timed as the peers' are. It runs in the project's own environment."""

from typing import Any

from benchmarks.peers import timing
from voxelbeam import loaders

_AUGMENT = {"": (), "flip and intensity": ["flip", "intensity"], "nnunet": "nnunet"}


def batches(request: timing.Request) -> tuple[Any, int]:
    train = loaders.train_input(
        request.prepared,
        batch_size=timing.BATCH_SIZE,
        patch=timing.PATCH,
        patches_per_record=request.each,
        augment=_AUGMENT[request.augment],
    )
    return train(), timing.BATCH_SIZE


if __name__ == "__main__":
    timing.serve(workers=batches)
