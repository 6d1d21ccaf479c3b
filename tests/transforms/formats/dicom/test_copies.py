"""Files that claim to be one instance."""

import numpy as np
import pytest
from pydicom import uid

from tests.dicom_files import (
    SYNTAXES,
    catalogue_of,
    instance,
    item,
    read,
    save,
    series,
    voxels_of,
    with_pixels,
    write,
)
from voxelbeam.errors import BadFile

VOXELS = voxels_of(shape=(2, 8, 10))


@pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("original", [uid.JPEGLSLossless, uid.DeflatedExplicitVRLittleEndian])
def test_lossless_copies_are_compared_by_their_values(source, original, syntax):
    write(source / "a", series(VOXELS), syntax=original)
    write(source / "b", series(VOXELS), syntax=syntax, fragments=2)
    np.testing.assert_array_equal(read(source)[1], VOXELS)
    save(series(VOXELS + (VOXELS[1, 7, 9] == VOXELS))[1], source / "b/1.dcm", syntax)
    with pytest.raises(BadFile, match=r"(?s)1\.dcm.*1\.dcm, but their pixels differ"):
        read(source)


def test_a_cut_copy_in_another_encoding_does_no_harm(source):
    write(source, slices := series(VOXELS))
    path = save(slices[0], source / "cut.dcm", uid.JPEGLSLossless)
    path.write_bytes(path.read_bytes()[:-100])
    np.testing.assert_array_equal(read(source)[1], VOXELS)


def test_a_copy_with_a_mended_weight_is_not_passed_over(source):
    tracer = [item(RadionuclideTotalDose=350e6, RadionuclideHalfLife=6586)]
    scan = {"Units": "BQML", "DecayCorrection": "ADMIN", "RadiopharmaceuticalInformationSequence": tracer}
    for weight in (17, 71):
        write(source / str(weight), series(VOXELS, "PT", PatientWeight=weight, **scan))
    with pytest.raises(BadFile, match="their headers give different values"):
        read(source)


def test_a_cut_slice_is_no_copy_where_all_slices_have_one_uid(source):
    *_, last = write(source, series(voxels_of(), SOPInstanceUID="1.2.3", InstanceNumber=1))
    last.write_bytes(last.read_bytes()[:-20])
    with pytest.raises(BadFile, match=r"4\.dcm"):
        read(source)


def test_radiographs_with_one_uid_stay_two(source):
    for number, plane in enumerate(VOXELS):
        view = instance("DX", "P1", 1, "chest", 0, ImagerPixelSpacing=[number + 1] * 2)
        save(with_pixels(view, plane), source / f"{number}.dcm")
    assert len(catalogue_of(source).items) == 2
