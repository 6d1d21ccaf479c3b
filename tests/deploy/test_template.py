"""The Flex Template: its metadata against the command line, and a launch as the launcher makes it."""

import json
import re
import shutil
import subprocess
import tomllib
from pathlib import Path
from typing import Literal, get_args, get_origin

import pytest
from google.cloud.dataflow_v1beta3 import TemplateMetadata

from tests.cloud.builds import write_cases
from tests.cloud.fixtures import dataflow, gcs, gcs_server
from voxelbeam import Recipe, UsageError, cli
from voxelbeam.cli import flex_template
from voxelbeam.pipelines import build

__all__ = ["dataflow", "gcs", "gcs_server"]

ROOT = Path(__file__).parents[2]
METADATA = (ROOT / "deploy/metadata.json").read_text()
PARAMETERS = {parameter["name"]: parameter for parameter in json.loads(METADATA)["parameters"]}
BUILD = cli.command_parsers()[1]["build"]


def test_metadata_has_googles_form():
    assert all(p.name and p.label and p.help_text for p in TemplateMetadata.from_json(METADATA).parameters)


def test_metadata_and_the_command_line_agree():
    actions = {action.dest: action for action in BUILD._actions}
    assert set(PARAMETERS) == set(actions) - {"help", "workers", "no_wait"}
    for name, parameter in PARAMETERS.items():
        assert parameter.get("isOptional", False) != actions[name].required, name
        assert (parameter.get("regexes") == ["^(true|false)$"]) == (actions[name].nargs == 0), name
    for name, field in Recipe.model_fields.items():
        if get_origin(field.annotation) is Literal:
            assert PARAMETERS[name]["regexes"] == [f"^({'|'.join(map(str, get_args(field.annotation)))})$"]


def test_every_parameter_reaches_the_command():
    switches = {action.dest for action in BUILD._actions if action.nargs == 0}
    given = {name: "true" if name in switches else f"-1,{name}=x" for name in PARAMETERS}
    own, _ = flex_template.translate(
        [f"--{name}={value}" for name, value in (given | {"sources": "a, b"}).items()]
    )
    parsed = vars(BUILD.parse_args(own))
    expected = given | dict.fromkeys(switches - {"help"}, True) | {"sources": ["a", "b"]}
    assert {name: parsed[name] for name in expected} == expected


def test_switches_empty_fields_and_unknown_words(capsys):
    words = [
        "--skip_bad=false",
        "--zero_background=False",
        "--clip=",
        "--use_public_ips=false",
        "--novel_thing=1",
    ]
    assert flex_template.translate(words) == (
        ["--no-wait", "--no-zero-background"],
        ["--runner=DataflowRunner", "--no_use_public_ips"],
    )
    assert "ignoring --novel_thing" in capsys.readouterr().err
    with pytest.raises(UsageError, match="Did you mean normalize"):
        flex_template.translate(["--normalise=case"])
    with pytest.raises(UsageError, match="true or false"):
        flex_template.translate(["--overwrite=maybe"])


@pytest.mark.parametrize("up_to_date", [False, True])
def test_a_launch_always_leaves_a_job(dataflow, gcs, tmp_path, monkeypatch, up_to_date):
    gcs.put_folder(write_cases(tmp_path / "raw", 3), "gs://bucket/raw")
    if up_to_date:
        build("gs://bucket/raw", "gs://bucket/out", Recipe(dtype="bfloat16"))
    monkeypatch.setenv("VOXELBEAM_IMAGE", "images.example/voxelbeam:1")
    launcher = [
        *dataflow.flags,
        "--job_name=launched",
        "--template_location=gs://bucket/staging/job_object",
        "--staging_location=gs://bucket/staging",
        "--temp_location=gs://bucket/staging/temp",
        '--labels={"goog-dataflow-provided-template-type":"flex"}',
    ]
    given = ["--sources=gs://bucket/raw", "--out=gs://bucket/out", "--dtype=bfloat16"]
    assert flex_template.main([*launcher, *given]) == 0
    job = json.loads(gcs.get("gs://bucket/staging/job_object"))
    assert job["name"] == "launched"
    assert job["environment"]["workerPools"][0]["workerHarnessContainerImage"] == "images.example/voxelbeam:1"
    (graph,) = [name for name in gcs.names("gs://bucket") if name.endswith("pipeline.pb")]
    assert (b"WriteShard" in gcs.get(f"gs://bucket/{graph}")) != up_to_date
    assert not dataflow.jobs


def test_a_wrong_launch_leaves_no_job(dataflow, gcs):
    words = [
        *dataflow.flags,
        "--template_location=gs://bucket/job",
        "--sources=/raw",
        "--out=gs://bucket/out",
    ]
    assert flex_template.main(words) == 2
    assert gcs.names("gs://bucket") == []


def test_the_image_holds_the_whole_project_and_the_pinned_beam():
    dockerfile = (ROOT / "deploy/Dockerfile").read_text()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    copied = {word for line in re.findall("^COPY ([^-].*) \\S+$", dockerfile, re.M) for word in line.split()}
    needed = [*project["tool"]["setuptools"]["package-dir"].values(), project["project"]["readme"]]
    needed += [
        *project["project"]["license-files"],
        "pyproject.toml",
        "constraints.txt",
        "cli/flex_template.py",
    ]
    assert set(needed) == copied
    pinned = re.search(r"^apache-beam==(\S+)", (ROOT / "constraints.txt").read_text(), re.M)[1]
    assert f"ARG BEAM={pinned}\n" in dockerfile


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_cloud_build_is_sent_what_the_image_needs_and_no_scan(tmp_path):
    """gcloud reads its file by git's rules."""
    copied = re.findall(r"^COPY ([^-].*) \S+$", (ROOT / "deploy/Dockerfile").read_text(), re.M)
    needed = {"deploy/Dockerfile"}
    for name in " ".join(copied).split():
        needed.add(f"{name}/module.py" if (ROOT / name).is_dir() else name)
    for name in (*needed, "data/BraTS2021/t1.nii.gz", "report.html", "deploy/terraform/terraform.tfstate"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    command = ["git", "ls-files", "--others", f"--exclude-from={ROOT / '.gcloudignore'}"]
    assert set(subprocess.check_output(command, cwd=tmp_path, text=True).split()) == needed
