"""The sections that only some datasets have: files left out, targets, aligned channels, ignored voxels."""

import json
import re
import shutil

import numpy as np
import pytest

from tests.cli.report.test_report import HOSTILE, browser, pictures_of, report, text_of  # noqa: F401
from tests.cohorts import write_cohort, write_graded, write_masks
from tests.scans import built, manifest_of, rows_of, save
from voxelbeam.transforms.scan.warning_kinds import WARNING_KINDS


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """Six cases, with a hot spot in the second channel. Class 1 is in the middle, and class 2 along one side."""
    root, random = tmp_path_factory.mktemp("plain"), np.random.default_rng(0)
    lines = ["case,split,ct,pet,label"]
    for number in range(6):
        volumes = {name: np.zeros((16, 16, 16), np.int16) for name in ("ct", "pet", "label")}
        volumes["ct"] += random.integers(100, 110, (16, 16, 16), np.int16)
        volumes["pet"][10:14, 2:6] = 50
        volumes["label"][7:9, 7:9, 7:9], volumes["label"][:4] = 1, 2
        files = [save(root / f"{number}{name}.nii", voxels).name for name, voxels in volumes.items()]
        lines.append(",".join([f"case{number}", "train" if number < 4 else "validation", *files]))
    (root / "cases.csv").write_text("\n".join(lines))
    built(root / "cases.csv", root / "out", validation=None, normalize="none", modalities="ct,pet")
    return root / "out"


@pytest.fixture
def page_with(plain, out):
    """The page of that dataset, with more keys in its manifest, and in each row by the case's number."""

    def page(manifest=(), row=lambda number: {}):
        shutil.copytree(plain, out, dirs_exist_ok=True)
        rows = [json.dumps(own | row(int(name[-1]))) for name, own in rows_of(plain).items()]
        (out / manifest_of(plain)["cases"]).write_text("\n".join(rows))
        (out / "manifest.json").write_text(json.dumps(manifest_of(plain) | dict(manifest)))
        return report(out)

    return page


def resolved(out, **options):
    recipe = manifest_of(out)["recipe"]
    return {"recipe": recipe | {"resolved": recipe["resolved"] | options}}


def test_files_left_out_are_counted_with_their_reasons(page_with):
    assert 'id="left-out"' not in page_with() and 'id="targets"' not in page_with()
    groups = [
        {"reason": "not named by --modalities", "count": 3, "paths": ["a/t2.nii"], "extra": True},
        {"reason": "a localiser", "count": 1200, "paths": ["x/1.dcm", "x/2.dcm"]},
    ]
    page = page_with({"left_out": groups})
    assert text_of(page, "left-out").endswith(
        "1,200 a localiser x/1.dcm x/2.dcm 3 not named by --modalities beside a case's files a/t2.nii"
    )
    assert "<b>1,200</b>files left out" in page


def test_targets_are_spread_by_split(page_with):
    targets = [{"name": "grade", "kind": "word", "words": ["high", "low"]}, {"name": "age", "kind": "number"}]
    grades, ages = [1, 1, 1, 0, 1, -1], [40, 50, None, 66, 70, 71]
    page = page_with({"targets": targets}, lambda n: {"targets": {"grade": grades[n], "age": ages[n]}})
    text = text_of(page, "targets")
    assert "train validation missing 0 0% 1 50% low 3 75% 1 50% high 1 25% 0 0%" in text
    assert "train 3 1 40 50 66 validation 2 0 70 70.5 71" in text
    charts = re.findall(r'<div class="spread">(.*?)</div>', page[page.index('id="targets"') :])
    filled = [
        np.flatnonzero([bool(bar) for bar in re.findall(r"<i([^>]*)>", chart)]).tolist() for chart in charts
    ]
    assert filled == [[0, 10, 26], [30, 31]], "one bar for each year, on one axis"
    assert "grade low · age missing" in text_of(page, "cases")
    assert "train 0 4 no values" in text_of(page_with({"targets": targets}), "targets")


def test_every_kind_of_warning_in_a_row_is_shown(page_with):
    kinds = [*WARNING_KINDS, "of_a_later_release"]
    warnings = {kind: f"detail of {kind} {{0}}." for kind in kinds}
    page = page_with(row=lambda number: {"warnings": warnings, "label_voxels_cut": 1} if number == 5 else {})
    assert [
        kind for kind in kinds if f"case5 validation {warnings[kind]}" not in text_of(page, "warnings")
    ] == []
    page = page_with(row=lambda number: {"warnings": {"of_a_later_release": "3 mm"}} if number == 5 else {})
    assert re.findall(r"case\d", text_of(page, "cases"))[0] == "case5"
    assert "Of a later release: 3 mm" in text_of(page, "cases")


def test_an_aligned_case_shows_each_channel_alone_and_over_the_reference(plain, page_with):
    page = page_with(resolved(plain, align="CT"))
    assert re.findall(r"<h4>(.*?)</h4>", page) == ["ct", "pet", "pet over ct"] * 6
    alone, over, spot, elsewhere = pictures_of(page)[3], pictures_of(page)[6], (56, 168), (168, 168)
    assert alone[spot].min() > 120 and alone[elsewhere].max() < 10
    assert over[spot][0] - over[spot][2] > 120 and np.ptp(over[elsewhere]) < 12


