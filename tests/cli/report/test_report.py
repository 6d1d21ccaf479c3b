import base64
import io
import json
import re
import shutil
import subprocess
import sys
from html import unescape

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.cli.report.browser import Browser
from tests.cloud.fixtures import gcs, gcs_server  # noqa: F401
from tests.scans import LPS, brain, built, manifest_of, rows_of, save, write_brains, write_case
from voxelbeam import Manifest, storage
from voxelbeam.cli import main
from voxelbeam.cli.report import previews
from voxelbeam.cli.report.census import Census
from voxelbeam.cli.report.charts import histogram, spread
from voxelbeam.cli.report.suspects import interleaved, rank
from voxelbeam.cli.report.thumbnails import Layer, Planes, class_colour
from voxelbeam.manifest import CaseRow, read_cases
from voxelbeam.transforms.voxels.orientation import grid_of

HOSTILE = "<img src=x onerror=alert(1)>"


def report(out):
    assert main(["report", str(out)]) == 0
    return (out / "report.html").read_text()


def text_of(page, section):
    markup = re.search(rf'<section id="{section}".*?</section>', page, re.S)[0]
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def pixels_of(url):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB"), int)


def pictures_of(page):
    return [pixels_of(url) for url in re.findall(r'<img src="(data:[^"]+)"', page)]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Twelve cases: one far too bright, one in two splits, one with markup for a name. One more is skipped."""
    root = tmp_path_factory.mktemp("planted")
    cases = {
        name: brain(seed, (24, 22, 20)) for seed, name in enumerate([*"abcdefgh", HOSTILE, "twin", "zap"])
    }
    cases["zap"]["t2"] *= 30
    cases["twin again"] = cases["twin"]
    cases["<script>alert(2)<script>"] = brain(20) | {"t1": np.zeros((12, 10, 8), np.int16)}
    for name, volumes in cases.items():
        write_case(root / "scans", name, volumes)
    rows = (f"{name},{'validation' if name in ('a', 'twin again') else 'train'}" for name in cases)
    (root / "splits.csv").write_text("\n".join(["case,split", *rows]))
    built(root / "scans", root / "out", splits=root / "splits.csv", skip_bad=True, shards=2)
    return root / "out", cases, report(root / "out")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.mark.slow
def test_in_a_browser_the_page_is_silent_and_the_planted_cases_lead(planted, browser):
    visit = browser.visit(planted[0] / "report.html")

    assert (visit.requests, visit.complaints, visit.dialogs) == ([], [], [])
    names = browser.evaluate("[...document.querySelectorAll('.case h3')].map(name => name.textContent)")
    assert names[:3] == ["twin", "twin again", "zap"]
    assert HOSTILE in names
    assert "<script>alert(2)<script>" in browser.evaluate("document.querySelector('#skipped').innerText")
    assert browser.evaluate("document.scripts.length") == 0
    assert browser.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 36
    assert browser.evaluate("[...document.links].every(link => document.querySelector(link.hash))")


def test_the_browser_would_notice_a_name_that_is_not_escaped(browser, tmp_path):
    (tmp_path / "page.html").write_text(HOSTILE)
    visit = browser.visit(tmp_path / "page.html")
    assert visit.requests == [(tmp_path / "x").as_uri()]
    assert visit.complaints and visit.dialogs


def test_the_page_gives_the_figures_of_the_sources(planted):
    _, cases, page = planted
    kept = [volumes for name, volumes in cases.items() if "script" not in name]
    enhancing = sum(np.count_nonzero(volumes["seg"] == 4) for volumes in kept)
    labelled = sum(np.count_nonzero(volumes["seg"]) for volumes in kept)
    bright = cases["zap"]["t2"][cases["zap"]["t2"] != 0]

    assert f"3 enhancing tumour 4 12 {enhancing:,} {enhancing / labelled:.1%}" in text_of(page, "classes")
    assert re.search(r"train 10 10 10 2 .* validation 2 2 2 2", text_of(page, "splits"))
    assert "scan depth voxels 20 all alike" in text_of(page, "shapes")
    assert "--crop global from auto" in text_of(page, "recipe")
    assert "twin train = twin again validation" in text_of(page, "duplicates")
    assert f"t2 mean {bright.mean():,.0f}, 30× the median" in text_of(page, "outliers")
    assert "are zero" in text_of(page, "skipped")
    assert "different splits have the same voxels" in text_of(page, "warnings")
    assert "From all 12 cases" in text_of(page, "intensities")
    assert re.search(r"zap train t2 ·", text_of(page, "cases")), "the odd channel is the one drawn"
    assert re.findall(r"<b>(\d+)</b>", page) == [
        "1",
        "1",
        "0",
        "1",
        str(len(manifest_of(planted[0])["warnings"])),
    ]


def test_before_is_the_source_and_after_is_what_is_stored(planted):
    out, cases, _ = planted
    manifest = Manifest.load(out)
    (row,) = (row for row in read_cases(str(out), manifest) if row.case_id == "zap")
    preview = previews.preview_case(str(out), manifest, row, None)
    source, channel = cases["zap"]["t2"].T[cases["zap"]["t2"].T != 0], manifest.channels[3]
    np.testing.assert_allclose(preview.unscaled[3], source, atol=15.01)  # Half a grey level.
    assert preview.stored[3].mean() == pytest.approx((source.mean() - channel.mean) / channel.std, abs=0.01)


def test_slices_give_the_same_pictures_as_volumes_and_cut_labels_are_counted(tmp_path):
    cases = write_brains(tmp_path / "scans")
    options = {"crop": "4x20", "dtype": "bfloat16", "shards": 1}
    built(tmp_path / "scans", tmp_path / "volumes", **options)
    built(tmp_path / "scans", tmp_path / "slices", records="slices", compression="gzip", **options)
    volumes, slices = report(tmp_path / "volumes"), report(tmp_path / "slices")

    assert len(pictures_of(slices)) == 9
    assert all(map(np.array_equal, pictures_of(slices), pictures_of(volumes)))
    lost = {name: np.count_nonzero(np.delete(case["seg"], range(3, 7), 1)) for name, case in cases.items()}
    assert f"{sum(lost.values())} voxels in 3 cases" in text_of(slices, "cut")
    assert f"case1 train {lost['case1']} " in text_of(slices, "cut")


def test_without_labels_and_with_flat_or_constant_cases(tmp_path):
    save(tmp_path / "scans/flat/flat_t1.nii.gz", np.arange(35, dtype=np.int16).reshape(7, 5, 1))
    save(tmp_path / "scans/same/same_t1.nii.gz", np.full((4, 4, 4), 9, np.int16))
    built(tmp_path / "scans", tmp_path / "out", modalities="t1", truth="none", normalize="case")
    page = report(tmp_path / "out")
    assert "no labels" in page and 'id="classes"' not in page and 'id="cut"' not in page
    assert len(pictures_of(page)) == 6
    assert all(np.ptp(picture, axis=-1).max() < 8 for picture in pictures_of(page)), "nothing is tinted"
    assert not re.search(r"\bnan\b", re.sub(r'"data:[^"]*"', "", page))


def test_new_scans_without_labels_show_no_class_balance(planted, tmp_path):
    write_brains(tmp_path / "scans", 1)
    built(tmp_path / "scans", tmp_path / "out", fit_from=planted[0], truth="none")
    page = report(tmp_path / "out")
    assert "no labels" in page and 'id="classes"' not in page


def test_pictures(tmp_path):
    (tmp_path / "photos").mkdir()
    for number, size in enumerate([(60, 40), (40, 60), (60, 40), (60, 40), (400, 40)]):
        Image.new("RGB", size, (200, 20 * number, 0)).save(tmp_path / f"photos/{number}.jpg")
    Image.fromarray(np.full((40, 60), 128 << 8, np.uint16)).save(tmp_path / "photos/deep.png")
    built(tmp_path / "photos", tmp_path / "out", image_crop=32, shards=1)
    page = report(tmp_path / "out")

    assert re.findall(r"\S+\.jpg", text_of(page, "outliers")) == ["4.jpg"]
    assert "long side 400 px, 6.7× the median" in text_of(page, "outliers")
    assert pictures_of(page)[0][0, 0] == pytest.approx([200, 80, 0], abs=5)
    assert re.findall(r"\S+\.(?:jpg|png)", text_of(page, "cases"))[1] == "deep.png", "it has a warning"
    assert pictures_of(page)[1][0, 0] == pytest.approx([128] * 3, abs=3)
    assert "--dtype" not in text_of(page, "recipe")


@pytest.mark.parametrize("code", ["LPS", "RAS", "IPL", "ASR"])
def test_planes_are_upright_and_to_scale_whatever_the_stored_orientation(code):
    label = np.zeros((40, 40, 10), np.uint8)
    label[28:38, 2:12, 7:] = 2  # Left, anterior, superior.
    turn = nibabel.orientations.ornt_transform(*map(nibabel.orientations.axcodes2ornt, ("LPS", code)))
    stored = nibabel.Nifti1Image(label, LPS @ np.diag([1, 1, 2, 1])).as_reoriented(turn)
    label = np.asarray(stored.dataobj).T

    planes = Planes(label.shape, label, grid_of(label.shape, stored.affine)).draw(
        Layer(np.zeros(label.shape), (0, 1), 0)
    )

    tint = 0.3 * np.array(list(bytes.fromhex(class_colour(2))))
    # The patient's left is on the right, the face is up or to the left, and the head is up.
    expected = [((224, 224), (39, 185)), ((112, 224), (17, 185)), ((112, 224), (17, 39))]
    for plane, (shape, centre) in zip(planes, expected, strict=True):
        pixels = pixels_of(plane.url)
        assert pixels.shape[:2] == shape
        assert np.argwhere(pixels[..., 1] > 40).mean(axis=0) == pytest.approx(centre, abs=2)
        assert pixels[centre] == pytest.approx(tint, abs=12)


def crowd(out, count):
    """Rows like the planted set's first, with a normal scatter, as JSON to change."""
    random, model = np.random.default_rng(0), json.dumps(rows_of(out)["a"])
    rows = [json.loads(model) | {"case_id": f"case{number}", "warnings": {}} for number in range(count)]
    for row in rows:
        brighten(row, random.lognormal(0, 0.1))
    return rows


