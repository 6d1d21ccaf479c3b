"""Every snippet in the manual runs, every link leads somewhere, and the manual stays short."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from voxelbeam import Recipe
from voxelbeam.options import flag

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), ROOT / "benchmarks/README.md"]
CLASSIFICATION = ROOT / "docs/guides/classification.md"
BRATS = ROOT / "docs/guides/brats-on-a-tpu.md"  # tests/cloud/test_guide.py follows it, on a bucket.
BLOCK = re.compile(r"^(?:<!-- not run: ([^\n]+) -->\n)?```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
MOST_WORDS = 25_000


def snippets(page, *excuses):
    """The language and the code of each block that has no excuse, or one of these."""
    blocks = BLOCK.findall(page.read_text())
    return [(language, code) for excuse, language, code in blocks if excuse in ("", *excuses)]


def follow(blocks, folder, python=sys.executable):
    """Run the blocks as a reader would: in one shell and one Python, which sees what that shell has exported."""
    (folder / "examples").symlink_to(ROOT / "examples")
    program = [_SHELL]
    for language, code in blocks:
        program.append(f"shell({code!r})" if language == "sh" else code)
    (folder / "page.py").write_text("\n".join(program))
    python = os.path.abspath(python)
    environment = os.environ | {"PATH": f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run([python, "page.py"], cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


_SHELL = r"""
def shell(code):
    import os, subprocess

    subprocess.run(["bash", "-ec", code + "env -0 > .exported"], check=True)
    with open(".exported") as file:
        os.environ.update(entry.split("=", 1) for entry in file.read().split("\0") if entry)
"""


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    from voxelbeam.cli import main

    folder = tmp_path_factory.mktemp("demo") / "voxelbeam-demo"
    assert main(["demo", str(folder)]) == 0
    return folder


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page not in (BRATS, CLASSIFICATION) and snippets(page)],
    ids=lambda page: page.name,
)
@pytest.mark.slow
def test_snippets_run(page, demo, tmp_path):
    if page.parent.name != "guides":  # A guide makes its own files.
        shutil.copytree(demo, tmp_path / demo.name)
    follow(snippets(page), tmp_path)


@pytest.mark.slow
def test_the_classification_guide_finds_the_new_pictures_nodule(tmp_path):
    assert follow(snippets(CLASSIFICATION), tmp_path).stdout.splitlines()[-1].startswith("nodule [")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", BLOCK.sub("", target.read_text()), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_the_pages_that_the_code_names_exist():
    files = [
        file
        for folder in ROOT.iterdir()
        if folder.name not in (".venv", "build")
        for file in folder.rglob("*.py")
    ]
    named = {page for file in files for page in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert named and [page for page in named if not (ROOT / page).exists()] == []


def test_the_manual_is_whole_and_short():
    readme, options = (ROOT / "README.md").read_text(), (ROOT / "docs/options.md").read_text()
    assert [page for page in PAGES[1:] if page.relative_to(ROOT).as_posix() not in readme] == []
    assert [field for field in Recipe.model_fields if flag(field) not in options] == []
    assert sum(len(page.read_text().split()) for page in PAGES) < MOST_WORDS
