"""All that must be known to read one scan, and to store it as its dataset's others are."""

from dataclasses import dataclass, field
from typing import Literal

from voxelbeam.errors import BadFile
from voxelbeam.geometry import Box, Grid, Shape, Spacing, same_spacing
from voxelbeam.manifest import Channel, Label, Method, Target
from voxelbeam.option_values import Crop, sides_of
from voxelbeam.recipe import Recipe
from voxelbeam.records import MAX_PAYLOAD_BYTES, numpy_dtype


@dataclass(frozen=True)
class ChannelSpec:
    name: str
    method: Method
    ct: bool
    mask: Literal["nonzero", "none", "label"]
    fill: float
    """The source value that stands for nothing: it pads a case, and becomes the record's `background`."""
    clip: tuple[float, float] | None = None
    unit: str = ""
    """What its name says that its values are, for files that do not."""


@dataclass(frozen=True)
class Classes:
    """What the source declares about its labels."""

    names: dict[int, str] = field(default_factory=dict)
    """By source value."""
    at_least: int = 0
    """Classes that the dataset has even if they never occur."""
    mask_names: tuple[str, ...] = ()
    """For label files that hold exactly this many masks."""
    is_complete: bool = True
    """Whether no other value may occur, where there are names. BIDS's tables only add to its standard ones."""


@dataclass(frozen=True)
class Inherited:
    """What `--append` and `--fit-from` take over. In a first build each field is empty, and its cases decide."""

    fingerprint: str | None = None
    channels: tuple[Channel, ...] = ()
    labels: tuple[Label, ...] = ()
    takes_all_structures: bool = False
    """Whether neither build gave `--classes`, so that nobody has said which structures may be left out."""
    targets: tuple[Target, ...] = ()
    box: Box | None = None
    """The global box, if the dataset was cropped to one."""
    grid_shape: Shape | None = None
    spacing: Spacing | None = None
    axis_code: str | None = None
    """Where most cases' axes point, if a dataset that is fitted from kept its files' own."""
    scanned_spacing: Spacing | None = None
    """What the scans of a dataset that is fitted from had, before any resampling."""
    revision: int = 0
    ignores: bool = False
    """Whether the labels of a dataset that is appended to keep a value for ignored voxels."""


@dataclass(frozen=True)
class ScanSettings:
    asked: Recipe
    recipe: Recipe
    """With the layout's defaults filled in. `crop` may still be auto.

    By the time that voxels are read, `spacing` is never median, and `classes` is set if labels name structures.
    """
    channels: tuple[ChannelSpec, ...]
    classes: Classes = field(default_factory=Classes)
    inherited: Inherited = field(default_factory=Inherited)

    @property
    def crop(self) -> Crop:
        return Crop.parse(self.recipe.crop)

    @property
    def resize(self) -> tuple[int, ...]:
        return sides_of(self.recipe.resize or "")

    @property
    def ignores(self) -> bool:
        """Whether labels keep their type's highest value for the voxels that nobody annotated."""
        recipe = self.recipe
        return recipe.ignore_label is not None or recipe.unlabelled == "train" or self.inherited.ignores

    @property
    def voxel_bytes(self) -> int:
        """Of one stored voxel's channels."""
        return len(self.channels) * numpy_dtype(self.recipe.dtype).itemsize

    def spacing_for(self, grid: Grid) -> Spacing | None:
        """The spacing to resample an oriented grid to, if any."""
        if isinstance(self.recipe.spacing, tuple):
            return self.recipe.spacing
        # A model knows anatomy at the size that it was trained on, whether or not that build resampled.
        theirs = self.inherited.spacing if self.recipe.fit_from else None
        return theirs if grid.spacing and not same_spacing(grid.spacing, theirs) else None

    def window(self, shape: Shape) -> Box:
        """All of a grid that may be stored: its centre where `--crop` gives sides, or else the whole."""
        sides = self.crop.sides
        sides = (*shape[: 3 - len(sides)], *sides)
        return Box.at(((whole - side) // 2 for whole, side in zip(shape, sides, strict=True)), sides)

    def records_of(self, box: Box) -> int:
        """How many records hold this much of a scan."""
        return box.shape[0] if self.recipe.records == "slices" else 1

    def check_record_size(self, path: str, box: Box) -> None:
        size = box.voxels // self.records_of(box) * (self.voxel_bytes + 2)
        if size > MAX_PAYLOAD_BYTES and self.recipe.records != "tiles":  # Their size is known only later.
            cause = f"Its record would take {size / 2**30:.1f} GiB, and a record holds less than 2 GiB."
            raise BadFile(
                path,
                cause,
                "Use --records tiles or slices, a narrower --dtype, or a coarser --spacing or --resize.",
            )
