"""Probe opens only the files whose headers settle something."""

from collections import Counter

import pytest

from tests.dicom_files import write_study
from tests.scans import built
from voxelbeam.transforms.scan import reader


@pytest.mark.parametrize(
    ("options", "images", "labels"),
    [
        ({"classes": "liver=liver"}, 1, 1),
        ({"classes": "liver=liver", "spacing": "median"}, 2, 1),
        ({}, 1, 2),
    ],
    ids=["nothing", "the spacing", "the classes"],
)
def test_headers_are_read_ahead_only_for_what_is_unsettled(source, out, monkeypatch, options, images, labels):
    write_study(source)
    opened, open_scan = Counter(), reader.open_scan

    def counted(one, *rest):
        opened["labels" if "/rs/" in one.file.path else "images"] += 1
        return open_scan(one, *rest)

    monkeypatch.setattr(reader, "open_scan", counted)
    built(source, out, records="tiles", **options)
    assert opened == {"images": images, "labels": labels}