def brighten(row, factor):
    for own in row["statistics"]:
        own.update(mean=own["mean"] * factor, std=own["std"] * factor)


def ranked(out, rows, **channel):
    manifest = Manifest.load(out)
    channels = [each.model_copy(update=channel) for each in manifest.channels]
    manifest = manifest.model_copy(update={"channels": channels})
    return rank(manifest, Census.take(manifest, map(CaseRow.model_validate, rows)))


@pytest.mark.parametrize(
    ("plant", "words"),
    [
        (lambda row: brighten(row, 0.01), "of the median"),
        (lambda row: row["statistics"][1].update(std=0), "t1 std"),
        (lambda row: row["statistics"][1].update(mean=-500), "t1 mean -500; the median is"),
        (lambda row: row["statistics"][2].update(count=0), "t1ce tissue 0 voxels"),
        (lambda row: row["label_voxels"].update({"2": 3}), "oedema 3 mm³"),
        (lambda row: row["label_voxels"].pop("2"), "No oedema, which 39 cases have"),
        (lambda row: row["source"]["grid"].update(shape=[20, 22, 96]), "scan width 96 voxels, 4×"),
        (lambda row: row["source"]["grid"].update(spacing=[5, 1, 1]), "spacing along depth 5 mm, 5×"),
    ],
)
def test_each_kind_of_outlier_is_found_and_nothing_else(planted, plant, words):
    rows = crowd(planted[0], 40)
    plant(rows[17])
    (suspect,) = ranked(planted[0], rows)
    assert suspect.case.case_id == "case17"
    assert words in suspect.findings[0].text


