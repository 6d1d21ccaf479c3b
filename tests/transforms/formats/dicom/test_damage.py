"""Damaged files: each is a fault of its volume, and never a traceback, a hang or a shorter series."""

import struct
from contextlib import suppress
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import uid

from tests.dicom_files import (
    ENCODERS,
    SYNTAXES,
    box,
    catalogue_of,
    enhanced,
    entries,
    read,
    rtstruct,
    save,
    seg,
    series,
    structures,
    voxels_of,
    write,
)
from tests.transforms.formats.dicom.test_suv import pet
from voxelbeam import storage
from voxelbeam.errors import BadFile
from voxelbeam.json_lines import dump_line, parse_line
from voxelbeam.sources.dicom.catalogue import Catalogue
from voxelbeam.sources.dicom.index_table import table_bytes
from voxelbeam.transforms.formats.dicom import tags
from voxelbeam.transforms.formats.dicom.elements import FIRST_BYTES, read_elements, read_start
from voxelbeam.transforms.formats.dicom.header import read_header
from voxelbeam.transforms.formats.dicom.pixels import PixelData, encoding_of
from voxelbeam.transforms.formats.dicom.series import sort_into_series

VOXELS = voxels_of(shape=(3, 8, 10))
SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"


def through_json(value):
    return parse_line(dump_line(value, type(value)), type(value))


@pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)
def test_a_last_slice_that_is_cut_anywhere_is_a_fault(source, syntax):
    last = write(source, series(VOXELS), syntax=syntax)[-1]
    data = last.read_bytes()
    # Cuts between two elements are the ones that look whole.
    for size in range(0, len(data) - 12, 2 if syntax == uid.ExplicitVRLittleEndian else 37):
        last.write_bytes(data[:size])
        with pytest.raises(BadFile, match=r"2\.dcm"):
            read(source)


@pytest.mark.parametrize("content", [b"", bytes(2000), b"<!DOCTYPE html><p>Sign in"])
def test_a_ruined_file_without_a_suffix_faults_the_series_beside_it(source, content):
    write(source, series(VOXELS))
    (source / "IM0003").write_bytes(content)
    (source / "LOCKFILE").write_bytes(content)
    (volume,) = catalogue_of(source).items
    assert volume.fault.file == str(source / "IM0003")


def test_a_cut_copy_beside_a_whole_one_does_no_harm(source):
    whole = write(source, series(VOXELS))[1]
    (source / "0 partial").write_bytes(whole.read_bytes()[:-20])
    np.testing.assert_array_equal(read(source)[1], VOXELS)


@pytest.mark.parametrize("syntax", [uid.RLELossless, *ENCODERS], ids=lambda syntax: syntax.keyword)
def test_a_header_that_claims_more_than_its_codestream_takes_no_memory(tmp_path, syntax):
    path = save(series(VOXELS)[0], tmp_path / "1.dcm", syntax)
    dataset = pydicom.dcmread(path)
    dataset.Rows = dataset.Columns = 65535
    dataset.save_as(path)
    with pytest.raises(BadFile, match="65535×65535"):
        read(path)


def test_sequences_without_end_are_refused(tmp_path):
    opening = struct.pack("<HHIHHI", 8, 6, 0xFFFFFFFF, 0xFFFE, 0xE000, 0xFFFFFFFF)
    (path := tmp_path / "1.dcm").write_bytes(bytes(128) + b"DICM" + opening * 5000)
    with pytest.raises(BadFile, match="damaged"):
        read(path)


def test_only_the_start_of_a_file_is_read(tmp_path, monkeypatch):
    slices = series(np.zeros((2, 512, 512), np.int16))
    slices[1].private_block(0x29, "vendor", create=True).add_new(0x10, "OB", bytes(40_000))
    asked, read_range = [], storage.read_range
    monkeypatch.setattr(storage, "read_range", lambda *call: asked.append(call[2]) or read_range(*call))
    assert [read_header(file).fault for file in entries(*write(tmp_path, slices))] == [None, None]
    assert asked == [FIRST_BYTES, FIRST_BYTES, 8 * FIRST_BYTES]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [
        *("CT_small", "MR_small_padded", "MR_small_expb", "MR_small_RLE", "image_dfl", "examples_overlay"),
        *(
            "693_J2KI",
            "JPEG2000",
            "J2K_pixelrep_mismatch",
            "MR_small_jp2klossless",
            "rtdose_rle",
            "liver_1frame",
        ),
    ],
)
def test_other_writers_files_decode_as_pydicom_decodes_them(name):
    (file,) = entries(SAMPLES / f"{name}.dcm")
    dicom, theirs = read_elements(file, read_start(file)), pydicom.dcmread(file.path)
    encoding, offset = encoding_of(dicom, file.size)
    with storage.open(file) as stream:
        pixels = PixelData(stream, encoding, offset)
        ours = np.array([pixels.frame(index) for index in range(encoding.frames)])
    np.testing.assert_array_equal(ours, theirs.pixel_array.reshape(ours.shape))
    assert dicom.elements.text(tags.SERIES_INSTANCE) == theirs.SeriesInstanceUID


def mutated(data, random):
    """A few bytes of `data` changed, in the ways that lengths, tags and numbers go wrong."""
    data = bytearray(data)
    words = (
        b"\xff\xff\xff\xff",
        b"\0\0\0\0",
        b"\xff\x7f",
        b"\xfe\xff\x00\xe0",
        b"9e99",
        b"nan",
        b"-",
        b"\\",
        b"0",
    )
    for _ in range(random.integers(1, 4)):
        at = random.integers(132, len(data))
        word = words[random.integers(len(words))] if random.random() < 0.5 else random.bytes(1)
        data[at : at + len(word)] = word
    return bytes(data)


def fuzz(folder, seed, rounds):
    """Read changed copies of each kind of file. Only a `BadFile` may come of it."""
    slices, random = series(VOXELS), np.random.default_rng(seed)
    write(folder / "ct", slices)
    labels = [
        rtstruct(slices, {"liver": [box(one, 1, 1, 6, 6) for one in slices]}),
        *(seg(slices, {"liver": VOXELS > 0}, kind=kind) for kind in ("BINARY", "LABELMAP")),
    ]
    originals = [save(enhanced(slices), folder / "x", syntax).read_bytes() for syntax in SYNTAXES]
    originals += [
        (folder / "ct/1.dcm").read_bytes(),
        *(save(one, folder / "x").read_bytes() for one in labels),
    ]
    originals.append(save(pet()[0], folder / "x").read_bytes())
    write(folder / "changed", slices[::2])
    path, outcomes = folder / "changed/x.dcm", {"read": 0, "refused": 0}
    for number in range(rounds):
        path.write_bytes(mutated(originals[number % len(originals)], random))
        outcome = "refused"
        with suppress(BadFile):
            (found,) = sort_into_series([through_json(read_header(*entries(path)))])
            table_bytes("series.csv", [found], Catalogue.of([through_json(found)]))
            if any(one.references for one in found.items):
                structures(path, folder / "ct")
            else:
                read(path.parent if number % len(originals) == len(SYNTAXES) else path, spacing="1,1,1")
            outcome = "read"
        outcomes[outcome] += 1
    return outcomes


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_changed_bytes_give_a_volume_or_a_fault(tmp_path):
    assert min(fuzz(tmp_path, seed=0, rounds=600).values()) > 100
