"""The package as users install it, away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
UV = shutil.which("uv", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def run(*words, **options):
    result = subprocess.run(words, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.skipif(
    not (ROOT / ".git").exists() or not UV, reason="needs a git checkout and uv, as make test has"
)
@pytest.mark.parametrize("way", ["wheel", "git"])
@pytest.mark.slow
def test_the_demo_runs_from_an_install(tmp_path, way):
    package = f"voxelbeam @ git+{ROOT.as_uri()}"
    if way == "wheel":
        run("git", "clone", ROOT, tmp_path / "clone")
        run(UV, "build", "--python", sys.executable, "--out-dir", tmp_path, tmp_path / "clone")
        (package,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    run(UV, "pip", "install", "--python", sys.executable, "--no-deps", "--target", site, package)
    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert "(2, 32, 32, 32, 4) bfloat16" in run(site / "bin/voxelbeam", "demo", **away)
    assert (tmp_path / "voxelbeam-demo/dataset/report.html").exists()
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
        "transforms",
        cwd=ROOT,
    )
    assert [
        name for name in modules.split() if not (site / "voxelbeam" / name.removeprefix("core/")).exists()
    ] == []