def test_a_second_scanner_matters_only_where_its_scale_reaches_the_model(planted):
    rows = crowd(planted[0], 100)
    for row in rows[:20]:
        brighten(row, 50)
    brighten(rows[20], 0.02)
    assert len(ranked(planted[0], rows, normalize="global")) == 21
    assert [suspect.case.case_id for suspect in ranked(planted[0], rows, normalize="case")] == ["case20"]


def test_many_duplicates_do_not_hide_an_outlier(planted):
    rows = crowd(planted[0], 60)
    for row in rows[:40]:
        row["warnings"] = {"duplicate_across_splits": "the same as another"}
    brighten(rows[50], 9)
    assert interleaved(ranked(planted[0], rows))[6].case.case_id == "case50"


@pytest.mark.slow
def test_ten_thousand_cases_give_a_small_page_from_few_reads(planted, tmp_path, monkeypatch):
    out, manifest = planted[0], manifest_of(planted[0])
    rows = crowd(out, 10_000)
    for number, row in enumerate(rows[:3000]):
        row.update(digest=f"{number // 2}-", label_voxels_cut=5, warnings={"duplicate": "of another"})
        brighten(row, 100)
    manifest["splits"]["train"]["cases"] = 9_998
    manifest["skipped"] *= 3000
    storage.write(f"{tmp_path}/manifest.json", json.dumps(manifest).encode())
    storage.write(f"{tmp_path}/{manifest['cases']}", "\n".join(map(json.dumps, rows)).encode())
    reads = []

    def preview_case(folder, manifest, row, channel):
        """Every row stands for the one stored case that it was copied from."""
        reads.append(row.case_id)
        return previews.preview_case(str(out), manifest, row.model_copy(update={"case_id": "a"}), channel)

    monkeypatch.setattr("voxelbeam.cli.report.page.preview_case", preview_case)
    page = report(tmp_path)

    assert len(reads) == len(set(reads)) <= 48
    assert len(page) < 1_500_000
    assert "From 24 of the 10,000 cases" in text_of(page, "intensities")
    assert "And 2,900 more cases" in text_of(page, "outliers")
    assert "And 1,400 more groups" in text_of(page, "duplicates")


