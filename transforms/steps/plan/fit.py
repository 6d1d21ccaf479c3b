"""What all cases share: the box, each channel's scaling, and the classes."""

from dataclasses import dataclass

from voxelbeam.errors import BadFile, Fault
from voxelbeam.geometry import Box
from voxelbeam.manifest import Channel, Label
from voxelbeam.transforms.job import Job
from voxelbeam.transforms.scan.plan import Cropping
from voxelbeam.transforms.statistics.totals import Totals
from voxelbeam.transforms.steps.plan.channels import fit_channels
from voxelbeam.transforms.steps.plan.classes import name_classes
from voxelbeam.transforms.steps.plan.inventory import Inventory, LabelMap
from voxelbeam.transforms.voxels.labels import label_type


@dataclass(frozen=True)
class Fit:
    job: Job
    cropping: Cropping
    channels: tuple[Channel, ...]
    labels: tuple[Label, ...]
    """With no voxels counted yet."""
    label_values: dict[LabelMap, set[tuple[int, int]]]
    fault: Fault | None = None
    """Why no dataset can be made, even by skipping cases."""

    @property
    def ignores(self) -> bool:
        return bool(self.labels) and self.job.recipe.ignore_label is not None

    @property
    def label_dtype(self) -> str | None:
        return label_type(len(self.labels) - 1, self.ignores).name if self.labels else None


def fit_dataset(inventory: Inventory, box: Box, totals: Totals, job: Job) -> Fit:
    cropping = Cropping.choose(job.settings, inventory.shapes, box)
    stored, scanned = inventory.train_stored, inventory.train_scanned
    if shared := cropping.shared:
        stored = shared.voxels * inventory.train_shapes.total()
        scanned = sum((shared & Box.whole(shape)).voxels * n for shape, n in inventory.train_shapes.items())
    try:
        channels = fit_channels(job, totals, stored, scanned)
    except BadFile as error:
        return Fit(job, cropping, (), (), {}, error.fault)
    return Fit(job, cropping, channels, name_classes(job, inventory), inventory.label_values)