def test_ignored_voxels_are_hatched_and_are_no_class(page_with):
    left = (slice(20, 200), slice(8, 48))
    assert np.ptp(pictures_of(page_with())[0][left].mean(axis=(0, 1))) > 40, "as a class, they are tinted"
    page = page_with({"ignore_index": 2}, lambda number: {"ignored_voxels": 1024})
    pixels = pictures_of(page)[0][left]
    assert np.ptp(pixels.mean(axis=(0, 1))) < 20
    assert (pixels[..., 2] - pixels[..., 0]).mean() > 5
    assert "Nobody annotated 6,144 more voxels, in 6 cases" in text_of(page, "classes")


def test_a_case_that_cannot_be_right_comes_first_and_shows_that_channel(page_with):
    warnings = {1: {"empty_label": "no foreground"}, 4: {"not_suv": "pet has 40% of its voxels above 20"}}
    cases = text_of(page_with(row=lambda number: {"warnings": warnings.get(number, {})}), "cases")
    assert re.search(r"case4 validation pet · .*SUV: pet has 40%.*case1 train ct · ", cases)


def test_what_is_not_listed_of_a_classs_names_is_counted(page_with):
    taken = {"index": 1, "name": "tumour", "cases": {"GTVp": 1200}, "more": 2950, "unknown": 3}
    assert text_of(page_with({"structures": [taken]}), "structures").endswith(
        "tumour GTVp 1,200 and 2,950 more names, in cases.jsonl not on record 3"
    )


@pytest.mark.slow
def test_users_text_stays_text_in_a_browser(plain, out, page_with, browser):  # noqa: F811
    manifest = manifest_of(plain)
    page_with(
        resolved(plain, align=HOSTILE, classes={HOSTILE: ["a*", "b"]})
        | {
            "channels": [channel | {"name": HOSTILE} for channel in manifest["channels"]],
            "labels": [label | {"name": HOSTILE} for label in manifest["labels"]],
            "targets": [{"name": HOSTILE, "kind": "word", "words": [HOSTILE]}],
            "left_out": [{"reason": HOSTILE, "count": 1, "paths": [HOSTILE]}],
            "structures": [{"index": 1, "name": HOSTILE, "cases": {HOSTILE: 1}}],
        },
        lambda number: {"targets": {HOSTILE: 0}, "warnings": {HOSTILE: HOSTILE}},
    )
    visit = browser.visit(out / "report.html")
    assert (visit.requests, visit.complaints, visit.dialogs) == ([], [], [])
    for place in (
        ".legend",
        ".planes h4",
        "#classes",
        "#structures",
        "#targets",
        "#left-out",
        "#warnings details",
    ):
        assert HOSTILE in browser.evaluate(f"document.querySelector('{place}').textContent")
    assert f"{HOSTILE}=a*|b" in browser.evaluate("document.querySelector('#recipe').textContent")
    assert browser.evaluate("[...document.links].every(link => document.querySelector(link.hash))")


def section_rows(page, anchor):
    section = re.search(rf'<section id="{anchor}".*?</section>', page, re.DOTALL)[0]
    rows = re.findall(r"<tr>(.*?)</tr>", section, re.DOTALL)
    return [
        [" ".join(re.sub("<.*?>", "", cell).split()) for cell in re.split("<t[dh][^>]*>", row)[1:]]
        for row in rows
    ]


def test_which_classes_each_case_has_annotated(source, out):
    options = write_masks(source, {"a": ["liver", "spleen"], "b": ["liver"], "c": ["liver"], "d": []})
    built(source, out, absent_class="unknown", unlabelled="train", **options)
    assert section_rows(report(out), "coverage") == [
        ["Annotated", "Not annotated", "train", "Cases"],
        ["liver", "spleen", "2", "2 cases b, c"],
        ["liver, spleen", "", "1", "1 case a"],
        ["no label: weight 0", "", "1", "1 case d"],
    ]


def test_a_missing_channel_is_listed_and_is_no_outlier(source, out):
    options = write_cohort(source, "folders", dict.fromkeys("abcd", "t1 t2 pd seg") | {"e": "t2 pd seg"})
    built(source, out, missing_channel="zero", **options)
    page = report(out)
    assert section_rows(page, "coverage")[2] == ["class 1", "t1", "1", "1 case e"]
    assert "none stands out" in page and page.count("t2 · 6×8×10") == 1


def test_listed_words_and_codes_by_split(source, out, tmp_path):
    options = write_graded(source, ["a|b", "a", "n/a", "b"], sick=[1, 0, 0, 0])
    (splits := tmp_path / "splits.csv").write_text("case,split\nc00,train\nc01,train\nc02,val\nc03,val")
    built(source, out, multi_label="dx", splits=splits, **options)
    counts = [(row[0], row[1], row[3]) for row in section_rows(report(out), "targets") if row[0] != "Value"]
    assert counts == [
        ("missing", "0", "1"),
        ("a", "2", "0"),
        ("b", "1", "1"),
        ("0", "1", "2"),
        ("1", "1", "0"),
    ]
