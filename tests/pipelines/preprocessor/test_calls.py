import gc
import os
import pickle
import shutil
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel
import numpy as np
import pytest
from PIL import Image

import voxelbeam
from tests import dicom_files
from tests.released.catalogue import HERE
from tests.scans import LPS, MODALITIES, brain, built, save, write_brains
from tests.tiled import assert_same_bits
from tests.transforms.scan.cases import write_task
from voxelbeam import DataError, Preprocessor, Recipe, UsageError

pytestmark = pytest.mark.usefixtures("without_beam")
TURNED = np.array([[0, 0, 1.0, 4], [1, 0, 0, -2], [0, -1, 0, 9], [0, 0, 0, 1]])


@pytest.fixture
def preprocessor(source, out):
    write_brains(source, 2)
    built(source, out)
    return Preprocessor(out)


def arrays(seed=9, affine=LPS):
    return {name: (brain(seed)[name], affine) for name in MODALITIES}


def test_arrays_by_plain_numpy_and_back(source, out):
    write_brains(source, 2)
    manifest = built(source, out, modalities="t1", crop="none")
    volumes = brain(9)
    before = volumes["t1"].copy()
    scan = Preprocessor(out)({"T1": (volumes["t1"], TURNED)})
    np.testing.assert_array_equal(volumes["t1"], before)

    def in_lps(voxels):
        image = nibabel.Nifti1Image(voxels, TURNED)
        codes = [nibabel.orientations.axcodes2ornt(code) for code in (nibabel.aff2axcodes(TURNED), "LPS")]
        return image.as_reoriented(nibabel.orientations.ornt_transform(*codes))

    (channel,), turned = manifest.channels, in_lps(before)
    np.testing.assert_allclose(scan.image[..., 0], (turned.get_fdata().T - channel.mean) / channel.std, 1e-6)
    np.testing.assert_array_equal(scan.affine, turned.affine)
    classes = np.minimum(in_lps(volumes["seg"]).dataobj.T, 3)
    np.testing.assert_array_equal(scan.restore(classes), volumes["seg"])
    regions = np.stack([classes > 0, np.isin(classes, [1, 3]), classes == 3], axis=-1)
    np.testing.assert_array_equal(scan.restore(regions, regions=[2, 1, 3]), volumes["seg"])
    saved = nibabel.load(scan.save(classes, to=out.parent / "results"))
    np.testing.assert_array_equal(saved.dataobj, volumes["seg"])
    np.testing.assert_array_equal(saved.affine, TURNED)


def test_a_key_may_stand_for_colours_or_frames(tmp_path):
    random = np.random.default_rng(0)
    colours = random.integers(1, 255, (6, 9, 3), np.uint8)
    frames = random.integers(1, 999, (6, 5, 4, 2), np.int16)
    Image.fromarray(colours).save(tmp_path / "a.png")
    save(tmp_path / "a.nii", frames)
    for name, file, array, options in (
        ("photo", "a.png", (colours.swapaxes(0, 1)[:, :, None], None), {}),
        ("dce", "a.nii", (frames, LPS), {"frames": "channels"}),
    ):
        (tmp_path / "cases.csv").write_text(f"case,{name}\na,{file}")
        built(tmp_path / "cases.csv", tmp_path / name, **options)
        for value in (tmp_path / file, array):
            scan = Preprocessor(tmp_path / name)({name: value})
            assert_same_bits(scan.image, voxelbeam.open(tmp_path / name)["a"].image)


def test_channels_of_one_name_go_by_their_index(preprocessor, out):
    expected = preprocessor(arrays()).image
    (out / "manifest.json").write_text((out / "manifest.json").read_text().replace('"t1ce"', '"t1"'))
    with pytest.raises(UsageError, match="several channels called t1"):
        Preprocessor(out)(arrays())
    assert_same_bits(Preprocessor(out)(dict(enumerate(arrays().values()))).image, expected)


