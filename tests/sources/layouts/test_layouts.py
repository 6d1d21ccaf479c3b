import json

import h5py
import numpy as np
import pytest

from tests.scans import brain, built, records_of, rows_of, save, shard_bytes, volumes_of, write_brains
from voxelbeam import DataError, UsageError

RAW = {"normalize": "none", "crop": "none"}


def write_hdf5(path, voxels, name="data", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.create_dataset(name, data=voxels, **options)


def knee(seed, masks=6):
    random = np.random.default_rng(seed)
    return random.random((10, 12, 5), np.float32), (random.random((10, 12, 5, masks)) < 0.1).astype(np.uint8)


def classes_of(masks):
    return np.where(masks.any(axis=-1), masks.argmax(axis=-1) + 1, 0)


def write_knees(source, names):
    knees = {name: knee(seed) for seed, name in enumerate(names)}
    for name, (image, masks) in knees.items():
        write_hdf5(source / f"{name}.im", image)
        write_hdf5(source / f"{name}.seg", masks)
    return knees


@pytest.mark.parametrize("records", ["volume", "slices"])
def test_knees_come_back_voxel_for_voxel(source, out, records):
    knees = write_knees(source, ["train_001_V00", "train_001_V01", "valid_001_V00", "test_001_V00"])
    (source / "test_001_V00.seg").unlink()
    manifest = built(source, out, records=records, validation=0.5, **RAW)
    assert {name: (row["subject"], row["split"]) for name, row in rows_of(out).items()} == {
        "train_001_V00": ("train_001", "train"),
        "train_001_V01": ("train_001", "train"),
        "valid_001_V00": ("valid_001", "validation"),
        "test_001_V00": ("test_001", "test"),
    }
    assert [label.name for label in manifest.labels[::6]] == ["background", "medial meniscus"]
    stored, overlaps = list(records_of(out)), 0
    for name, (image, masks) in knees.items():
        own = [record for record in stored if record["case_id"] == name]
        assert np.array_equal(np.concatenate([r["image"] for r in own])[..., 0], image.transpose(2, 0, 1))
        if not name.startswith("test"):
            assert np.array_equal(
                np.concatenate([r["label"] for r in own]), classes_of(masks).transpose(2, 0, 1)
            )
            overlaps += (masks.sum(axis=-1) > 1).sum()
    assert f"overlap in {overlaps} voxels" in manifest.warnings[0].message


def test_both_visits_of_a_knee_share_a_split(source, out):
    write_knees(source, [f"{subject}_V0{visit}" for subject in range(9000, 9004) for visit in range(2)])
    assert built(source, out, validation=0.5).splits["validation"].cases == 4
    assert len({(row["subject"], row["split"]) for row in rows_of(out).values()}) == 4


def test_forms_of_hdf5(source, tmp_path, out):
    image, masks = knee(0, masks=3)
    forms = {
        "gzip": (image, masks, {"compression": "gzip", "chunks": True}),
        "shuffled": (
            image,
            masks.astype(np.float32),
            {"compression": "gzip", "shuffle": True, "chunks": True},
        ),
        "lzf": (image, masks.astype(bool), {"compression": "lzf"}),
        "big": (image.astype(">f8"), masks.astype(">i2"), {}),
        "named": (image[..., None], classes_of(masks), {"name": "scan/volume"}),
    }
    for name, (voxels, label, options) in forms.items():
        write_hdf5(source / f"{name}.h5", voxels, **options)
        write_hdf5(source / f"{name}_label.h5", label, **options)
    (source / "t.csv").write_text("case,dess,label\n" + "\n".join(f"{n},{n}.h5,{n}_label.h5" for n in forms))
    assert len(built(source, out, **RAW).labels) == 4
    volumes = volumes_of(out)
    for name in forms:
        assert np.array_equal(volumes[name]["image"][..., 0], image.transpose(2, 0, 1))
        assert np.array_equal(volumes[name]["label"], classes_of(masks).transpose(2, 0, 1))


def test_faulty_knees(source, tmp_path, out):
    knees = write_knees(source, ["linked", "stored", "virtual", "soft", "several", "lonely", "sound"])
    (tmp_path / "raw").write_bytes(knees["stored"][0].tobytes())
    with h5py.File(source / "linked.im", "w") as file:
        file["data"] = h5py.ExternalLink(str(source / "sound.im"), "data")
    with h5py.File(source / "stored.im", "w") as file:
        file.create_dataset("data", (10, 12, 5), np.float32, external=[(str(tmp_path / "raw"), 0, 2400)])
    with h5py.File(source / "virtual.im", "w") as file:
        layout = h5py.VirtualLayout((10, 12, 5), np.float32)
        layout[:] = h5py.VirtualSource(str(source / "sound.im"), "data", (10, 12, 5))
        file.create_virtual_dataset("data", layout)
    with h5py.File(source / "several.im", "w") as file:
        file["a"] = file["b"] = knees["several"][0]
    write_hdf5(source / "soft.seg", knees["soft"][1] / 2)
    (source / "lonely.im").unlink()
    causes = {fault.case_id: fault.cause for fault in built(source, out, skip_bad=True).skipped}
    expected = {"linked": "external links", "stored": "external storage", "virtual": "external storage"}
    expected |= {"soft": "0.5", "several": "it has a, b", "lonely": "no lonely.im"}
    assert causes.keys() == expected.keys()
    assert all(expected[name] in cause for name, cause in causes.items())
    with pytest.raises(DataError, match="does not state its spacing"):
        built(source, tmp_path / "resampled", spacing="median")


def write_task(root, form, labels=None, encoding="utf-8"):
    for number, part in enumerate(["Tr", "Tr", "Ts"]):
        volumes = brain(number, (12, 10, 8 + number))
        channels = [volumes["t1"], volumes["t2"]]
        if form in ("4th axis", "5th axis"):
            image = np.stack(channels, axis=-1)
            save(
                root / f"images{part}/p_000{number}.nii.gz",
                image if form == "4th axis" else image[..., None, :],
            )
        else:
            for index, channel in enumerate(channels):
                save(root / f"images{part}/p_000{number}_000{index}.nii.gz", channel)
        if part == "Tr":
            save(root / f"labelsTr/p_000{number}.nii.gz", np.minimum(volumes["seg"], 2))
    names = {"channel_names" if form == "nnU-Net" else "modality": {"1": "CT", "0": "T2"}}
    document = names | {"labels": labels or {"0": "background", "1": "organ", "2": "tumour"}}
    (root / "dataset.json").write_text(json.dumps(document, indent=1), encoding, newline="\r\n")


def test_decathlon_forms_agree(tmp_path):
    forms = {
        "4th axis": {},
        "5th axis": {"encoding": "utf-8-sig"},
        "nnU-Net": {"labels": {"background": 0, "organ": [1, 2], "tumour": 2}, "encoding": "utf-16"},
        "nnU-Net 1": {"labels": {"background": "0", "organ": "1", "tumour": "2"}},
    }
    for form, options in forms.items():
        write_task(tmp_path / form / "task", form, **options)
        manifest = built(tmp_path / form, tmp_path / f"{form} out")
        assert [(c.name, c.normalize) for c in manifest.channels] == [("T2", "case"), ("CT", "ct")]
        assert [label.name for label in manifest.labels] == ["background", "organ", "tumour"]
        assert (manifest.shape, manifest.box, manifest.splits["test"].cases) == (None, None, 1)
        assert shard_bytes(tmp_path / f"{form} out") == shard_bytes(tmp_path / "4th axis out")


@pytest.mark.parametrize("form", ["4th axis", "nnU-Net"])
def test_decathlon_channels_can_be_picked(source, out, form):
    write_task(source, form)
    built(source / "dataset.json", out, modalities="ct,t2", **RAW)
    assert np.array_equal(
        volumes_of(out)["p_0000"]["image"], np.stack([brain(0)[n].T for n in ("t2", "t1")], -1)
    )
    with pytest.raises(UsageError, match=r"names PET.*has T2, CT"):
        built(source, out, modalities="PET")


def test_faulty_decathlon(source, out):
    write_task(source, "nnU-Net", {"background": 0, "organ": 1})
    (source / "imagesTs/p_0002_0001.nii.gz").unlink()
    (source / "labelsTr/p_0001.nii.gz").rename(source / "labelsTr/orphan.nii.gz")
    with pytest.raises(DataError) as refusal:
        built(source, out)
    for words in ("not declared: 2", "p_0002_0001 (CT) is missing", "no label for it", "orphan_0000"):
        assert words in str(refusal.value)
    texts = {"{": "not valid JSON", "[" * 200_000: "nested too deeply", "[]": "does not name the channels"}
    texts['{"modality": ["a"], "labels": {"x": 0.5}}'] = "whole numbers"
    for text, message in texts.items():
        (source / "dataset.json").write_text(text)
        with pytest.raises(DataError, match=f"(?s)dataset.json.*{message}"):
            built(source, out)
    with (source / "dataset.json").open("wb") as file:
        file.truncate(257 << 20)
    with pytest.raises(DataError, match="256 MiB"):
        built(source, out)


TABLE = (
    "case,t1,label,subject,split,age\n007,é/a.nii,é/s.nii,x,train,61\nb 2,é/b.img,é/s.nii,y,validation,7\n"
)
TABLES = {
    "semicolons": TABLE.replace(",", ";").encode(),
    "tabs in UTF-16": TABLE.replace(",", "\t").encode("utf-16"),
    "BOM and CRLF": TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac": TABLE.replace("\n", "\r").encode(),
    "Windows-1252": TABLE.encode("cp1252"),
    "title and empty rows": ("Knee study, 2024,,\n\n" + TABLE.replace("\n", "\n,,,,,\n\n")).encode(),
    "separator line": ("sep=;\n" + TABLE.replace(",", ";")).encode(),
    "headings": TABLE.replace("case,t1,label", "Case , T1,LABEL").encode(),
    "backslashes": TABLE.replace("é/", ".\\é\\").encode(),
    "split words": TABLE.replace("train", "Training").replace("validation", "VAL").encode(),
    "quoted": "\n".join(", ".join(f'"{c}"' for c in row.split(",")) for row in TABLE.splitlines()).encode(),
    "index column": "\n".join(f"{n or ''},{row}" for n, row in enumerate(TABLE.splitlines())).encode(),
}


def test_tables_as_they_are_saved(source, tmp_path, out):
    import nibabel

    save(source / "é/a.nii", brain(0)["t1"])
    save(source / "é/b.img", brain(1)["t1"], kind=nibabel.Nifti1Pair)
    save(source / "é/s.nii", brain(0)["seg"])
    (source / "cases.csv").write_text(TABLE)
    clean = built(source, out)
    assert {name: (row["subject"], row["split"]) for name, row in rows_of(out).items()} == {
        "007": ("x", "train"),
        "b 2": ("y", "validation"),
    }
    for form, data in TABLES.items():
        (source / "cases.csv").write_bytes(data)
        assert built(source / "cases.csv", out) == clean, form  # Anything else would need --overwrite.


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "case,t1\na,a.nii\nb,gone.nii\nc,\nd,a.nii.zip",
            r"(?s)gone.nii.*Line 3.*line 4.*empty.*line 5.*a.nii.zip",
        ),
        ("case,t1,split\na,a.nii,maybe", "split is 'maybe'"),
        ("case,t1\na,a.nii\na,b.nii", r"occurs twice.*b.nii"),
        ("case,t1,T1\na,a.nii,b.nii", "two columns called t1"),
        ("case,t1\na,a.nii,b.nii", "Line 2 has 3 cells"),
        ("case,t1\n,a.nii", "Line 2 has no case name"),
        ("case,t1\n", "No row under its header"),
        ("name,t1\na,a.nii", "header row: case"),
    ],
)
def test_faulty_tables(source, out, text, message):
    for name in "ab":
        save(source / f"{name}.nii", brain(0)["t1"])
    (source / "t.csv").write_text(text)
    with pytest.raises(DataError, match=message):
        built(source / "t.csv", out)


def test_auto_does_not_guess_between_two_layouts(source, out):
    write_brains(source / "brains", 1)
    write_knees(source / "knees", ["a"])
    with pytest.raises(UsageError, match=r"brats .* and oai .*--layout"):
        built(source, out)
    assert built(source, out, layout="oai").recipe.resolved["layout"] == "oai"
