"""A picture as a scan of one slice, or a TIFF stack as a volume. Neither states a spacing or a place."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack

import numpy as np

from voxelbeam import storage
from voxelbeam.errors import BadFile
from voxelbeam.geometry import Grid
from voxelbeam.recipe import Recipe
from voxelbeam.transforms.case import Source
from voxelbeam.transforms.formats.raster import colours, pictures, tiff
from voxelbeam.transforms.formats.scan import RGB, Format, Scan, check_case_size, decoding
from voxelbeam.transforms.formats.writer import Writer
from voxelbeam.transforms.voxels.arrays import Array

_KIND = "a PNG, TIFF, BMP or JPEG"
# By EXIF's code: whether rows and columns are swapped, and then the steps down and across.
_TURNS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


class RasterScan(Scan):
    def __init__(self, source: Source, files: ExitStack, recipe: Recipe) -> None:
        super().__init__(source, files, recipe)
        self._ignored = recipe.ignore_label
        self._label_values: list[int] = []
        stream = files.enter_context(storage.open(source.file))
        is_tiff = stream.read(4) in tiff.MAGIC
        stream.seek(0)
        with decoding(self.path, _KIND):
            self._pixels = pixels = (
                tiff.open_tiff(stream, source.file, files)
                if is_tiff
                else pictures.open_picture(stream, source.file)
            )
            self._turn = _TURNS.get(pixels.orientation)
        check_case_size(self.path, pixels.shape, pixels.samples)
        depth, height, width = pixels.shape
        self.grid = Grid((depth, width, height) if self._turn and self._turn[0] else pixels.shape)
        if self._turn:
            self.warnings["exif_turned"] = f"orientation {int(pixels.orientation)}"

        self.voxel_bytes = -(-pixels.bits // 8)
        self._has_colour_palette = pixels.palette is not None and not colours.is_grey(pixels.palette)
        if pixels.palette is not None and self._has_colour_palette:
            self.header["palette"] = colours.palette_text(pixels.palette)
        is_rgb = pixels.is_rgb or self._has_colour_palette
        self.channels = 3 if is_rgb else pixels.samples
        # Programs save grey pictures as RGB and the other way round, so one collection may hold both.
        is_grey_or_rgb = source.channels in (1, 3) and (is_rgb or self.channels == 1)
        if is_grey_or_rgb or (pixels.has_alpha and source.channels == pixels.samples + 1):
            self.channels = source.channels
        self.channel_names = RGB if is_rgb and self.channels == 3 else ()

    def take_spacing_from(self, other: Scan) -> None:
        """A picture with the rows and columns of a DICOM image lies on it. Other formats may be transposed."""
        if other.source.format == "dicom" and other.grid.shape == self.grid.shape and self.grid.shape[0] == 1:
            self.grid = other.grid

    def read_channels(self, take: Sequence[int]) -> list[Array]:
        pixels, values = self._pixels, self._upright()
        if pixels.has_alpha and self.channels != pixels.samples + 1:
            if (values[..., -1] != values[..., -1].max()).any():
                self.warnings["transparency"] = "alpha varies"
            values = values[..., :-1]
        if pixels.palette is not None:
            values = self._looked_up(values[..., 0], pixels.palette)
        elif pixels.white_is_zero:
            values = (1 << pixels.bits) - 1 - values
        if self.channels == 1 and values.shape[-1] == 3 and not colours.is_grey(values):
            cause = "It is in colour, and the other images are grey."
            raise BadFile(self.path, cause, "Save all as grey or all as RGB, or name three --modalities.")
        values = values if values.shape[-1] >= self.channels else values.repeat(self.channels, axis=-1)
        return [np.ascontiguousarray(values[..., index]) for index in take]

    def read_label(self) -> Array:
        pixels = self._pixels
        if pixels.samples > 1 and not pixels.is_rgb:
            cause = f"It holds {pixels.samples} channels, and a label is one."
            raise BadFile(self.path, cause, "Save the label as one picture or stack of class indices.")
        values = self._upright()
        if pixels.has_alpha:
            values = _without_alpha(values)
        if pixels.palette is not None and not self._has_colour_palette:
            values = self._looked_up(values[..., 0], pixels.palette[:, :1])
        if pixels.is_lossy:
            label = colours.sharpened(values, self.path)
            self.warnings["lossy_mask"] = "JPEG"
        elif values.shape[-1] == 3:
            label = colours.values_of(values, self.path)
        else:
            label = np.ascontiguousarray(values[..., 0])
        found = np.unique(label[label != 0])
        self._label_values = [int(value) for value in found if float(value).is_integer()]
        return label

    def implied_classes(self, stated: Collection[int]) -> dict[int, int]:
        return colours.implied_classes(self._label_values, stated, self._ignored, self.path)

    def _upright(self) -> Array:
        with decoding(self.path, _KIND):
            values = self._pixels.read()
        if not self._turn:
            return values
        swapped, down, across = self._turn
        return (values.swapaxes(1, 2) if swapped else values)[:, ::down, ::across]

    def _looked_up(self, indices: Array, palette: Array) -> Array:
        if indices.max() >= len(palette):
            cause = f"It has the pixel {indices.max()}, and its palette has {len(palette)} entries."
            raise BadFile(self.path, cause, "Save it as grey or RGB.")
        looked_up: Array = palette[indices]
        return looked_up


def _without_alpha(values: Array) -> Array:
    """A mask is blank where it is clear, and one that is all of one colour is drawn in alpha alone."""
    colour, alpha = values[..., :-1], values[..., -1:]
    if (alpha == alpha.flat[0]).all():
        return colour
    is_plain = colours.is_grey(colour) if colour.shape[-1] == 3 else True
    if is_plain and (colour == colour.flat[0]).all():
        return alpha
    visible: Array = colour * (alpha != 0)
    return visible


PICTURE_FORMAT = Format(
    "raster",
    RasterScan,
    (".png", ".bmp", ".jpg", ".jpeg"),
    writers=(Writer("png", ".png", pictures.encode_png),),
    restored_as="png",
    is_picture=True,
)
TIFF_FORMAT = Format(
    "tiff",
    RasterScan,
    (".tif", ".tiff"),
    writers=(Writer("tiff", ".tif", tiff.encode_tiff),),
    restored_as="tiff",
    is_picture=True,
)
