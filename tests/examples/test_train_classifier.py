import numpy as np
import pytest

from examples.train_classifier import main
from tests.scans import built, save


@pytest.mark.slow
def test_it_finds_a_rare_lesion_and_counts_each_case_once(source, out, tmp_path):
    random, lines = np.random.default_rng(0), ["file,dx"]
    for number in range(80):
        voxels = random.integers(90, 110, random.integers(16, 24, 3)).astype(np.int16)
        if has_lesion := number % 5 == 0:
            voxels[*(slice(start, start + 8) for start in random.integers(0, 8, 3))] += 100
        lines.append(
            f"{save(source / f'{number}.nii.gz', voxels).name},{'lesion' if has_lesion else 'sound'}"
        )
    (tmp_path / "clinic.csv").write_text("\n".join(lines))
    built(
        source, out, resize="12x12x12", metadata=tmp_path / "clinic.csv", targets="dx", stratify="dx", folds=2
    )
    confusion = main([str(out), "dx", "--steps=100"])
    assert confusion.sum(axis=1).tolist() == [16, 64]
    assert (confusion.diagonal() >= [14, 60]).all()