@pytest.mark.parametrize(
    ("files", "name"),
    [
        (["in/p7_t1.nii", "in/p7_t2.nii"], "p7"),
        (["in/p7_0000.nii", "in/p7_0001.nii"], "p7"),
        (["p7/t1.nii", "p7/t2.nii"], "p7"),
        (["t1/p7.nii", "t2/p7.nii"], "p7"),
    ],
)
def test_paths_give_the_scan_its_name(source, out, tmp_path, monkeypatch, files, name):
    write_brains(source, 1)
    built(source, out, modalities="t1,t2")
    monkeypatch.chdir(tmp_path)
    paths = {role: save(file, brain(9)[role]) for role, file in zip(("t1", "t2"), files, strict=True)}
    assert Preprocessor(out)(paths).case_id == name


@pytest.mark.parametrize(
    ("given", "error", "told"),
    [
        (lambda: {"t1": arrays()["t1"]}, UsageError, "Give flair, t1ce, t2 too"),
        (lambda: arrays() | {"flare": "x.nii"}, UsageError, "Did you mean flair"),
        (lambda: arrays() | {"T1": "x.nii"}, UsageError, "both stand for t1"),
        (lambda: arrays() | {"t1": brain(9)["t1"]}, UsageError, r"Give a path, or \(array, affine\)"),
        (lambda: arrays()["t1"], UsageError, r"\{'flair': \(array, affine\)\}"),
        (lambda: arrays() | {"t1": "x.nii"}, DataError, r"x\.nii\n +There is neither a scan nor"),
        (lambda: arrays() | {"t1": (np.ones(5), LPS)}, DataError, r"array of t1\n.*shape \(5,\)"),
        (lambda: arrays() | {"t1": (np.ones((3, 3, 3), complex), LPS)}, DataError, "complex"),
        (lambda: arrays(affine=np.eye(3)), DataError, "not 4×4"),
        (lambda: arrays(affine=TURNED.T), DataError, "last row"),
        (lambda: arrays(affine=np.diag([1, 0, 1, 1])), DataError, "singular"),
        (lambda: arrays(affine=None), UsageError, "needs its affine"),
        (lambda: arrays() | {"t1": (brain(9)["t1"] * np.nan, LPS)}, DataError, "NaN"),
        (lambda: arrays() | {"t1": (brain(9)["t1"][1:], LPS)}, DataError, "another grid"),
        (lambda: arrays() | {"t1": (np.ones((12, 10, 8, 2)), LPS)}, DataError, "2 volumes, not 1"),
    ],
)
def test_wrong_channels_are_named(given, error, told):
    with pytest.raises(error, match=told):
        Preprocessor(HERE / "datasets/volumes")(given())


def test_wrong_datasets_and_several_cases(preprocessor, source, out):
    with pytest.raises(UsageError, match="holds 2 cases: case0, case1"):
        preprocessor(source)
    with pytest.raises(UsageError, match="pictures have nothing to fit"):
        Preprocessor(HERE / "datasets/pictures")
    with pytest.raises(UsageError, match="--orientation RAS cannot go"):
        Preprocessor(out, Recipe(orientation="RAS"))
    with pytest.raises(DataError, match="There is no dataset"):
        Preprocessor(source)


def test_a_remedy_that_names_a_flag_can_be_followed(tmp_path, out):
    dicom_files.write_study(tmp_path / "old")
    built(tmp_path / "old", out)
    slices = dicom_files.series(dicom_files.voxels_of(1, (7, 8, 10)))
    dicom_files.write(tmp_path / "new", slices[:2] + slices[3:])
    with pytest.raises(DataError, match="give --spacing"):
        Preprocessor(out)(tmp_path / "new")
    scan = Preprocessor(out, Recipe(spacing=(2, 0.5, 0.75)))(tmp_path / "new")
    assert scan.image.shape == (7, 8, 10, 1) and "uneven_slices" in [one.kind for one in scan.warnings]


