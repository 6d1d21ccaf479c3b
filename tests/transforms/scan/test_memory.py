import inspect
import threading
import weakref

import pytest

from tests.scans import built
from tests.transforms.scan.cases import block, scan, write_task
from voxelbeam import DataError
from voxelbeam.transforms.formats.nifti import NiftiScan
from voxelbeam.transforms.scan import memory, reader

MIB = 1 << 20


@pytest.fixture
def room_for_3_mib(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: (256 + 3) * MIB)


@pytest.fixture
def refusals(monkeypatch):
    """Reading the case `big` runs out of memory once for each True in this list."""
    answers, read_channels = [], NiftiScan.read_channels

    def read(self, take):
        if "big_0000" in self.path and answers and answers.pop(0):
            raise MemoryError
        return read_channels(self, take)

    monkeypatch.setattr(NiftiScan, "read_channels", read)
    return answers


@pytest.fixture
def two_cases(source):
    shape = (110, 110, 110)
    write_task(source, {"big": (scan(shape), block(shape=shape)), "small": (scan(), block())})


def test_a_case_that_cannot_fit_is_refused_before_it_is_read(
    two_cases, room_for_3_mib, refusals, source, out
):
    refusals.append(True)
    with pytest.raises(DataError, match=r"big_0000.nii.gz\n.*needs about 0.3 GB of memory"):
        built(source, out)
    manifest = built(source, out, skip_bad=True)
    assert [fault.case_id for fault in manifest.skipped] == ["big"] and manifest.splits["train"].cases == 1
    assert refusals == [True]


@pytest.mark.parametrize(("answers", "skipped"), [([True, False, True], 0), ([True, True], 1)])
def test_running_out_is_a_fault_only_when_the_case_is_alone(
    two_cases, refusals, source, out, answers, skipped
):
    refusals += answers
    assert len(built(source, out, skip_bad=True).skipped) == skipped
    assert not refusals


def test_running_out_in_the_second_pass_stops_the_build(two_cases, refusals, source, out):
    refusals += [False, True, True]
    with pytest.raises(DataError, match=r"(?s)second pass.*--workers.*big_0000"):
        built(source, out, skip_bad=True)


def test_cases_that_do_not_fit_together_take_turns(room_for_3_mib):
    def enter(size, entered):
        with memory.reserved("file", size):
            entered.set()

    fits, waits = threading.Event(), threading.Event()
    with memory.reserved("file", 2 * MIB):
        for arguments in ((MIB, fits), (2 * MIB, waits)):
            threading.Thread(target=enter, args=arguments, daemon=True).start()
        assert fits.wait(30) and not waits.wait(0.1)
    assert waits.wait(30)


def test_the_limit_heeds_the_control_group(monkeypatch, tmp_path):
    (tmp_path / "memory").mkdir()
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        (tmp_path / name).write_text(f"{700 * MIB}\n")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    assert memory.memory_limit.__wrapped__() == 700 * MIB


def test_voxels_go_with_their_case_though_a_traceback_keeps_its_frames(two_cases, source, out, monkeypatch):
    frames, voxels, open_scan, read_channels = [], [], reader.open_scan, NiftiScan.read_channels

    def opened(*arguments):
        frames.append(inspect.currentframe())
        return open_scan(*arguments)

    def read(self, take):
        assert [kept() for kept in voxels if kept() is not None] == [] or "_0000" not in self.path
        channels = read_channels(self, take)
        voxels.extend(map(weakref.ref, channels if "_0000" in self.path else ()))
        return channels

    monkeypatch.setattr(reader, "open_scan", opened)
    monkeypatch.setattr(NiftiScan, "read_channels", read)
    built(source, out)
    assert len(voxels) == 4 and frames
