import shutil

import pytest

from tests.released.catalogue import HERE, copy_sources


@pytest.fixture(scope="session")
def _sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released") / "sources"
    copy_sources(folder)
    return folder


@pytest.fixture
def stored(_sources, tmp_path, monkeypatch):
    """Enters a folder like the one that the releases ran in. Call it with a dataset's name for a copy there."""
    (tmp_path / "sources").symlink_to(_sources)
    monkeypatch.chdir(tmp_path)
    return lambda name: shutil.copytree(HERE / "datasets" / name, tmp_path / "datasets" / name)
