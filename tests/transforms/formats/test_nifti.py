"""Files as people have them give the same shards as the clean form."""

import gzip
import shutil
import unicodedata

import nibabel
import numpy as np
import pytest
from nibabel import orientations

from tests.scans import LPS, brain, built, rows_of, save, shard_bytes, volumes_of, write_brains, write_case

NEWER = {"flair": "t2f", "t1": "t1n", "t1ce": "t1c", "t2": "t2w", "seg": "seg"}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    write_brains(folder / "source", 2)
    built(folder / "source", folder / "out")
    return shard_bytes(folder / "out")


def image(voxels, affine=LPS, kind=nibabel.Nifti1Image):
    return kind(voxels, affine, dtype=voxels.dtype)


def big_endian(stem, role, voxels):
    header = image(voxels).header.as_byteswapped(">")
    nibabel.save(nibabel.Nifti1Image(voxels, LPS, header), f"{stem}.nii.gz")


def with_extension(stem, role, voxels):
    extended = image(voxels)
    extended.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"x" * 999))
    nibabel.save(extended, f"{stem}.nii.gz")


def raw(suffix, pack):
    return lambda stem, role, voxels: stem.with_name(stem.name + suffix).write_bytes(
        pack(image(voxels).to_bytes())
    )


def kaggle(stem, role, voxels):
    save(f"{stem}.nii/{role}_final.nii", voxels)


def scaled(slope, intercept, stored):
    def write(stem, role, voxels):
        data = bytearray(image(stored(voxels)).to_bytes())
        data[112:120] = np.float32([slope, intercept]).tobytes()
        stem.with_suffix(".nii").write_bytes(data)

    return write


def turned(stem, role, voxels):
    code = {"flair": "RAS", "t1": "ILA", "t1ce": "PSR", "t2": "LPS", "seg": "SAL"}[role]
    change = orientations.ornt_transform(orientations.axcodes2ornt("LPS"), orientations.axcodes2ornt(code))
    nibabel.save(image(voxels).as_reoriented(change), f"{stem}.nii")


def sform_over_qform(stem, role, voxels):
    both = image(voxels)
    both.set_qform(np.eye(4), code=1)
    both.set_sform(LPS, code=1)
    nibabel.save(both, f"{stem}.nii")


def saved(change=lambda role, voxels: voxels, suffix=".nii.gz", **more):
    return lambda stem, role, voxels: save(f"{stem}{suffix}", change(role, voxels), **more)


