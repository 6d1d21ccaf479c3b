"""A case's one grid, and the way of each of its files onto it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from voxelbeam.errors import BadFile, some
from voxelbeam.geometry import Grid, in_millimetres, same_spacing, shape_text
from voxelbeam.manifest import SourceGrid
from voxelbeam.transforms.formats.scan import Scan, check_case_size
from voxelbeam.transforms.scan.settings import ScanSettings
from voxelbeam.transforms.voxels import orientation
from voxelbeam.transforms.voxels.alignment import Alignment
from voxelbeam.transforms.voxels.orientation import Axes, orient_grid, same_place
from voxelbeam.transforms.voxels.resampler import resampled_grid, resized_grid

_WRONG_FILES = "Check that they belong together."
_LOST_HEADER = "If it was drawn on that image, voxel for voxel, --label-grid image puts it there."
_TRANSPOSED = (
    "It has that image's shape with the axes in another order. If it was drawn on it, voxel for voxel, save it "
    "with the image's order of axes and header."
)
_ONE_SLICE = (
    "It has the size of one slice. If there is a picture for each, stack them into a NIfTI or NRRD file on the "
    "image's grid."
)


@dataclass(frozen=True)
class Placement:
    """How one file lies against the case's grid."""

    axes: Axes
    grid: Grid
    """The file's own, after those flips and swaps."""
    needs_aligning: bool = False


class CaseGrid:
    """The grid of a case's reference file: its first channel's, or that of the channel that `--align` names."""

    def __init__(self, reference: Scan, settings: ScanSettings, images: Sequence[Scan] = ()) -> None:
        self.reference, self._settings = reference, settings
        self._images = [reference, *(image for image in images if image is not reference)]
        self.axes = oriented_axes(reference, reference, settings)
        self.oriented = orient_grid(reference.grid, self.axes)
        self.stored = (_resized if settings.resize else _resampled)(reference.path, self.oriented, settings)
        """The oriented grid after any resampling."""
        self.is_resampled = self.stored.shape != self.oriented.shape or not same_spacing(
            self.stored.spacing, self.oriented.spacing
        )
        for shape in (self.oriented.shape, self.stored.shape):
            check_case_size(reference.path, shape, max(len(settings.channels), reference.source.channels))
        settings.check_record_size(reference.path, settings.window(self.stored.shape))

    def place(self, scan: Scan) -> Placement:
        """Raises `BadFile` if the file lies on another grid, and cannot or may not be aligned."""
        placement = self._nearest_placement(scan)
        if not placement.needs_aligning:
            return placement
        grid, theirs = placement.grid, self.oriented
        check_case_size(scan.path, grid.shape, scan.source.channels)
        both = f"in D, H, W it has {grid}, and that has {theirs}."
        if grid.shape == theirs.shape and str(grid) == str(theirs):
            both += " Their axes point different ways."
        if unplaced := [file.path for file in (scan, self.reference) if not states_position(file)]:
            cause = f"It lies on another grid than {self.reference.path}: {both}"
            remedy = f"{_WRONG_FILES} --align cannot help, as {unplaced[-1]} does not state its position."
            raise BadFile(scan.path, cause, remedy)
        if not Alignment(grid, theirs).covered:
            cause = f"It does not overlap {self.reference.path}: {both}"
            remedy = f"{_WRONG_FILES} --align follows their coordinates, so register one to the other first."
            raise BadFile(scan.path, cause, remedy)
        if not self._settings.recipe.align:
            channel = self._settings.channels[0].name
            remedy = f"{_WRONG_FILES} If they do, --align {channel} resamples one onto the other."
            raise BadFile(scan.path, f"It lies on another grid than {self.reference.path}: {both}", remedy)
        return placement

    def place_label(self, label: Scan) -> Placement:
        """As `place`, but with what `--label-grid` makes of a label."""
        alike = self.images_alike(label)
        if image := self.image_under(label):
            if image is not self.reference and not all(_same_grid(image.grid, other.grid) for other in alike):
                cause = f"It has the shape of {some(other.path for other in alike)}, whose grids differ."
                raise BadFile(label.path, cause, "Give --align the channel that it was drawn on.")
            return self.place(image)
        try:
            return self.place(label)
        except BadFile as error:
            cause, remedy = error.fault.cause, error.fault.remedy
            if self._settings.recipe.label_grid == "image":
                if all(image.grid.shape != label.grid.shape for image in self._images):
                    own, theirs = shape_text(label.grid.shape), shape_text(self.reference.grid.shape)
                    cause += (
                        f" --label-grid image needs the image's very shape as stored, {theirs}, not {own}."
                    )
            elif alike and alike[0] is self.reference:
                remedy = f"{_LOST_HEADER} If not: {remedy}"
            elif alike and self._settings.recipe.align and len(alike) == 1:
                remedy = f"It has the shape of {alike[0].path}. {_LOST_HEADER} If not: {remedy}"
            if self.is_transposed(label):
                remedy = f"{_TRANSPOSED} If not: {remedy}"
            elif label.grid.shape == (1, *self.reference.grid.shape[1:]) != self.reference.grid.shape:
                remedy = f"{_ONE_SLICE} If not: {remedy}"
            raise BadFile(label.path, cause, remedy) from None

    def is_transposed(self, label: Scan) -> bool:
        """Whether a label has an image's shape only with its axes in another order, and does not lie on it."""
        shapes = [image.grid.shape for image in self._images]
        has_its_sides = label.grid.shape not in shapes and sorted(label.grid.shape) in map(sorted, shapes)
        return has_its_sides and not self.fits_an_image(label)

    def images_alike(self, label: Scan) -> list[Scan]:
        """The images that have a label's very shape, the reference first. None if it has the grid of one."""
        alike = [image for image in self._images if image.grid.shape == label.grid.shape]
        return [] if any(_same_grid(image.grid, label.grid) for image in alike) else alike

    def image_under(self, label: Scan) -> Scan | None:
        """The image whose grid `--label-grid image` gives to a label, in place of its own."""
        if self._settings.recipe.label_grid == "own":
            return None
        return next(iter(self.images_alike(label)), None)

    def is_adrift(self, label: Scan) -> bool:
        """Whether a label has the reference's very shape, and its header puts it wholly elsewhere."""
        own, theirs = label.grid, self.reference.grid
        return (
            bool(own.shape == theirs.shape and own.affine and theirs.affine)
            and not Alignment(own, theirs).covered
        )

    def fits_an_image(self, label: Scan) -> bool:
        """Whether its own header puts a label on the very voxels of an image, in whatever order."""
        return any(not _placement_on(image.grid, label.grid).needs_aligning for image in self._images)

    def restored_as(self, labels: Sequence[Scan]) -> SourceGrid:
        """The file that `restore` writes for: the label's if it lies on this grid, and else the reference's."""
        like = labels[0] if labels else self.reference
        image = self.image_under(like)
        placement = self._nearest_placement(image or like)
        # Structures are drawn on the reference's own axes.
        if placement.needs_aligning or (like.structures and placement.axes != self.axes):
            header = self.reference.header if like.source.format == self.reference.source.format else {}
            return SourceGrid(
                format=like.source.format, grid=self.reference.grid, axes=self.axes, header=header
            )
        grid, header = like.grid, like.header
        if image and image.source.format == like.source.format:
            grid, header = image.grid, image.header
        elif image:  # Where a format has no affine, its header says how it is stored, and not where it lies.
            grid, header = in_millimetres(image.grid), {} if grid.affine else header
        if not same_spacing(placement.grid.spacing, self.oriented.spacing):
            # It has the image's affine, so it has the image's unit too, whatever it says itself.
            grid = replace(
                grid, spacing=orient_grid(self.oriented, orientation.inverse(placement.axes)).spacing
            )
        return SourceGrid(format=like.source.format, grid=grid, axes=placement.axes, header=header)

    def _nearest_placement(self, scan: Scan) -> Placement:
        axes = oriented_axes(scan, self.reference, self._settings)
        grid = orient_grid(scan.grid, axes)
        if same_place(self.oriented, grid):
            return Placement(axes, grid)
        return _placement_on(self.oriented, scan.grid)


