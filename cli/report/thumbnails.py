"""Small pictures of a case, as data URLs."""

import base64
import colorsys
import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from voxelbeam.geometry import Grid
from voxelbeam.transforms.voxels.arrays import Array
from voxelbeam.transforms.voxels.orientation import axes_between, code_of, orient_grid, oriented_view

SIDE = 224
_FILL_OPACITY = 0.3
_UNDER_BRIGHTNESS, _GLOW_COLOUR = 0.7, (255, 190, 0)
_HATCH_PERIOD, _HATCH_COLOUR = 10, (110, 125, 160)
_FIRST_COLOURS = ("ff5d73", "35d0ba", "ffc53d", "5b9dff", "c77dff", "ff9147", "a3e635", "f9a8d4")
_GOLDEN_TURN = 0.381966


@dataclass(frozen=True)
class Thumbnail:
    url: str
    caption: str


@dataclass(frozen=True)
class Layer:
    """One channel `[D, H, W]`. `window` is the values that are drawn black and white."""

    voxels: Array
    window: tuple[float, float]
    background: float


def class_colour(index: int) -> str:
    """Six hexadecimal digits."""
    if index <= len(_FIRST_COLOURS):
        return _FIRST_COLOURS[index - 1] if index else "8b93a1"
    return bytes(round(255 * part) for part in colorsys.hsv_to_rgb(index * _GOLDEN_TURN % 1, 0.65, 1)).hex()


class Planes:
    """Three planes through a case, each where it has most label. With an affine, as a radiologist expects them."""

    def __init__(
        self, shape: Sequence[int], label: Array | None, grid: Grid, ignored: Array | None = None
    ) -> None:
        self._axes = axes_between(code_of(grid.affine), "LPS")
        self._has_affine = grid.affine is not None
        self._label, self._ignored = label, ignored
        oriented = oriented_view(np.broadcast_to(0, shape) if label is None else label, self._axes)
        self._extent = np.multiply(oriented.shape, orient_grid(grid, self._axes).spacing or 1.0)
        self._depths = [side // 2 for side in oriented.shape]
        if label is not None and label.any():
            marked = oriented != 0
            self._depths = [int(marked.sum(axis=others).argmax()) for others in ((1, 2), (0, 2), (0, 1))]

    def draw(self, layer: Layer, over: Layer | None = None) -> list[Thumbnail]:
        """One channel in grey with the label laid over it. Another channel `over` it glows in colour."""
        captions = ("axial", "coronal", "sagittal") if self._has_affine else ("H × W", "D × W", "D × H")
        thumbnails = []
        for axis, caption in enumerate(captions):
            sides = np.delete(self._extent, axis) * SIDE / self._extent.max()
            height, width = sides.round().astype(int).clip(1).tolist()
            pixels = self._grey(layer, axis, (width, height))
            if over is not None:
                glow = self._grey(over, axis, (width, height)) / 255
                pixels = (_UNDER_BRIGHTNESS * pixels * (1 - glow) + glow * _GLOW_COLOUR).astype(np.uint8)
            if self._ignored is not None:
                _hatch(pixels, self._plane(self._ignored, axis))
            if self._label is not None:
                _overlay(pixels, self._plane(self._label, axis), _FILL_OPACITY if over is None else 0)
            thumbnails.append(Thumbnail(data_url(Image.fromarray(pixels)), caption))
        return thumbnails

    def _plane(self, volume: Array, axis: int) -> Array:
        # D runs from the feet to the head.
        upright = slice(None, None, -1 if axis and self._has_affine else 1)
        return np.moveaxis(oriented_view(volume, self._axes), axis, 0)[self._depths[axis], upright]

    def _grey(self, layer: Layer, axis: int, size: tuple[int, int]) -> Array:
        """The plane as RGB. The background is black, even where it is stored as a middling 0."""
        plane, (low, high) = self._plane(layer.voxels, axis).astype(np.float64), layer.window
        levels = ((plane - low) / (high - low)).clip(0, 1) if high > low else np.full(plane.shape, 0.6)
        grey = Image.fromarray(np.where(plane == layer.background, 0, 255 * levels).astype(np.uint8))
        return np.array(grey.resize(size, Image.Resampling.BICUBIC).convert("RGB"))


def data_url(picture: Image.Image) -> str:
    encoded = io.BytesIO()
    picture.save(encoded, "WEBP", quality=80, method=2)
    return "data:image/webp;base64," + base64.b64encode(encoded.getvalue()).decode()


def _resized(plane: Array, pixels: Array) -> Array:
    size = pixels.shape[1], pixels.shape[0]
    return np.asarray(Image.fromarray(plane.astype(np.int32)).resize(size, Image.Resampling.NEAREST))


def _hatch(pixels: Array, ignored: Array) -> None:
    stripes = np.indices(pixels.shape[:2]).sum(axis=0) % _HATCH_PERIOD < 2
    pixels[stripes & (_resized(ignored, pixels) != 0)] = _HATCH_COLOUR


def _overlay(pixels: Array, label: Array, fill_opacity: float) -> None:
    """Tint each class, and draw its outline in full colour."""
    label = _resized(label, pixels)
    around = np.pad(label, 1)
    neighbours = (around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:])
    outline = np.any([neighbour != label for neighbour in neighbours], axis=0)
    marked = label != 0
    classes, places = np.unique(label[marked], return_inverse=True)
    colours = np.array([list(bytes.fromhex(class_colour(int(index)))) for index in classes]).reshape(-1, 3)
    opacity = np.where(outline[marked], 1.0, fill_opacity)[:, None]
    pixels[marked] = (1 - opacity) * pixels[marked] + opacity * colours[places]
