"""Train MONAI's U-Net in PyTorch on a built dataset, save it, and segment the validation cases.

    python examples/train_torch.py OUT --patch 32,32,32 --steps 600 --to predictions

It needs torch and monai, and no TensorFlow.
"""

import argparse
import copy
from collections.abc import Iterable

import monai
import numpy as np
import torch

import voxelbeam

BATCH_SIZE = 2


def train(model: torch.nn.Module, batches: Iterable[dict], steps: int, device: torch.device) -> None:
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    dice_loss = monai.losses.MaskedDiceLoss(include_background=False, to_onehot_y=True, batch=True)
    for step, arrays in enumerate(batches, start=1):
        batch = {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
        logits, label = model(batch["image"]), batch["label"]
        # Only a dataset with voxels that nobody annotated has weights.
        weight = batch.get("weight", torch.ones(label.shape, device=device))
        entropy = (torch.nn.functional.cross_entropy(logits, label, reduction="none") * weight).mean()
        loss = entropy + dice_loss(logits.softmax(1), label[:, None], weight[:, None])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 50 == 0 or step == steps:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", metavar="OUT")
    parser.add_argument("--patch", type=lambda text: tuple(map(int, text.split(","))), default=(32, 32, 32))
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--fold", type=int, help="for a dataset built with --folds")
    parser.add_argument("--save", metavar="FILE", default="unet.pt2", help="where to write the model")
    parser.add_argument("--to", metavar="DIR", default="predictions", help="where to write the segmentations")
    options = parser.parse_args()
    if len(options.patch) != 3 or any(side % 4 for side in options.patch):
        parser.error("--patch takes d,h,w, each a multiple of 4")

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    dataset = voxelbeam.open(options.dataset)
    held_out = dataset.cases("validation", fold=options.fold)
    channels, classes = len(dataset.manifest.channels), len(dataset.manifest.labels)
    model = monai.networks.nets.UNet(3, channels, classes, (16, 32, 64), (2, 2), num_res_units=1).to(device)
    patches = dataset.patches(
        patch=options.patch,
        count=options.steps * BATCH_SIZE,
        fold=options.fold,
        foreground_share=0.5,
        channels_first=True,
    )
    train(model, patches.batches(BATCH_SIZE), options.steps, device)
    model.eval()
    # An exported model loads without MONAI, and takes batches of one such patch.
    example = torch.zeros(1, channels, *options.patch)
    torch.export.save(torch.export.export(copy.deepcopy(model).cpu(), (example,)), options.save)

    @torch.no_grad()
    def logits(batch: np.ndarray) -> torch.Tensor:
        return model(torch.from_numpy(batch).to(device)).cpu()

    window = {"patch": options.patch, "batch_size": 4, "activation": "softmax", "channels_first": True}
    predictions = ((name, voxelbeam.predict(logits, dataset[name].image, **window)) for name in held_out)
    print(*voxelbeam.restore(options.dataset, predictions, to=options.to), sep="\n")


if __name__ == "__main__":
    try:
        main()
    except voxelbeam.VoxelbeamError as error:
        raise SystemExit(error) from None
