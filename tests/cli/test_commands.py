import json
import os
import signal
import subprocess
import sys
import time

import pytest

from tests.scans import built, manifest_of, shard_bytes, write_brains
from voxelbeam import Recipe
from voxelbeam.cli import command_parsers


def python(script, *words, **options):
    return subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True, **options)


def test_build_says_what_it_made_and_how_to_load_it(cli, source, tmp_path):
    write_brains(source)
    out = tmp_path / "it's [bold]"
    status, printed, errors = cli("build", source, "--out", out, "--clip", "-79,304")
    assert status == 0
    for words in ("2 train, 1 validation", "(1, 1, 1) to (7, 9, 11)", "flair  mean", "kB of float32", "Time"):
        assert words in printed
    assert [line.split()[0] for line in errors.splitlines()] == ["Layout", "Surveying", "Writing"]
    assert manifest_of(out)["recipe"]["resolved"]["clip"] == [-79, 304]
    exec(printed.splitlines()[-1].removeprefix("Load").strip(), names := {})
    assert next(iter(names["batches"]))[0].dtype.name == "bfloat16"

    assert set(cli("info", out)[1].splitlines()) < set(printed.splitlines())
    assert json.loads(cli("info", out, "--json")[1]) == manifest_of(out)


def test_check_tells_what_build_would_do_and_writes_nothing(cli, source, tmp_path, out, monkeypatch):
    write_brains(source, 3, (40, 40, 40))
    monkeypatch.chdir(tmp_path)
    before = set(tmp_path.rglob("*"))
    status, printed, _ = cli("check", source)
    assert (status, set(tmp_path.rglob("*"))) == (0, before)
    made = cli("build", source, "--out", out)[1].splitlines()
    assert printed.splitlines()[:-2] == made[:-3]
    assert float(printed.split("about ")[1].split()[0]) == pytest.approx(float(made[-3].split()[1]), rel=0.01)


def test_verify_names_each_bad_shard(cli, source, out):
    write_brains(source, 4)
    built(source, out)
    assert cli("verify", out)[:2] == (0, f"{out} is whole: 4 shards, 4 records.\n")
    flipped, cut, lost, whole = sorted(out.glob("data-*/*.tfrecord"))
    data = bytearray(flipped.read_bytes())
    data[1000] ^= 1
    flipped.write_bytes(data)
    os.truncate(cut, 999)
    lost.unlink()
    (cases,) = out.glob("data-*/cases.jsonl")
    cases.write_text(cases.read_text().partition("\n")[2])
    status, printed, _ = cli("verify", out)
    assert status == 1
    for words in (
        f"{flipped} is damaged",
        f"{cut} is truncated",
        f"{lost} is missing",
        f"{cases} is damaged",
    ):
        assert words in printed
    assert whole.name not in printed


def test_manifests_of_other_releases(cli, source, out):
    assert "no dataset" in cli("info", out)[2]
    write_brains(source, 1)
    built(source, out)
    manifest = manifest_of(out)
    manifest["later"] = manifest["channels"][0]["later"] = manifest["recipe"]["resolved"]["later"] = 1
    (out / "manifest.json").write_text(json.dumps(manifest))
    assert cli("verify", out)[0] == 0
    (out / "manifest.json").write_text(json.dumps(manifest | {"format": 4}))
    status, _, errors = cli("info", out)
    assert (status, "Upgrade voxelbeam" in errors) == (1, True)
    (out / "manifest.json").write_text(json.dumps(manifest | {"cases": "data-x/../../source"}))
    assert "outside the dataset" in cli("build", source, "--out", out, "--overwrite")[2]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--normalise", "case"], "Did you mean --normalize?"),
        (["--valid", "0"], "Did you mean --validation?"),
        (["--max_num_worker=3"], "Did you mean --max_num_workers?"),
        (["--direct_num_workers", "many"], "invalid int value"),
        (["--runner", "DaskRunner"], "DaskRunner"),
        (["--runner", "DataFlowRuner"], "Did you mean DataflowRunner?"),
        (["--dtype", "int8"], "'float32', 'float16' or 'bfloat16'"),
        (["--workers", "0"], "at least 1"),
        (["--append", "--overwrite"], "one of them"),
        (["s3://bucket/x"], "gs://"),
    ],
)
def test_a_wrong_call_exits_2(cli, source, out, words, message):
    write_brains(source, 1)
    status, _, errors = cli("build", source, "--out", out, *words)
    assert (status, message in errors, out.exists()) == (2, True, False), errors


def test_beams_flags_pass_through_in_any_place(cli, source, out):
    write_brains(source, 1)
    assert cli("build", "--runner", "DirectRunner", source, "--direct_num_workers=2", "--out", out)[0] == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_recipe_file_with_flags_on_top(cli, source, tmp_path, out, encoding):
    write_brains(source, 2)
    (tmp_path / "splits.csv").write_text("case,split\ncase0,val\ncase1,train")
    text = (
        '# é\nmodalities = ["t2", "t1"]\ndtype = "float16"\nzero-background = true\nsplits = "splits.csv"\n'
    )
    (tmp_path / "r.toml").write_text(text + "[label_map]\n2 = 1\n", encoding, newline="\r\n")
    assert cli("build", source, "--out", out, "--recipe", tmp_path / "r.toml", "--dtype", "bfloat16")[0] == 0
    options = {"label_map": {2: 1}, "zero_background": True, "splits": tmp_path / "splits.csv"}
    built(source, tmp_path / "direct", modalities="t2,t1", dtype="bfloat16", **options)
    assert shard_bytes(out) == shard_bytes(tmp_path / "direct")