def test_a_histogram_peaks_where_the_values_do():
    random = np.random.default_rng(0)
    for samples, peak, logarithmic in [
        ([random.normal(300, 50, 200_000)], "300", False),
        ([10 ** random.normal(power, 0.1, 9000) for power in (1, 3, 3, 5)], "1,000", True),
    ]:
        chart = histogram(samples)
        points = np.array([point.split(",") for point in chart.pooled.split()], float)
        places = {text: place for place, text in chart.ticks}
        assert points[points[:, 1].argmin(), 0] == pytest.approx(places[peak], abs=4)
        assert chart.is_logarithmic == logarithmic


@given(st.lists(st.lists(st.floats(-(2.0**100), 2.0**100, width=32), max_size=5), min_size=1, max_size=3))
def test_a_histogram_stays_in_its_frame(samples):
    if chart := histogram([np.array(sample) for sample in samples]):
        numbers = np.array(re.split("[ ,]", " ".join([chart.pooled, *chart.cases])), float)
        assert all(0 <= number <= 100 for number in [*numbers, *(place for place, _ in chart.ticks)])


@given(st.lists(st.integers(1, 2**31) | st.floats(1e-3, 1e3), min_size=1, max_size=9))
def test_a_spread_has_few_bars_and_shows_both_ends(values):
    if bars := spread(values).bars:
        assert len(bars) <= 32 and bars[0] > 0 and bars[-1] > 0 and max(bars) == 100


def test_damaged_shards_are_named_on_the_page_and_in_the_status(planted, tmp_path, capsys):
    out = shutil.copytree(planted[0], tmp_path / "out")
    first, second, third, fourth = sorted(out.glob("data-*/*.tfrecord"))
    first.unlink()
    second.write_bytes(second.read_bytes()[:100])
    third.write_bytes(fourth.read_bytes())

    assert main(["report", str(out)]) == 1

    page, message = (out / "report.html").read_text(), capsys.readouterr().err
    for words in (
        f"{first.name} is missing",
        f"{second.name}: It is damaged",
        "is not where cases.jsonl says",
    ):
        assert words in message and words in text_of(page, "warnings")
    assert len(pictures_of(page)) == 3


def test_to_replaces_only_a_page(planted, capsys):
    out = planted[0]
    assert main(["report", str(out), "--to", str(out / "manifest.json")]) == 2
    assert "no page" in capsys.readouterr().err
    assert manifest_of(out)["kind"] == "volumes"


def test_on_gcs(planted, gcs):  # noqa: F811
    out, _, page = planted
    for path in (out / "manifest.json", *out.glob("data-*/*")):
        storage.write(f"gs://bucket/out/{path.relative_to(out)}", path.read_bytes())
    assert main(["report", "gs://bucket/out"]) == 0
    assert storage.read("gs://bucket/out/report.html").decode() == page


def test_the_command_repeats_itself_without_beam_or_tensorflow(planted, tmp_path):
    out, _, page = planted
    command = [
        sys.executable,
        "-Ximporttime",
        "-m",
        "voxelbeam",
        "report",
        out,
        "--to",
        tmp_path / "a/b.html",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == f"{tmp_path}/a/b.html\n"
    assert "jinja2" in done.stderr and not re.search("apache_beam|tensorflow", done.stderr)
    assert (tmp_path / "a/b.html").read_text() == page
