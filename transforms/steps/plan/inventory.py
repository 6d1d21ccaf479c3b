"""What must be known of all cases together before one can be planned. It adds up in any order."""

from collections import Counter
from dataclasses import dataclass, field

from voxelbeam.geometry import EMPTY_BOX, Box, Shape
from voxelbeam.transforms.job import Job, is_training
from voxelbeam.transforms.scan.plan import own_box
from voxelbeam.transforms.statistics.totals import Totals
from voxelbeam.transforms.steps.packed import Packed
from voxelbeam.transforms.steps.survey import Surveyed, SurveyedBatch

LabelMap = tuple[tuple[int, int], ...]
"""A layout's map from source value to class. Cases that share one share their source's numbering."""


@dataclass
class Inventory:
    shapes: set[Shape] = field(default_factory=set)
    train_shapes: Counter[Shape] = field(default_factory=Counter)
    train_stored: int = 0
    """The voxels in the train cases' own boxes."""
    train_scanned: int = 0
    """Those of them that are no padding."""
    label_values: dict[LabelMap, set[tuple[int, int]]] = field(default_factory=dict)
    """Each source value that occurs, with its class. Empty if no case has a label."""
    masks: int = 0

    def add(self, other: "Inventory") -> None:
        self.shapes |= other.shapes
        self.train_shapes.update(other.train_shapes)
        self.train_stored += other.train_stored
        self.train_scanned += other.train_scanned
        for label_map, pairs in other.label_values.items():
            self.label_values.setdefault(label_map, set()).update(pairs)
        self.masks = max(self.masks, other.masks)

    def add_case(self, item: Surveyed, job: Job) -> None:
        summary, shape = item.summary, item.summary.grid.shape
        self.shapes.add(shape)
        if is_training(item.case.split):
            box = own_box(summary, job.settings)
            self.train_shapes[shape] += 1
            self.train_stored += box.voxels
            self.train_scanned += (box & Box.whole(shape)).voxels
        if summary.label_voxels is not None:
            label_map = tuple(sorted(item.case.label_map.items()))
            self.label_values.setdefault(label_map, set()).update(summary.label_values.items())
            self.masks = max(self.masks, summary.masks)


def take_stock(batch: Packed[SurveyedBatch], job: Job) -> tuple[Box, Totals, Inventory]:
    """A batch's share of the global box, of the train split's statistics, and of the inventory."""
    box, totals, inventory = EMPTY_BOX, Totals(), Inventory()
    for item in batch.unpack().sound:
        box |= item.summary.box
        if is_training(item.case.split):
            totals += item.summary.totals
        inventory.add_case(item, job)
    return box, totals, inventory
