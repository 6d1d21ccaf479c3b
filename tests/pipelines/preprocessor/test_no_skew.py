"""The `Preprocessor` against the `--fit-from` build of the same scan, in every bit."""

import re
import shlex
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

import voxelbeam
from tests import dicom_files
from tests.released.catalogue import HERE, LABELLED, RELEASED, copy_sources
from tests.scans import brain, built, save, write_brains, write_case
from tests.tiled import assert_same_bits, random_region, random_voxels
from voxelbeam import Preprocessor, Recipe, VoxelbeamError

pytestmark = pytest.mark.usefixtures("without_beam")
FORMATS = (".nii.gz", ".nrrd", ".mha", "dicom")
TYPES = ("int16", "uint8", "int32", "float32", "whole float32", "float64")


def assert_as_built(scan, fitted):
    dataset = voxelbeam.open(fitted)
    (case,) = (dataset[case_id] for case_id in dataset)
    assert_same_bits([scan.image, scan.background], [case.image, case.background])
    assert scan.spacing == case.spacing
    np.testing.assert_array_equal(scan.affine, case.affine, strict=True)
    return case


def assert_restores_alike(scan, fitted, to):
    classes = len(voxelbeam.Manifest.load(fitted).labels)
    prediction = np.random.default_rng(0).random((*scan.image.shape[:3], classes), np.float32)
    (theirs,) = voxelbeam.restore(fitted, {scan.case_id: prediction}, to=to / "theirs")
    ours = scan.save(prediction, to=to / "ours")
    assert Path(ours).relative_to(to / "ours") == Path(theirs).relative_to(to / "theirs")
    # A mark ends with the size and the hash of all that follows it.
    marks = {
        re.search(rb"voxelbeam restore \w+ (\d+ \w{16})", Path(path).read_bytes())[1]
        for path in (ours, theirs)
    }
    assert len(marks) == 1
    as_nifti = nibabel.load(scan.save(prediction, to=to / "nifti", format="nifti"))
    np.testing.assert_array_equal(scan.restore(prediction), as_nifti.dataobj, strict=True)


