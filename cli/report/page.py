"""Choosing the cases to read, and filling in the template."""

import hashlib
import heapq
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

import jinja2

from voxelbeam import storage
from voxelbeam.cli.report import tables
from voxelbeam.cli.report.census import Census
from voxelbeam.cli.report.charts import HistogramChart, histogram, number_text
from voxelbeam.cli.report.previews import (
    MOST_CHANNELS,
    SAMPLED_VOXELS,
    Preview,
    alignment_reference,
    preview_case,
)
from voxelbeam.cli.report.suspects import Finding, Suspect, interleaved, rank
from voxelbeam.cli.report.targets import target_tables, target_text
from voxelbeam.cli.report.thumbnails import class_colour
from voxelbeam.cli.summary import size_text
from voxelbeam.errors import DataError, UsageError, plural
from voxelbeam.geometry import shape_text
from voxelbeam.manifest import CaseRow, Channel, Manifest, all_shards, dataset_folder, read_cases
from voxelbeam.transforms.plausibility.outliers import OUTLIER_FROM

_CARDS = 24
_SUSPECT_CARDS = 18  # The rest are left for ordinary cases, to compare with.
_SAMPLED_CASES = 24


@dataclass(frozen=True)
class Card:
    row: CaseRow
    findings: Sequence[Finding]
    channel: int
    preview: Preview


@dataclass(frozen=True)
class Intensities:
    name: str
    channel: Channel | None
    before: HistogramChart | None
    after: HistogramChart | None


def write_report(out: str, to: str | None = None) -> str:
    """Write the page of the dataset `out`, by default as `report.html` in it, and return the page's path.

    If a shard cannot be read, the page says so, and then a `DataError` does.
    """
    folder, manifest = dataset_folder(out), Manifest.load(out)
    to = storage.join(folder, "report.html") if to is None else storage.resolve(to)
    if storage.stat(to) and not to.lower().endswith((".html", ".htm")):
        raise UsageError(f"--to {to} would replace a file that is no page. Give a name that ends in .html.")

    census = Census.take(manifest, read_cases(folder, manifest))
    suspects = rank(manifest, census)
    cards, sample = _read_previews(folder, manifest, census, suspects)
    problems = sorted({preview.problem for preview in (*sample, *(card.preview for card in cards))} - {""})
    page = _template().render(
        name=posixpath.basename(folder),
        manifest=manifest,
        size=sum(shard.bytes for shard in all_shards(manifest)),
        census=census,
        suspects=suspects,
        outliers=[suspect for suspect in suspects if any(found.is_outlier for found in suspect.findings)],
        cards=cards,
        sampled=sum(bool(preview.stored) for preview in sample),
        intensities=_intensities(manifest, [preview for preview in sample if preview.stored]),
        classes=list(tables.classes(manifest, census)),
        coverage=tables.coverage(manifest, census),
        spreads=tables.spreads(census),
        duplicates=tables.duplicates(census),
        cut=tables.cut_labels(census),
        options=list(tables.options(manifest)),
        targets=list(target_tables(manifest, census)),
        warnings=list(tables.warnings(manifest, census)),
        aligned=alignment_reference(manifest) is not None,
        problems=problems,
    )
    storage.write(to, page.encode(errors="backslashreplace"))
    if problems:
        ending = f"{to} is written without those cases. voxelbeam verify checks every shard."
        raise DataError("\n".join([*problems, ending]))
    return to


def _read_previews(
    folder: str, manifest: Manifest, census: Census, suspects: Sequence[Suspect]
) -> tuple[list[Card], list[Preview]]:
    """The cases to show, and the sample for the histograms, which takes no notice of suspicion."""
    findings = {suspect.case.case_id: suspect.findings for suspect in interleaved(suspects)}
    names = [case.case_id for case in census.cases]
    sampled = heapq.nsmallest(_SAMPLED_CASES, names, key=_random_rank)
    ordinary = heapq.nsmallest(_CARDS, (name for name in names if name not in findings), key=_random_rank)
    shown = list(findings)[: max(_SUSPECT_CARDS, _CARDS - len(ordinary))]
    shown += sorted(ordinary[: _CARDS - len(shown)])

    wanted = {*shown, *sampled}
    rows = {row.case_id: row for row in read_cases(folder, manifest) if row.case_id in wanted}
    channels = {name: findings[name][0].channel if name in findings else 0 for name in shown}
    for name, channel in channels.items():
        while channel in rows[name].missing_channels:
            channel = channels[name] = (channel + 1) % len(manifest.channels)
    previews = {name: preview_case(folder, manifest, row, channels.get(name)) for name, row in rows.items()}
    cards = [Card(rows[name], findings.get(name, ()), channels[name], previews[name]) for name in shown]
    return cards, [previews[name] for name in sampled]


def _random_rank(case_id: str) -> bytes:
    """A random order that is the same every time."""
    return hashlib.sha256(case_id.encode()).digest()


def _intensities(manifest: Manifest, sample: Sequence[Preview]) -> list[Intensities]:
    if manifest.kind == "images":
        return [
            Intensities(name, None, None, histogram([preview.stored[index] for preview in sample]))
            for index, name in enumerate(("red", "green", "blue"))
        ]
    return [
        Intensities(
            channel.name,
            channel,
            histogram([preview.unscaled[index] for preview in sample]),
            histogram([preview.stored[index] for preview in sample]),
        )
        for index, channel in enumerate(manifest.channels[:MOST_CHANNELS])
    ]


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("voxelbeam.cli.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        colour=class_colour,
        number=number_text,
        plural=plural,
        shape=shape_text,
        size=size_text,
        target_text=target_text,
    )
    environment.globals.update(OUTLIER_FROM=OUTLIER_FROM, SAMPLED_VOXELS=SAMPLED_VOXELS)
    return environment.get_template("page.html")
