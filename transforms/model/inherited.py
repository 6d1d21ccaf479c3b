"""What `--append` and `--fit-from` take over from an earlier dataset."""

from dataclasses import dataclass

from voxelbeam.geometry import Box, Shape, Spacing
from voxelbeam.manifest import Channel, Label, Target


@dataclass(frozen=True)
class Inherited:
    """A first build inherits nothing: each field is then empty, and the build works it out from its cases."""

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