def test_faulty_recipe_files(cli, source, tmp_path):
    for text, status, message in [("dtpe = 1", 2, "Did you mean dtype"), ("dtype = float16", 1, "line 1")]:
        (tmp_path / "r.toml").write_text(text)
        result = cli("check", source, "--recipe", tmp_path / "r.toml")
        assert (result[0], message in result[2], "r.toml" in result[2]) == (status, True, True)


def test_every_recipe_field_is_a_flag():
    flags = {action.dest for action in command_parsers()[1]["check"]._actions}
    assert (
        flags - {"help", "sources", "recipe", "workers", "skip_bad", "anonymous", "billing_project"}
        == Recipe.model_fields.keys()
    )


@pytest.mark.slow
def test_each_command_imports_only_what_it_needs(source, out):
    write_brains(source, 2)
    script = """if True:
        import contextlib, sys
        from voxelbeam.cli.program import run
        def heavy():
            return sorted({"apache_beam", "tensorflow", "numpy"} & sys.modules.keys())
        with contextlib.suppress(SystemExit):
            run()
        print(heavy())
    """
    building = python(script, "build", source, "--out", out)
    assert building.stdout.endswith("['apache_beam', 'numpy']\n")
    assert len(building.stderr.splitlines()) == 3, building.stderr  # No noise from Beam or gRPC.
    assert python(script, "info", out).stdout.endswith("\n[]\n")
    assert python(script, "--help").stdout.endswith("\n[]\n")


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["1", "2"])
def test_ctrl_c_is_clean_and_the_build_carries_on(source, tmp_path, out, workers):
    write_brains(source, 4)
    script = """if True:
        import pathlib, sys, time
        from voxelbeam.cli import main
        from voxelbeam.transforms.kinds import volumes
        def stall(*arguments):
            pathlib.Path("stalled").touch()
            time.sleep(600)
        volumes.encode = stall
        sys.exit(main(sys.argv[1:]))
    """
    words = [
        sys.executable,
        "-c",
        script,
        "build",
        source,
        "--out",
        out,
        "--workers",
        workers,
        "--validation",
        "0",
    ]
    restore_ctrl_c = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    with subprocess.Popen(
        words, cwd=tmp_path, stderr=subprocess.PIPE, text=True, preexec_fn=restore_ctrl_c
    ) as build:
        try:
            while not (tmp_path / "stalled").exists() and build.poll() is None:
                time.sleep(0.05)
            build.send_signal(signal.SIGINT)
            errors = build.communicate(timeout=60)[1]
        finally:
            build.kill()
    assert (build.returncode, "Traceback" in errors, "interrupted" in errors) == (130, False, True), errors
    assert not (out / "manifest.json").exists()
    assert built(source, out).splits["train"].cases == 4
    assert not list(out.rglob(".*"))


@pytest.mark.usefixtures("without_beam")
def test_skip_bad_is_advised_only_where_it_helps(cli, source, out):
    write_brains(source, 2)
    (source / "case0/case0_t1.nii.gz").write_bytes(b"")
    status, printed, _ = cli("check", source, "--validation", "0")
    assert status == 1 and "with --skip-bad" in printed
    status, printed, _ = cli("check", source, "--skip-bad", "--validation", "0")
    assert status == 0 and "Skipped case0" in printed and "--skip-bad" not in printed
    assert cli("build", source, "--out", out, "--skip-bad", "--validation", "0")[0] == 0

    (source / "case1/case1_t1.nii.gz").write_bytes(b"")
    for command in (["check"], ["build", "--out", out, "--overwrite"]):
        for flags in ([], ["--skip-bad"]):
            status, printed, errors = cli(*command, source, *flags)
            assert status == 1 and "2 faulty cases. Mend them.\n" in printed + errors


def test_the_help_of_build_fits_two_screens():
    lines = command_parsers()[1]["build"].format_help().splitlines()
    assert 40 < len(lines) <= 2 * 40 and max(map(len, lines)) <= 100


def test_check_names_a_folder_for_its_files_only_if_all_are_left_out(cli, source):
    write_brains(source, 2)
    case = min(source.iterdir())
    for folder in (source / "old", case):
        folder.mkdir(exist_ok=True)
        for number in range(6):
            (folder / f"{number}.mgz").write_bytes(b"scan")
    status, printed, _ = cli("check", source)
    places = [line.strip() for line in printed.splitlines() if line.startswith(f"    {source}")]
    assert status == 0
    assert sorted(places) == sorted([f"{source}/old/ (6 files)", *(f"{case}/{n}.mgz" for n in range(6))])
