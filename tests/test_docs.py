"""Every snippet in the manual runs, and every link leads somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from voxelbeam import Recipe
from voxelbeam.recipe import flag

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n)?```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def snippets(page):
    return [(language, code) for excuse, language, code in BLOCK.findall(page.read_text()) if not excuse]


def shell(code, folder):
    result = subprocess.run(
        ["bash", "-ec", code], cwd=folder, env=ENVIRONMENT, capture_output=True, text=True
    )
    assert result.returncode == 0, f"{code}\n{result.stderr}"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    from voxelbeam.cli import main

    folder = tmp_path_factory.mktemp("demo") / "voxelbeam-demo"
    assert main(["demo", str(folder)]) == 0
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=lambda page: page.name)
@pytest.mark.slow
def test_snippets_run(page, demo, tmp_path, monkeypatch):
    shutil.copytree(demo, tmp_path / demo.name)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    names = {}
    for number, (language, code) in enumerate(snippets(page)):
        if language == "sh":
            shell(code, tmp_path)
        else:
            (file := tmp_path / f"snippet{number}.py").write_text(code)  # AutoGraph reads the source.
            exec(compile(code, file, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_the_manual_is_whole():
    readme, options = (ROOT / "README.md").read_text(), (ROOT / "docs/options.md").read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    assert [field for field in Recipe.model_fields if flag(field) not in options] == []
