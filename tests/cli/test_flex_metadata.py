from pathlib import Path

from voxelbeam.cli.flex_metadata import metadata


def test_the_stored_metadata_follows_the_flags():
    stored = Path(__file__).parents[2] / "deploy/metadata.json"
    assert stored.read_text() == metadata(), "run make metadata"
