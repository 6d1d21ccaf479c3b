"""A second command at one OUT: what it says has changed, and what it rebuilds or clears away."""

import json
import os
import shutil

import nibabel
import numpy as np
import pytest

import voxelbeam
from tests.scans import brain, built, save, shard_bytes, write_brains, write_case
from voxelbeam import DataError, Manifest, storage
from voxelbeam.errors import StorageError


def refusal(source, out, **options):
    with pytest.raises(DataError, match="--overwrite") as error:
        built(source, out, **options)
    return [line.strip() for line in str(error.value).splitlines()[1:-1]]


def as_the_first_release_wrote_it(out):
    manifest = json.loads((out / "manifest.json").read_text())
    del manifest["revision"]
    (out / "manifest.json").write_text(json.dumps(manifest))


def test_what_differs_is_named(source, out):
    write_brains(source)
    built(source, out)
    assert refusal(source, out, dtype="float16", clip=(1, 99)) == [
        "--clip was not given, and is now 1,99.",
        "--dtype was float32, and is now float16.",
    ]
    os.utime(source / "case1/case1_t1.nii.gz")
    assert refusal(source, out) == ["With a file of another name, size or modification time: 1 case, case1."]
    shutil.rmtree(source / "case1")
    write_case(source, "case7", brain(7))
    assert refusal(source, out) == [
        "Gone from the source: 1 case, case1.",
        "New in the source: 1 case, case7.",
    ]


@pytest.mark.parametrize("edit", ["voxels", "header"])
def test_overwrite_finds_an_edit_that_kept_size_and_time(source, out, edit):
    voxels = brain(0)["t1"]
    file = save(source / "a/a_t1.nii", voxels)
    options = {"modalities": "t1", "truth": "none", "normalize": "none", "crop": "none"}
    first, before = built(source, out, **options), file.stat()
    voxels, length = (voxels + 1, 1) if edit == "voxels" else (voxels, 2)
    save(file, voxels, np.diag([-length, -length, length, 1.0]))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert built(source, out, **options) == first

    second = built(source, out, overwrite=True, **options)
    assert np.array_equal(voxelbeam.open(out)["a"].image[..., 0], voxels.T)
    assert second.spacing == (length,) * 3
    assert [path.name for path in out.glob("data-*")] == [f"data-{second.fingerprint}"]
    shards = shard_bytes(out)
    shutil.rmtree(out / f"data-{second.fingerprint}")
    assert built(source, out, **options) == second == built(source, out, overwrite=True, **options)
    assert shard_bytes(out) == shards


def test_a_correction_is_named_and_only_for_the_datasets_that_it_changes(tmp_path, source, out):
    write_brains(source, 1)
    built(source, out)
    as_the_first_release_wrote_it(out)
    assert built(source, out) == Manifest.load(out)

    image = nibabel.Nifti1Image(brain(0)["t1"], np.diag([-1.0, -1, 1, 1]))
    image.header["pixdim"][1:4] = 1.5, 1.5, 10
    (tmp_path / "heart/a").mkdir(parents=True)
    nibabel.save(nibabel.Nifti1Image(image.dataobj, None, image.header), tmp_path / "heart/a/a_cine.nii")
    options = {"modalities": "cine", "truth": "none"}
    built(tmp_path / "heart", out, overwrite=True, **options)
    as_the_first_release_wrote_it(out)
    (reason,) = refusal(tmp_path / "heart", out, **options)
    assert "pixdim" in reason and reason.endswith("(1 case, a)")
    assert refusal(tmp_path / "heart", out, append=True) == [reason]
    rebuilt = built(tmp_path / "heart", out, overwrite=True, **options)
    assert built(tmp_path / "heart", out, **options) == rebuilt


@pytest.mark.parametrize("ending", [StorageError("The disk is full."), KeyboardInterrupt()])
def test_an_overwrite_that_was_given_up_is_cleared_away(source, out, monkeypatch, cli, ending):
    write_brains(source)
    old, create = built(source, out), storage.create

    def create_one(path, chunks):
        if "00000-of" not in path and list(out.glob("data-*/train-00000*"))[1:]:
            raise ending
        return create(path, chunks)

    with monkeypatch.context() as patch, pytest.raises((DataError, KeyboardInterrupt)):
        patch.setattr(storage, "create", create_one)
        built(source, out, dtype="float16", overwrite=True)
    assert len(list(out.glob("data-*"))) == 2
    command = ["build", source, "--out", out, "--validation", 0]
    if isinstance(ending, KeyboardInterrupt):  # From outside, that looks like a build that is still running.
        assert "Another build has left 1 file" in cli(*command)[2]
        command.append("--overwrite")
    assert cli(*command)[0] == 0
    assert ([path.name for path in out.glob("data-*")], Manifest.load(out)) == (
        [f"data-{old.fingerprint}"],
        old,
    )


def test_shards_of_a_try_that_planned_otherwise_are_not_kept(source, out, tmp_path, monkeypatch):
    """As when one machine skips a case for lack of memory, and another carries on."""
    from voxelbeam.errors import BadFile
    from voxelbeam.transforms.kinds import volumes

    write_brains(source, 4)
    summarise = volumes.summarise

    def all_but_one(case, job):
        if case.case_id == "case3":
            raise BadFile(case.place, "It needs more memory.", "Find some.")
        return summarise(case, job)

    def no_swap(*_):
        raise StorageError("The disk is full.")

    options = {"skip_bad": True, "shards": 2}
    with monkeypatch.context() as patch, pytest.raises(DataError, match="full"):
        patch.setattr(volumes, "summarise", all_but_one)
        patch.setattr(storage, "swap", no_swap)
        built(source, out, **options)
    assert built(source, out, **options) == built(source, tmp_path / "fresh", **options)
    assert shard_bytes(out) == shard_bytes(tmp_path / "fresh")