def _resampled(path: str, oriented: Grid, settings: ScanSettings) -> Grid:
    if settings.recipe.spacing and not oriented.spacing:
        raise BadFile(path, "It does not state its spacing.", "Leave out --spacing, or use NIfTI.")
    spacing = settings.spacing_for(oriented)
    stored = resampled_grid(oriented, spacing) if spacing else oriented
    if stored.shape == (1, 1, 1) != oriented.shape:
        cause = f"It has {oriented}, which is a single voxel at {shape_text(spacing or ())} mm."
        raise BadFile(path, cause, "Check the unit in its header, and any --spacing.")
    return stored


def _resized(path: str, oriented: Grid, settings: ScanSettings) -> Grid:
    depth, *plane = oriented.shape
    if 2 in (len(settings.resize), len(settings.crop.sides)) and depth > 1 and 1 in plane:
        cause = f"It is one upright slice, of {shape_text(oriented.shape)} once it is oriented."
        raise BadFile(path, cause, "To resize it in its own plane, give --orientation keep.")
    return resized_grid(oriented, settings.resize)


def _placement_on(target: Grid, own: Grid) -> Placement:
    axes = orientation.axes_towards(own, target)
    grid = orient_grid(own, axes)
    return Placement(axes, grid, needs_aligning=not _same_grid(target, grid))


def _same_grid(first: Grid, second: Grid) -> bool:
    return same_place(first, second) or same_place(in_millimetres(first), in_millimetres(second))


def states_position(scan: Scan) -> bool:
    return scan.grid.affine is not None and "no_affine" not in scan.warnings


def oriented_axes(scan: Scan, reference: Scan, settings: ScanSettings) -> Axes:
    """The flips and swaps that give a file the recipe's orientation."""
    target = settings.recipe.orientation
    if target == "keep":
        target = orientation.code_of(reference.grid.affine)
    return orientation.axes_between(orientation.code_of(scan.grid.affine), target)
