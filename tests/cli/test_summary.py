"""The line of Python that a build ends with runs as it is printed."""

import numpy as np
import pytest
from PIL import Image

from tests.scans import built, write_brains
from voxelbeam.cli.summary import loading_line


def loaded(manifest, out, **names):
    exec(loading_line(manifest, str(out)).removeprefix("Load").strip(), names)
    return next(iter(names["batches"]))


@pytest.mark.parametrize("options", [{"folds": 2}, {"validation": 1}])
def test_for_pictures_without_a_train_split(source, out, options):
    source.mkdir()
    for number in range(2):
        Image.fromarray(np.full((16, 16), number, np.uint8)).save(source / f"{number}.png")
    assert loaded(built(source, out, image_crop=16, **options), out).shape == (2, 128, 128, 3)


def test_for_new_scans_it_asks_for_the_patch_of_training(source, out, tmp_path):
    write_brains(source, 1)
    built(source, out)
    fitted = built(source, tmp_path / "new", fit_from=out)
    with pytest.raises(NameError, match="training_patch"):
        loaded(fitted, tmp_path / "new", model=lambda image: image)
    case_id, scores = loaded(fitted, tmp_path / "new", model=lambda image: image, training_patch=(4, 4, 4))
    assert (case_id, scores.shape) == ("case0", fitted.shape)
