"""voxelbeam's `intensity`, for the peers that have no such transform."""

import torch


def intensity(image: torch.Tensor) -> torch.Tensor:
    """In place. The std is of a sample of the voxels, as voxelbeam's is."""
    shift, scale = torch.empty(2, len(image), 1, 1, 1).uniform_(-0.1, 0.1)
    return image.add_(shift * image[:, ::4, ::4].std(dim=(1, 2, 3), keepdim=True)).mul_(1 + scale)