@pytest.mark.parametrize("format", ["dicom-seg", "rtstruct"])
def test_from_a_study_to_the_clinic(tmp_path, out, format):
    dicom_files.write_study(tmp_path / "old")
    built(tmp_path / "old", out, orientation="RAS", spacing=(1, 0.25, 0.25))
    voxels = np.full((5, 8, 10), -900, np.int16)
    voxels[1:4, 2:7, 1:5] = 1400
    dicom_files.write(tmp_path / "study", dicom_files.series(voxels, subject="P2"))
    (tmp_path / "names.json").write_text('{"segmentAttributes": [[{"labelID": 1, "SegmentLabel": "Leber"}]]}')
    preprocessor = Preprocessor(out)
    for source in (tmp_path / "study", {"CT": tmp_path / "study"}):
        scan = preprocessor(source)
        found = voxelbeam.predict(lambda x: x > (x.min() + x.max()) / 2, scan.image, patch=None)
        path = scan.save(found, tmp_path / "outgoing", format, regions=[1], segments=tmp_path / "names.json")
        masks, _ = dicom_files.structures(path, tmp_path / "study")
        np.testing.assert_array_equal(masks["Leber"], voxels > 0)
        np.testing.assert_array_equal(scan.restore(found, [1]).T, voxels > 0)
    scan = preprocessor({"CT": (voxels.T, LPS)})
    with pytest.raises(DataError, match="made from arrays"):
        scan.save(np.zeros(scan.image.shape[:3]), tmp_path / "outgoing", format)


@pytest.mark.parametrize("format", ["dicom-seg", "rtstruct"])
def test_a_result_never_refers_to_the_next_patient_in_an_inbox(tmp_path, format):
    preprocessor = Preprocessor(HERE / "datasets/rtstruct")
    dicom_files.write(tmp_path / "inbox", dicom_files.series(dicom_files.voxels_of(1), subject="P1"))
    scan = preprocessor(tmp_path / "inbox")
    dicom_files.write(tmp_path / "inbox", dicom_files.series(dicom_files.voxels_of(2), subject="P2"))
    with pytest.raises(DataError, match="gone or replaced since the scan was read"):
        scan.save(np.ones(scan.image.shape[:3]), tmp_path / "outgoing", format)
    shutil.rmtree(tmp_path / "inbox")
    assert scan.save(np.ones(scan.image.shape[:3]), tmp_path / "outgoing").endswith(".nii.gz")


def test_swapped_channels_are_noticed(tmp_path):
    study = HERE / "sources/pet-later/P9"
    with pytest.raises(UsageError, match="The channel CT would take volumes of the Modality PT"):
        Preprocessor(HERE / "datasets/pet")({"CT": study / "pt", "PT": study / "ct"})
    files = [save(tmp_path / f"p_{role}.nii", brain(9)[role]) for role in MODALITIES]
    preprocessor = Preprocessor(HERE / "datasets/volumes")
    for order, warned in (((0, 1, 2, 3), []), ((0, 3, 2, 1), ["p_t2.nii as t1, p_t1.nii as t2."])):
        scan = preprocessor({name: files[place] for name, place in zip(MODALITIES, order, strict=True)})
        assert [one.message.split(": ")[1] for one in scan.warnings if one.kind == "other_channels"] == warned
    scan = preprocessor(arrays() | {"t1": arrays()["t2"]})
    assert "The channels t1, t2 are given the same scan." in map(str, scan.warnings)


def test_a_tasks_own_files_need_no_names(source, out, tmp_path):
    channels = [brain(1)[role] for role in ("t1", "t2")]
    write_task(source, {"a": (*(one.T for one in channels), np.ones((8, 10, 12), np.uint8))}, ("T2", "ADC"))
    built(source, out)
    whole = save(tmp_path / "a.nii.gz", np.stack(channels, -1))
    for given in (whole, source / "imagesTr", sorted((source / "imagesTr").iterdir())):
        np.testing.assert_array_equal(
            Preprocessor(out)(given).image,
            Preprocessor(out)(dict(enumerate(zip(channels, [LPS] * 2, strict=True)))).image,
        )
    with pytest.raises(UsageError, match="A file that holds them all is a source by itself"):
        Preprocessor(out)({"T2": whole})


