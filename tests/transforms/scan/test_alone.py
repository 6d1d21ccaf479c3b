"""One scan from its files to stored voxels and back, with neither a job nor an OUT."""

import numpy as np
import pytest

import voxelbeam
from tests.scans import brain, built, rows_of, write_brains, write_case
from voxelbeam import Recipe
from voxelbeam.geometry import EMPTY_BOX
from voxelbeam.pipelines.inheritance import Inheritance
from voxelbeam.pipelines.settings import find_cases
from voxelbeam.transforms.scan.inverse import undo
from voxelbeam.transforms.scan.measurement import measure
from voxelbeam.transforms.scan.normalising import NormalisedImage, label_slabs
from voxelbeam.transforms.scan.plan import Cropping, plan_scan
from voxelbeam.transforms.scan.reader import open_volume


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"normalize": "case", "crop": "14x6", "orientation": "RAS", "dtype": "bfloat16"},
        {"normalize": "range", "modalities": "t1", "spacing": (1.3, 0.8, 1.1), "clip": (5, 100)},
    ],
)
def test_it_is_what_a_fitted_build_stores(source, out, tmp_path, options):
    write_brains(source)
    built(source, out, **options)
    write_case(tmp_path / "new", "new", volumes := brain(9, (14, 10, 9)))
    asked = Recipe(fit_from=out)

    collection, settings = find_cases(
        [tmp_path / "new"], asked, Inheritance.fitting(asked, voxelbeam.Manifest.load(out))
    )
    (case,) = collection.cases
    with open_volume(case, settings) as volume:
        summary, cropping = measure(case, volume, settings), Cropping.choose(settings, (), EMPTY_BOX)
        plan = plan_scan(case.place, summary, cropping, settings.inherited.channels, settings)
        slabs = NormalisedImage(volume.voxels, plan.scaling, settings).slabs(plan.box)
        image = np.concatenate([slab.copy() for slab in slabs])
        label = np.concatenate(list(label_slabs(volume.voxels.label, None, plan.box, np.dtype(np.uint8))))

    built(tmp_path / "new", tmp_path / "fitted", fit_from=out)
    stored = voxelbeam.open(tmp_path / "fitted")["new"]
    np.testing.assert_array_equal(image.astype(np.float32), stored.image.astype(np.float32), strict=True)
    np.testing.assert_array_equal(label, stored.label)
    assert plan.warnings == rows_of(tmp_path / "fitted")["new"]["warnings"]
    if not options:
        restored = undo(label, plan.box, summary.grid, summary.source, None)
        np.testing.assert_array_equal(restored, np.minimum(volumes["seg"].T, 3))
