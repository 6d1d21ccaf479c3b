"""The package as users install it, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).parents[1]
UV = shutil.which("uv", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (ROOT / ".git").exists() or not UV, reason="needs a git checkout and uv, as make test has"
    ),
]


def run(*words, **options):
    result = subprocess.run(words, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Of the last commit, whose clone lies beside it."""
    folder = tmp_path_factory.mktemp("wheel")
    run("git", "clone", ROOT, folder / "clone")
    run(UV, "build", "--python", sys.executable, "--out-dir", folder, folder / "clone")
    (path,) = folder.glob("*.whl")
    return path


def check_demo(prefix, **away):
    assert "(2, 32, 32, 32, 4) bfloat16" in run(prefix / "bin/voxelbeam", "demo", **away)
    assert (away["cwd"] / "voxelbeam-demo/dataset/report.html").exists()


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_demo_runs_from_an_install(tmp_path, request, way):
    package = request.getfixturevalue("wheel") if way == "wheel" else f"voxelbeam @ git+{ROOT.as_uri()}"
    site = tmp_path / "site"
    run(UV, "pip", "install", "--python", sys.executable, "--no-deps", "--target", site, package)
    check_demo(site, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
    modules = run(
        "git",
        "ls-tree",
        "-r",
        "--name-only",
        "HEAD",
        "core",
        "cli",
        "loaders",
        "pipelines",
        "sources",
        "transforms",
        cwd=ROOT,
    )
    assert [
        name for name in modules.split() if not (site / "voxelbeam" / name.removeprefix("core/")).exists()
    ] == []


def unreached_bounds(pyproject, venv):
    """Requirements whose lower bound is not what was installed, and so would go untested."""
    project = tomllib.loads(pyproject.read_text())["project"]
    listed = json.loads(run(UV, "pip", "list", "--python", venv, "--format", "json"))
    installed = {one["name"]: one["version"] for one in listed}
    return [
        f"{one}, but {installed[one.name]} is the lowest that installs"
        for one in map(Requirement, project["dependencies"] + project["optional-dependencies"]["tf"])
        if Version(installed[one.name]) not in [Version(bound.version) for bound in one.specifier]
    ]


@pytest.mark.parametrize("end", ["lowest", "newest"])
def test_versions(tmp_path, wheel, end):
    """The Makefile names the two Pythons, and runs this as test-versions."""
    python = os.environ.get(f"{end.upper()}_PYTHON") or pytest.skip("make test-versions runs this")
    venv, pyproject = tmp_path / "venv", wheel.parent / "clone/pyproject.toml"
    run(UV, "venv", "--python", python, venv)
    # To uv, a wheel's requirements are not direct ones, so pyproject.toml gives them again.
    lowest = ("--resolution", "lowest-direct", "--requirements", pyproject, "--extra", "tf")
    install = (UV, "pip", "install", "--python", venv, *(lowest if end == "lowest" else ()))
    run(*install, f"{wheel}[tf]", cwd=tmp_path)
    check_demo(venv, cwd=tmp_path)
    run(venv / "bin/python", "-I", ROOT / "tests/round_trip.py", cwd=tmp_path)
    if end == "lowest":
        assert unreached_bounds(pyproject, venv) == []
    run(*install, "--dry-run", f"{wheel}[tf,dataflow]", cwd=tmp_path)
    shutil.rmtree(venv)  # Gigabytes, which pytest would keep.
