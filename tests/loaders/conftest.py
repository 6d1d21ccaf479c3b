import pytest


@pytest.fixture
def mapping(monkeypatch):
    """`mapping(True)` has even the tests' tiny records mapped, and `mapping(False)` has any streamed."""

    def choose(mapped):
        monkeypatch.setattr("voxelbeam.loaders.shards.choice.MAP_FROM_BYTES", 0 if mapped else 1 << 60)

    return choose
