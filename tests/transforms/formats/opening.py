"""One file through its format, without a build."""

from contextlib import ExitStack, contextmanager

import numpy as np
import SimpleITK as sitk

from voxelbeam import Recipe, storage
from voxelbeam.transforms.case import Source
from voxelbeam.transforms.formats import open_scan, split_suffix


@contextmanager
def opened(path, channels=0, part="", find=storage.stat, **options):
    file = storage.stat(str(path))
    format = split_suffix(file.path, pictures=True)[2]
    source = Source(file, format.name, channels, others=format.companions(file, find), part=part)
    with ExitStack() as files:
        yield open_scan(source, files, Recipe(**options))


def image_of(path, **more):
    """The channels `[C, k, j, i]`, and the scan that they came from."""
    with opened(path, **more) as scan:
        return np.stack(scan.read_image()), scan


def label_of(path, **more):
    with opened(path, **more) as scan:
        return scan.read_label(), scan


def itk_affine(image):
    """NIfTI's affine for a SimpleITK image of two to four axes."""
    axes = image.GetDimension()
    used = min(axes, 3)
    affine = np.eye(4)
    affine[:used, :used] = (np.reshape(image.GetDirection(), (axes, axes)) * image.GetSpacing())[:used, :used]
    affine[:used, 3] = image.GetOrigin()[:used]
    return np.diag([-1, -1, 1, 1]) @ affine


def oblique(voxels, **more):
    """A SimpleITK image of `[k, j, i]`, turned about all of its axes."""
    image = sitk.GetImageFromArray(voxels, **more)
    axes = image.GetDimension()
    turn = (
        sitk.Euler3DTransform((0, 0, 0), 0.2, -0.1, 0.3) if axes == 3 else sitk.Euler2DTransform((0, 0), 0.3)
    )
    image.SetDirection(turn.GetMatrix())
    image.SetSpacing((0.75, 1.25, 2.5)[:axes])
    image.SetOrigin((-10.5, 20.25, 7)[:axes])
    return image
