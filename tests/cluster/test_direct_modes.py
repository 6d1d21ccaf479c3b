"""Beam's other modes for one machine. Their servers listen on every interface, so they too need these namespaces."""

import pytest

from tests.cloud.test_ports import ports_opened_by_a_build
from tests.scans import brain, built, manifest_of, shard_bytes, write_brains, write_case

pytestmark = pytest.mark.usefixtures("site")


def test_beams_threads_open_ports(source, out):
    write_brains(source)
    assert ports_opened_by_a_build(source, out, ["--direct_running_mode=multi_threading"])


def test_beams_processes_write_the_same_bytes(source, tmp_path):
    for number in range(7):  # Fractions, whose sums would show any change of order.
        write_case(
            source, f"case{number}", {r: v if r == "seg" else v * 0.37 for r, v in brain(number).items()}
        )
    options = {"validation": 0.3, "shards": 3, "compression": "gzip", "spacing": (1.3, 0.8, 1.1)}
    built(source, tmp_path / "one", **options)
    flags = ["--direct_running_mode=multi_processing"]
    built(source, tmp_path / "processes", workers=2, pipeline_options=flags, **options)
    for read in (shard_bytes, manifest_of):
        assert read(tmp_path / "processes") == read(tmp_path / "one")
