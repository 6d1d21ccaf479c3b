"""Small cohorts whose cases lack labels, classes or channels, in each layout."""

import json

import h5py
import numpy as np

from tests import dicom_files
from tests.scans import save

SHAPE = (6, 8, 10)
CHANNELS = ("t1", "t2", "pd")
LAYOUTS = ("folders", "flat", "table", "decathlon", "bids", "numbered", "hdf5", "dicom")


def channel(name, index):
    """`[D, H, W]`, with no zero. Each case and channel has its own scale."""
    random = np.random.default_rng([*name.encode(), index])
    return random.integers(1, 100 * (1 + index) + 10 * name.encode()[-1], SHAPE).astype(np.int16)


def label():
    voxels = np.zeros(SHAPE, np.uint8)
    voxels[1:3, 2:6, 3:8] = 1
    return voxels


def write_cohort(root, layout, cases):
    """`cases` has, for each name, its channels and maybe `seg`. Returns the options that read them."""
    root.mkdir(parents=True, exist_ok=True)
    rows = ["case,t1,t2,pd,label"]
    for name, has in cases.items():
        arrays = {one: channel(name, index) for index, one in enumerate(CHANNELS) if one in has}
        arrays |= {"seg": label()} if "seg" in has else {}
        if layout == "dicom":
            _write_study(root, name, arrays)
        elif layout == "hdf5":
            with h5py.File(root / f"{name}.h5", "w") as file:
                for part, voxels in arrays.items():
                    file[part.replace("seg", "label")] = voxels
        else:
            paths = {part: _path(layout, name, part) for part in arrays}
            for part, voxels in arrays.items():
                save(root / paths[part], voxels.T)
            rows.append(",".join([name, *(paths.get(part, "") for part in (*CHANNELS, "seg"))]))
    if layout == "table":
        (root / "cases.csv").write_text("\n".join(rows))
    if layout == "bids":
        (root / "dataset_description.json").write_text("{}")
    if layout == "decathlon":
        description = {"channel_names": dict(enumerate(CHANNELS)), "labels": {"background": 0, "liver": 1}}
        (root / "dataset.json").write_text(json.dumps(description | {"file_ending": ".nii.gz"}))
    return {"modalities": CHANNELS, "normalize": "global"} | ({"slice_axis": 0} if layout == "hdf5" else {})


def by_name(dataset):
    """The cases under the names that `write_cohort` was given."""
    return {dataset[one].subject.removeprefix("sub-"): dataset[one] for one in dataset}


def _path(layout, name, part):
    numbered = f"{name}.nii.gz" if part == "seg" else f"{name}_{CHANNELS.index(part):04}.nii.gz"
    side = "labels" if part == "seg" else "images"
    bids = f"sub-{name}/anat/sub-{name}"
    return {
        "folders": f"{name}/{name}_{part}.nii.gz",
        "flat": f"{name}_{part}.nii.gz",
        "table": f"files/{part}-of-{name}.nii.gz",
        "decathlon": f"{side}Tr/{numbered}",
        "numbered": f"{side}/{numbered}",
        "bids": f"derivatives/manual/{bids}_dseg.nii.gz" if part == "seg" else f"{bids}_{part}.nii.gz",
    }[layout]


def _write_study(root, name, arrays):
    stacks = {
        part: dicom_files.series(voxels, "MR", subject=name, name=part)
        for part, voxels in arrays.items()
        if part != "seg"
    }
    for part, slices in stacks.items():
        dicom_files.write(root / name / part, slices)
    if "seg" in arrays:
        slices = next(iter(stacks.values()))
        liver = [dicom_files.box(one, 3, 2, 8, 6) for one in slices[1:3]]
        dicom_files.save(dicom_files.rtstruct(slices, {"liver": liver}), root / name / "rs.dcm")


def write_masks(root, cases):
    """A folder for each case, with a t1 and a mask for each of its structures, which may be `empty liver`."""
    for name, structures in cases.items():
        save(root / name / "t1.nii.gz", channel(name, 0).T)
        for structure in structures:
            mask = np.roll(label(), 2 * (structure == "spleen"), axis=0) * ("empty" not in structure)
            save(root / name / f"masks/{structure.split()[-1]}.nii.gz", mask.astype(np.uint8).T)
    return {"modalities": "t1", "truth": "masks"}


def write_graded(root, grades, **columns):
    """Loose scans c00, c01, … and, beside their folder, a table of their grades. Returns the options."""
    table = root.parent / f"{root.name}.csv"
    first = columns.pop("first", 0)
    names = [f"c{first + number:02}" for number in range(len(grades))]
    for name in names:
        save(root / f"{name}.nii.gz", channel(name, 0).T)
    rows = zip(names, grades, *columns.values(), strict=True)
    table.write_text("\n".join(",".join(map(str, row)) for row in [("case", "dx", *columns), *rows]))
    return {"metadata": table, "targets": ["dx", *columns]}


def warned(manifest):
    return {warning.kind: warning for warning in manifest.warnings}