FORMS = {
    "plain nii": saved(suffix=".nii"),
    "upper case": raw(".NII.GZ", gzip.compress),
    "gzip named nii": raw(".nii", gzip.compress),
    "nii named gz": raw(".nii.gz", bytes),
    "gzip members": raw(
        ".nii.gz", lambda data: b"".join(map(gzip.compress, (data[:99], data[99:900], data[900:])))
    ),
    "pair": saved(suffix=".img", kind=nibabel.Nifti1Pair),
    "gzipped pair": saved(suffix=".img.gz", kind=nibabel.Nifti1Pair),
    "NIfTI-2": saved(kind=nibabel.Nifti2Image),
    "big-endian": big_endian,
    "extension": with_extension,
    "kaggle": kaggle,
    "slope": scaled(0.5, -3, lambda voxels: voxels * 2 + 6),
    "intercept": scaled(1, -1024, lambda voxels: voxels + 1024),
    "slope of 0": scaled(0, 5, lambda voxels: voxels),
    "slope of NaN": scaled(np.nan, np.nan, lambda voxels: voxels),
    **{
        dtype: saved(lambda role, voxels, dtype=dtype: voxels.astype(dtype))
        for dtype in ("u1", "u2", "i8", "f4", "f8")
    },
    "trailing axes": saved(lambda role, voxels: voxels[..., None, None]),
    "orientations": turned,
    "sform wins": sform_over_qform,
    "nearly whole labels": saved(lambda role, voxels: voxels - 1e-7 if role == "seg" else voxels),
    "rounded affine": lambda stem, role, voxels: save(
        f"{stem}.nii", voxels, LPS + np.eye(4, k=1) * 1e-4 * (role == "seg")
    ),
    "letter case": lambda stem, role, voxels: save(
        f"{stem.parent}/{stem.parent.name}_{role.upper()}.nii", voxels
    ),
    "bare names": lambda stem, role, voxels: save(f"{stem.parent}/{role}.nii", voxels),
    "renamed folder": lambda stem, role, voxels: save(f"{stem.parent}/old_name_{role}.nii", voxels),
    "newer names": lambda stem, role, voxels: save(
        f"{stem.parent}/{stem.parent.name}-{NEWER[role]}.nii.gz",
        np.minimum(voxels, 3) if role == "seg" else voxels,
    ),
    "already 3": saved(lambda role, voxels: np.minimum(voxels, 3) if role == "seg" else voxels),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_of_file(clean, source, out, form):
    write_brains(source, 1)
    (source / "case1").mkdir()
    for role, voxels in brain(1).items():
        FORMS[form](source / "case1" / f"case1_{role}", role, voxels)
    # Beside an older case, it takes the user's word that a 4 is no resection cavity.
    manifest = built(source, out, label_map="4:3" if form == "newer names" else None)
    assert shard_bytes(out) == clean
    assert [warning.kind for warning in manifest.warnings] == ["forms_disagree"] * (form == "sform wins")


def test_litter_and_extras_are_ignored(clean, source, out):
    write_brains(source / "HGG", 2)
    case = source / "HGG/case0"
    for name in ("._case0_t1.nii.gz", ".DS_Store", "Thumbs.db", "notes.txt", "preview.png"):
        (case / name).write_bytes(b"\0\5\26\7")
    for copy in ("__MACOSX/case0", ".ipynb_checkpoints/case0", "HGG/case0/registered"):
        shutil.copytree(source / "HGG/case1", source / copy)
    for name in (
        "case0_pred_seg",
        "pred_seg",
        "case0_brainmask",
        "case0_t1_corrected",
        "../../results/case0_seg",
    ):
        save(case / f"{name}.nii.gz", np.ones((2, 2, 2), np.uint8))
    (source / "name_mapping.csv").write_text("Grade,case\nHGG,case0\n")
    (source / "HGG/survival.csv").write_bytes(bytes(range(256)))
    (warning,) = built(source, out).warnings  # Of the one scan that lies in no case's folder.
    assert "Left out 1 file" in warning.message and "results/case0_seg.nii.gz" in warning.message
    assert shard_bytes(out) == clean


def test_however_the_source_is_reached(clean, tmp_path):
    deep = tmp_path / "top" / "a [1]* 100% #é 脳" / "cases"
    write_brains(deep, 2)
    (tmp_path / "link").symlink_to(deep)
    (tmp_path / "top/again").symlink_to(deep)
    ways = [tmp_path / "top", f"{deep}/", tmp_path / "link", [deep, deep, deep.parent], list(deep.iterdir())]
    for number, sources in enumerate(ways):
        built(sources, tmp_path / f"out [{number}]* %é")
        assert shard_bytes(tmp_path / f"out [{number}]* %é") == clean


def test_all_cases_in_one_folder_with_the_output_among_them(clean, source):
    for number in range(2):
        for role, voxels in brain(number).items():
            save(source / f"case{number}_{role}.nii.gz", voxels)
    first = built(source, source / "out")
    assert shard_bytes(source / "out") == clean
    assert built(source, source / "out") == first


def test_names_are_text(source, out):
    names = ["007", "脳 [a]*%#", unicodedata.normalize("NFD", "é")]
    for number, name in enumerate(names):
        write_case(source, name, brain(number))
    built(source, out)
    assert volumes_of(out).keys() == rows_of(out).keys() == {"007", "脳 [a]*%#", "é"}


def test_newer_sets_keep_class_four_and_know_subjects(source, out):
    for number, name in enumerate(["BraTS-GLI-00005-100", "BraTS-GLI-00005-101", "BraTS-GLI-00006-100"]):
        for role, voxels in brain(number).items():
            save(source / name / f"{name}-{NEWER[role]}.nii.gz", voxels)
    manifest = built(source, out, validation=0.5, modalities="t1ce,T2F")
    assert (manifest.labels[4].name, manifest.labels[3].voxels) == ("resection cavity", 0)
    rows = rows_of(out)
    assert rows["BraTS-GLI-00005-101"]["subject"] == "BraTS-GLI-00005"
    assert rows["BraTS-GLI-00005-100"]["split"] == rows["BraTS-GLI-00005-101"]["split"]
    assert manifest.splits.keys() == {"train", "validation"}


def test_orientation_codes_and_keep(source, tmp_path):
    voxels = np.arange(1, 25, dtype=np.int16).reshape(2, 3, 4)
    save(source / "a/t1.nii", voxels, np.diag([1.0, 2, 3, 1]))
    expected = {"keep": voxels, "LPS": voxels[::-1, ::-1], "ASL": voxels[::-1].transpose(1, 2, 0)}
    for code, oriented in expected.items():
        manifest = built(
            source, tmp_path / code, modalities="t1", truth="none", normalize="none", orientation=code
        )
        assert np.array_equal(volumes_of(tmp_path / code)["a"]["image"][..., 0], oriented.T)
        assert manifest.spacing == ((1, 3, 2) if code == "ASL" else (3, 2, 1))


def test_a_flat_file_without_any_form(source, out):
    voxels = np.arange(-5, 7, dtype=np.float32).reshape(4, 3) / 2
    save(source / "a/t1.nii", voxels, None)
    manifest = built(source, out, modalities="t1", truth="none", normalize="none", orientation="keep")
    assert np.array_equal(volumes_of(out)["a"]["image"], voxels.T[None, ..., None])
    assert [warning.kind for warning in manifest.warnings] == ["no_affine"]
    assert manifest.channels[0].count == 11


def test_a_misnamed_case_is_not_dropped_in_silence(source, out):
    write_brains(source, 2)
    save(source / "case2/scan.nii.gz", brain(0)["t1"])
    (warning,) = built(source, out).warnings
    assert warning.kind == "left_out" and "case2/scan.nii.gz" in warning.message
