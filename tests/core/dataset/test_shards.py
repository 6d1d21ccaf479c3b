import shutil
from pathlib import Path

import numpy as np
import pytest

from voxelbeam import DataError, storage
from voxelbeam.dataset.selection import Selection
from voxelbeam.records import parse_example, read_records

RELEASED = Path(__file__).parents[2] / "released" / "format1"


def test_the_places_in_a_released_shard_hold_what_parsing_it_gives():
    [file] = Selection.open(RELEASED, "train", None).files
    data = Path(file.check().path).read_bytes()
    for number, (layout, record) in enumerate(zip(file.layouts(), read_records(file.path), strict=True)):
        features = parse_example(record)
        assert data[layout.example.start : layout.example.stop] == record
        assert data[layout.image.start : layout.image.stop] == features["image"][0]
        assert data[layout.label.start : layout.label.stop] == features["label"][0]
        assert layout.case_id.encode() == features["case_id"][0]
        assert [*layout.shape, len(layout.background)] == features["shape"].tolist()
        with file.records(number) as (stored,):
            index, classes = stored.foreground()
        assert index.size and (np.frombuffer(features["label"][0], np.uint8)[index] == classes).all()


def test_each_version_of_a_shard_is_checked_once_and_damage_is_named(tmp_path, monkeypatch):
    shutil.copytree(RELEASED, tmp_path / "out")
    [file] = Selection.open(tmp_path / "out", "train", None).files
    checked, checksum = [], storage.checksum
    monkeypatch.setattr(storage, "checksum", lambda path: checked.append(path) or checksum(path))
    file.check()
    file.check()
    assert checked == [file.path]
    data = bytearray(Path(file.path).read_bytes())
    data[len(data) // 2] ^= 1
    Path(file.path).write_bytes(data)
    with pytest.raises(DataError, match=f"{file.path} is damaged"):
        file.check()
