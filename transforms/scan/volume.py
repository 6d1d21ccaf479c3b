"""A case in memory."""

from dataclasses import dataclass, field

import xxhash

from voxelbeam.geometry import Grid, Shape, triple
from voxelbeam.manifest import SourceGrid
from voxelbeam.transforms.scan.settings import ScanSettings
from voxelbeam.transforms.voxels.arrays import Array
from voxelbeam.transforms.voxels.labels import ignore_mark


@dataclass
class Voxels:
    """All that the second pass needs: contiguous arrays `[D, H, W]`, not yet cropped or normalised."""

    shape: Shape
    channels: list[Array] = field(default_factory=list)
    label: Array | None = None

    @property
    def arrays(self) -> list[Array]:
        """The channels, and then any label."""
        return self.channels if self.label is None else [*self.channels, self.label]

    @classmethod
    def from_arrays(cls, arrays: list[Array], channels: int) -> "Voxels":
        return cls(triple(arrays[0].shape), arrays[:channels], *arrays[channels:])

    def digest(self) -> str:
        """The image's digest, a dash, and the label's."""
        image = xxhash.xxh3_64(str(self.shape).encode())
        for channel in self.channels:
            image.update(channel.data)
        label = "" if self.label is None else xxhash.xxh3_64_hexdigest(self.label.data)
        return f"{image.hexdigest()}-{label}"

    def ignored(self, settings: ScanSettings) -> int | None:
        """What the label holds where nobody annotated, in a build that has such voxels."""
        if self.label is None or not settings.ignores:
            return None
        return ignore_mark(self.label.dtype)


@dataclass
class Volume:
    """A case's voxels, and what reading them has shown."""

    voxels: Voxels
    grid: Grid
    source: SourceGrid
    descriptions: list[str] = field(default_factory=list)
    """What each channel's file calls it, as a DICOM series does. Empty where it says nothing."""
    units: list[str] = field(default_factory=list)
    """What each channel's file says that its values are: `HU`, `SUV`, or nothing."""
    structures: dict[int, tuple[str, ...]] = field(default_factory=dict)
    """The names of the structures that each class has taken."""
    label_values: dict[int, int] = field(default_factory=dict)
    """The class of each source value that occurs."""
    source_voxels: dict[int, int] = field(default_factory=dict)
    """The voxels of each class from 1 up, before any resampling."""
    label_step: str = ""
    """The step that resampled the label, as a message names it, if one did."""
    is_costly: bool = False
    """Whether making these voxels again would take much longer than reading them from a plain file."""
    masks: int = 0
    overlap_voxels: int = 0
    warnings: dict[str, str] = field(default_factory=dict)

    def warn(self, kind: str, detail: str) -> None:
        """Add a warning of a kind in `WARNING_KINDS`, or another detail to one that the case has."""
        self.warnings[kind] = f"{self.warnings[kind]}, {detail}" if kind in self.warnings else detail


def class_name(index: int, label_values: dict[int, int], settings: ScanSettings) -> str:
    """What a message calls a class, in a case whose source values have these classes."""
    if index < len(settings.inherited.labels):
        return settings.inherited.labels[index].name
    if settings.recipe.classes:
        return list(settings.recipe.classes)[index - 1]
    declared = settings.classes.names or dict(enumerate(settings.classes.mask_names, start=1))
    names = [declared[value] for value, own in label_values.items() if own == index and value in declared]
    return " + ".join(dict.fromkeys(names)) or f"class {index}"