def write_scan(path, format, voxels, affine):
    """`voxels` are `[i, j, k]`."""
    if format == "dicom":
        steps = (np.diag([-1, -1, 1]) @ affine[:3]).T
        lengths = np.linalg.norm(steps[:3], axis=1)
        slices = dicom_files.series(
            voxels.T.astype(np.int16),
            "CT" if path.name == "CT" else "MR",
            subject=path.parent.name,
            name=path.name,
            origin=steps[3],
            orientation=(steps[:2] / lengths[:2, None]).ravel(),
            spacing=lengths[1::-1],
            step=steps[2],
        )
        return dicom_files.write(path, slices)[0].parent
    file = save(path.with_suffix(".nii.gz"), voxels, affine)
    if format != ".nii.gz":
        sitk.WriteImage(sitk.ReadImage(file), path.with_suffix(format))
        file.unlink()
    return path.with_suffix(format)


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(n, marks=pytest.mark.slow) for n in range(12, 60))]
)
def test_over_formats_and_options(tmp_path, seed):
    random = np.random.default_rng(seed)

    def any_of(*choices):
        return choices[random.integers(len(choices))]

    def write_cases(folder, names, format, labelled):
        lines = [",".join(["case", *channels, *["label"] * labelled])]
        for name in names:
            shape, affine = any_of(usual, usual, (9, 14, 5)), np.eye(4)
            affine[:3, :3] = np.diag(any_of((1, 1, 2), (1, 1, 2), (0.7, 1.2, 4)))[random.permutation(3)]
            affine[:3] = np.diag(random.choice([-1, 1], 3)) @ affine[:3] + np.outer([3, -7, 11], np.eye(4)[3])
            paths = []
            for channel in channels:
                voxels = random_voxels(random, shape, "int16" if format == "dicom" else any_of(*TYPES))
                voxels = voxels // 100_000 if voxels.dtype == np.int32 else voxels
                paths.append(write_scan(folder / name / channel, format, voxels, affine))
            label = np.zeros(shape, np.uint8)
            label[random_region(random, shape)], label[tuple(side // 2 for side in shape)] = 1, 2
            label_paths = [save(folder / name / "label.nii.gz", label, affine)] if labelled else []
            lines.append(",".join([name, *map(str, paths + label_paths)]))
        (folder / "cases.csv").write_text("\n".join(lines))
        return folder / "cases.csv", dict(zip(channels, paths, strict=True))

    channels, usual = any_of(["T1"], ["CT"], ["T1", "CT"]), any_of((12, 10, 8), (20, 7, 17))
    options = {
        "crop": any_of("auto", "global", "case", "none", "6x16"),
        "orientation": any_of("LPS", "RAS", "keep"),
        "spacing": any_of(None, "median", (1.3, 0.8, 1.1)),
        "normalize": any_of("auto", "global", "case", "range"),
        "mask": any_of("nonzero", "none"),
        "clip": any_of(None, None, (-150.5, 1e4)),
        "zero_background": any_of(False, True),
        "records": ("volume", "tiles", "slices")[seed % 3],
        "dtype": any_of("float32", "float16", "bfloat16"),
    }
    built(write_cases(tmp_path / "old", "abc", ".nii.gz", True)[0], tmp_path / "dataset", **options)
    format, labelled = FORMATS[seed % 4], any_of(False, False, True)
    table, paths = write_cases(tmp_path / "new", ["new"], format, labelled)
    manifest = built(table, tmp_path / "fitted", fit_from=tmp_path / "dataset")

    preprocessor = Preprocessor(tmp_path / "dataset")
    scan = preprocessor(table)
    assert_as_built(scan, tmp_path / "fitted")
    assert scan.warnings == manifest.warnings
    assert_restores_alike(scan, tmp_path / "fitted", tmp_path)
    if not labelled:  # A label may widen the box.
        assert_as_built(preprocessor(dict(reversed(paths.items()))), tmp_path / "fitted")
    if not labelled and format == ".nii.gz":
        images = {name: nibabel.load(path) for name, path in paths.items()}
        for read in (lambda image: np.asanyarray(image.dataobj), lambda image: image.get_fdata().copy("C")):
            from_arrays = preprocessor({name: (read(image), image.affine) for name, image in images.items()})
            assert_as_built(from_arrays, tmp_path / "fitted")
            assert [one.kind for one in from_arrays.warnings] == [one.kind for one in scan.warnings]


@pytest.mark.parametrize("name", LABELLED)
def test_for_the_datasets_of_both_releases(name, tmp_path, released_sources):
    source, *flags = shlex.split(RELEASED[name].later)
    options = {flag[2:]: value for flag, value in zip(flags[::2], flags[1::2], strict=True)}
    options |= {"metadata": released_sources / options["metadata"]} if options else {}
    dataset = HERE / "datasets" / name
    manifest = built(released_sources / source, tmp_path / "fitted", fit_from=dataset, **options)
    scan = Preprocessor(dataset, Recipe(**options))(released_sources / source)
    assert assert_as_built(scan, tmp_path / "fitted").case_id == scan.case_id == RELEASED[name].new_case
    assert scan.warnings == manifest.warnings
    assert_restores_alike(scan, tmp_path / "fitted", tmp_path)

    alone = shutil.copy(dataset / "manifest.json", tmp_path / "model.json")
    assert_as_built(Preprocessor(alone, Recipe(**options))(released_sources / source), tmp_path / "fitted")


@pytest.fixture(scope="module")
def released_sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    copy_sources(folder / "sources")
    return folder


def harmed(folder, harm):
    volumes = brain(9)
    if harm == "NaN":
        volumes["t1"] = np.where(volumes["t1"] > 100, np.nan, 1).astype(np.float32)
    elif harm == "blank":
        volumes["t2"] *= 0
    elif harm == "missing":
        del volumes["flair"]
    elif harm == "another grid":
        volumes["t1ce"] = volumes["t1ce"][1:]
    elif harm == "a new class":
        volumes["seg"][5, 5, 5] = 7
    elif harm == "overflow":
        volumes["t1"] = volumes["t1"] * np.float32(1e9)
    write_case(folder, "new", volumes)
    for role in ("t1", "t2") if harm == "truncated" else ():
        file = folder / f"new/new_{role}.nii.gz"
        file.write_bytes(file.read_bytes()[:-40])
    return folder / ("nowhere" if harm == "no path" else "new")


@pytest.mark.parametrize(
    "harm", ["NaN", "blank", "missing", "another grid", "a new class", "overflow", "truncated", "no path"]
)
def test_it_refuses_with_the_builds_own_words(source, out, tmp_path, harm):
    write_brains(source, 2)
    built(source, out, dtype="float16")
    path = harmed(tmp_path / "incoming", harm)
    with pytest.raises(VoxelbeamError) as theirs:
        built(path, tmp_path / "fitted", fit_from=out)
    with pytest.raises(VoxelbeamError) as ours:
        Preprocessor(out)(path)
    assert (type(ours.value), str(ours.value)) == (type(theirs.value), str(theirs.value))


def test_it_warns_as_the_build_does(source, out, tmp_path):
    write_brains(source, 2)
    built(source, out, orientation="keep")
    volumes = {name: voxels * (50 if name == "t1" else 1) for name, voxels in brain(9, (14, 10, 9)).items()}
    write_case(tmp_path / "new", "new", volumes, np.eye(4))
    (tmp_path / "new/more.zip").write_bytes(b"PK")
    found = Preprocessor(out)(tmp_path / "new").warnings
    assert found == built(tmp_path / "new", tmp_path / "fitted", fit_from=out).warnings
    assert {one.kind for one in found} == {"other_scale", "other_axes", "own_box", "left_out"}


@pytest.mark.parametrize(("modes", "channels"), [(("L", "L"), 1), (("L", "RGB"), 3), (("RGB", "RGB"), 3)])
def test_a_grey_picture_is_prepared_as_the_datasets_were_however_it_was_saved(
    source, out, tmp_path, modes, channels
):
    pixels = np.random.default_rng(0).integers(1, 255, (2, 9, 7), np.uint8)
    source.mkdir(exist_ok=True)
    for name, own, mode in zip("ab", pixels, modes, strict=True):
        Image.fromarray(own).convert(mode).save(source / f"{name}.png")
    manifest = built(source, out, layout="pairs", truth="none")
    assert ("grey_among_rgb" in [warning.kind for warning in manifest.warnings]) == (len(set(modes)) > 1)
    stored, preprocessor, new = (
        voxelbeam.open(out)["a"].image,
        voxelbeam.Preprocessor(out),
        tmp_path / "new.png",
    )
    assert stored.shape == (1, 9, 7, channels)
    for mode in ("L", "RGB", "RGBA"):
        Image.fromarray(pixels[0]).convert(mode).save(new)
        for given in (new, {"image": new}):
            np.testing.assert_array_equal(preprocessor(given).image, stored)
    if channels == 1:
        Image.fromarray(np.stack([*pixels, pixels[0]], axis=-1)).save(new)
        with pytest.raises(voxelbeam.DataError, match="colour"):
            preprocessor(new)