def test_another_patients_result_is_kept(preprocessor, tmp_path):
    scans = []
    for seed in (8, 9):
        for role, voxels in brain(seed).items():  # As alike as files from an archive without dates are.
            os.utime(save(tmp_path / f"patient{seed}/scan/scan_{role}.nii", voxels), (0, 0))
        scans.append(preprocessor(tmp_path / f"patient{seed}/scan"))
    first, second = (np.ones(scan.image.shape[:3], int) for scan in scans)
    scans[0].save(0 * first, to=tmp_path / "results")
    path = Path(scans[0].save(first, to=tmp_path / "results"))
    written = path.read_bytes()
    with pytest.raises(DataError, match="the result for another scan"):
        scans[1].save(second, to=path.parent)
    assert scans[1].save(second, to=path.parent, name="../other").endswith("/results/%2E%2E%2Fother.nii.gz")
    assert path.read_bytes() == written
    assert scans[1].save(second, to=path.parent, overwrite=True) == str(path) and path.read_bytes() != written
    (tmp_path / "patient9/scan/scan_seg.nii.gz").write_bytes(b"somebody's work")
    with pytest.raises(DataError, match="among the dataset's source files"):
        scans[1].save(second, to=tmp_path / "patient9/scan", name="scan_seg", overwrite=True)
    with pytest.raises(DataError, match="Reverse its three axes"):
        scans[1].restore(second.T)
    assert preprocessor(arrays(8)).case_id != preprocessor(arrays(9)).case_id


def test_it_pickles_outlives_its_dataset_and_is_shared_by_threads(preprocessor, source, out, monkeypatch):
    monkeypatch.chdir(out)
    others = [
        Preprocessor(voxelbeam.open(out)),
        Preprocessor("manifest.json"),
        pickle.loads(pickle.dumps(preprocessor)),
    ]
    monkeypatch.chdir(source)
    shutil.rmtree(out)
    sources = [source / "case0", source / "case1", arrays(7), arrays(8)] * 4
    expected = [preprocessor(one).image for one in sources]
    with ThreadPoolExecutor(4) as pool:
        for other in others:
            assert_same_bits([scan.image for scan in pool.map(other, sources)], expected)
    scan = pickle.loads(pickle.dumps(preprocessor(arrays(7))))
    assert_same_bits(scan.image, expected[2])
    assert scan.restore(np.ones(scan.image.shape[:3])).shape == (12, 10, 8)


def test_no_voxels_outlive_their_scan(preprocessor):
    given = arrays()
    gc.disable()  # A service must not depend on the collector for arrays this large.
    try:
        scan = preprocessor(given)
        kept = [weakref.ref(given["t1"][0]), weakref.ref(scan.image.base.image)]
        del given
        assert kept[0]() is None and kept[1]() is not None
        del scan
        assert kept[1]() is None
    finally:
        gc.enable()


ALONE = """
import os, sys

def audit(event, arguments):
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    assert not (is_write or event in ("os.mkdir", "socket.connect")), (event, arguments)

sys.dont_write_bytecode = True
sys.addaudithook(audit)
import voxelbeam

for dataset, source in zip(sys.argv[1::2], sys.argv[2::2]):
    scan = voxelbeam.Preprocessor(dataset)(source)
    assert scan.restore(voxelbeam.predict(lambda batch: batch > 0, scan.image[..., :1], patch=None), [1]).any()
assert not {"apache_beam", "tensorflow", "keras"} & set(sys.modules)
"""


def test_it_writes_nothing_and_imports_neither_beam_nor_tensorflow():
    paths = [HERE / part for name in ("pet", "ct") for part in (f"datasets/{name}", f"sources/{name}-later")]
    done = subprocess.run([sys.executable, "-c", ALONE, *paths], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
