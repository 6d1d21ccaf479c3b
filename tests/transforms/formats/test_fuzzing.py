"""A damaged file is read or refused, and nothing else happens. For a longer run under a cap on memory:

(ulimit -v 3000000; python -m tests.transforms.formats.test_fuzzing SECONDS)
"""

import itertools
import random
import re
import sys
import tempfile
import time
import traceback
import warnings
from math import prod
from pathlib import Path

import nrrd
import numpy as np
import SimpleITK as sitk
import tifffile
from PIL import Image

from tests.transforms.formats.opening import oblique, opened
from voxelbeam.errors import BadFile
from voxelbeam.geometry import Grid

WORDS = [
    b"",
    b"0",
    b"-1",
    b"1",
    b"2",
    b"nan",
    b"inf",
    b"1e308",
    b"1e-320",
    b"1e20",
    b"9" * 12,
    b"9" * 30,
    b"none",
]
LINES = [
    *(b"byte skip: 7", b"line skip: 2", b"spacings: 1 nan 3", b"kinds: list domain domain", b"data file: ."),
    *(b'space units: "nm" "nm" "nm"', b"Segment1_Name:=b", b"Segment0_LabelValue:=-300", b"HeaderSize = -1"),
    *(b"ElementNumberOfChannels = 2", b"BinaryData = False", b"CompressedData = True", b"Origin = 1 2 3"),
]
ONTO = Grid((4, 5, 6), (1, 1, 1), tuple(map(tuple, np.eye(4))))


def samples(folder):
    voxels = np.random.default_rng(0).integers(0, 3, (4, 5, 6)).astype(np.uint16)
    for name in ("a.nrrd", "b.nhdr", "a.mha", "c.mhd", "a.nii", "z.nrrd", "z.mha"):
        sitk.WriteImage(oblique(voxels), folder / name, name.startswith("z"))
    nrrd.write(str(folder / "text.nrrd"), voxels, {"encoding": "ascii"})
    keys = {"Segment0_Name": "a", "Segment0_LabelValue": "1", "Segment0_Layer": "0", "encoding": "raw"}
    place = {"space": "RAS", "space directions": np.eye(3), "space origin": [1, 0, 2]}
    nrrd.write(str(folder / "a.seg.nrrd"), voxels.T, keys | place)
    picture = Image.fromarray(np.uint8(voxels[0] * 100))
    for name, mode in (("a.png", "P"), ("b.png", "RGBA"), ("a.bmp", "P"), ("a.jpg", "L"), ("p.tif", "P")):
        picture.convert(mode).save(folder / name)
    tifffile.imwrite(folder / "a.tif", voxels, photometric="minisblack", compression="lzw")
    tifffile.imwrite(folder / "j.tif", voxels, imagej=True, metadata={"axes": "ZYX"})
    return {path: path.read_bytes() for path in sorted(folder.iterdir()) if path.suffix != ".raw"}


def damaged(data, chance):
    for _ in range(chance.choice([1, 1, 2, 4])):
        at, way = chance.randrange(len(data) + 1), chance.randrange(6)
        words = list(re.finditer(rb"[-\w.]+", data[:700]))
        lines = data.split(b"\n")
        line = chance.randrange(min(len(lines), 16))
        if way < 2 and words:
            word = chance.choice(words)
            data = data[: word.start()] + chance.choice(WORDS) + data[word.end() :]
        elif way == 2:
            lines[line : line + chance.randrange(2)] = chance.sample(LINES, chance.randrange(2))
            data = b"\n".join(lines)
        elif way == 3:
            data = data[:at]
        else:
            data = (
                data[:at] + bytes([chance.choice([0, 1, 127, 255, chance.randrange(256)])]) + data[at + 1 :]
            )
    return data


def is_read(files, seed):
    chance = random.Random(seed)
    path, data = chance.choice(list(files.items()))
    path.write_bytes(damaged(data, chance))
    try:
        with warnings.catch_warnings(action="error"), opened(path) as scan:
            assert all(channel.shape == scan.grid.shape for channel in scan.read_image())
            assert prod(scan.grid.shape) < 1 << 26
            assert all(mask.shape == ONTO.shape for _, mask in scan.read_structures(ONTO, scan.structures))
            assert scan.read_label().shape == scan.grid.shape
            scan.implied_classes(())
    except BadFile:
        return False
    return True


def test_damaged_files_are_read_or_refused(tmp_path):
    files = samples(tmp_path)
    assert 50 < sum(is_read(files, seed) for seed in range(1000)) < 500


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        files, stop, finds = samples(Path(folder)), time.time() + float(sys.argv[1]), set()
        for seed in itertools.takewhile(lambda _: time.time() < stop, itertools.count()):
            try:
                is_read(files, seed)
            except Exception as error:
                last = traceback.extract_tb(error.__traceback__)[-1]
                if (place := (last.filename, last.lineno)) not in finds:
                    print(seed, random.Random(seed).choice(list(files)).name, repr(error), *place, flush=True)
                finds.add(place)
        print(f"{len(finds)} finds in {seed + 1} files")
