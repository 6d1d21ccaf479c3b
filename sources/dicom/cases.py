"""From indexed volumes and labels to cases: one for each volume or, with `--modalities`, for each study."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from voxelbeam.errors import DataError, Fault, UsageError, plural, some
from voxelbeam.manifest import Method, Notice, notice
from voxelbeam.recipe import Recipe
from voxelbeam.sources.cases import UNWANTED_LABELS, CaseFiles, Missing, Role, as_label, make_cases
from voxelbeam.sources.collection import Collection
from voxelbeam.sources.dicom.index_table import edited_columns
from voxelbeam.sources.dicom.selection import ChosenSeries
from voxelbeam.sources.labels import wants_labels
from voxelbeam.sources.listing import ScanFile
from voxelbeam.sources.tables import Table
from voxelbeam.transforms.case import Case
from voxelbeam.transforms.formats.dicom.scans import source_of
from voxelbeam.transforms.formats.dicom.series import Item

_OTHER_NAMES = {"PET": "PT", "MRI": "MR"}
_CHOOSE = "Write a table with voxelbeam index, keep the rows that you want, and build that."


@dataclass
class _Draft:
    """A case in the making."""

    case_id: str
    subject: str
    channels: list[Item]
    faults: list[Fault] = field(default_factory=list)
    labels: list[Item] = field(default_factory=list)
    drawn_on: Item | None = None
    missing: dict[int, Missing] = field(default_factory=dict)
    """The channels that its study lacks, by their number."""


def cases_of(chosen: ChosenSeries, recipe: Recipe) -> Collection:
    """The cases of the selected items, and the reason for each file that none of them takes."""
    catalogue = chosen.catalogue
    volumes = [item for item in catalogue.items if item.kind == "volume"]
    labels = [item for item in catalogue.items if item.kind == "label" and _is_truth(item, recipe)]
    if not volumes:
        raise DataError(_no_volumes(chosen))
    channels = recipe.modalities or (_only_modality(volumes),)
    if recipe.modalities:
        drafts = list(_studies(volumes, channels))
    else:
        drafts = [_Draft(volume.id, volume.subject, [volume]) for volume in volumes]
    _add_labels(drafts, labels, chosen, _leading_channel(channels, recipe))

    # A file that is too damaged to tell its case must not vanish: it is a faulty case of its own.
    unowned = [label for label in labels if label.fault and not catalogue.owners[label.id].ids]
    ruined = [*(item for item in catalogue.items if item.kind == "damaged"), *unowned]
    drafts += [_Draft(item.id, item.subject, [item]) for item in ruined]
    expects_labels = bool(labels or recipe.classes or recipe.truth)
    taken = {item.id: item for draft in drafts for item in (*draft.channels, *draft.labels)}
    used = {file.path for item in taken.values() for file in item.files}
    left_out = dict(catalogue.left_out)
    extras: dict[str, str] = {}
    for item in catalogue.items:
        paths = [file.path for file in item.files if file.path not in used]
        if item.kind == "label" and not wants_labels(recipe):
            extras |= dict.fromkeys(paths, UNWANTED_LABELS)
        elif paths:
            left_out |= dict.fromkeys(paths, _why_left_out(item, chosen, recipe))
    apart = [draft.case_id for draft in drafts if len({one.frame_of_reference for one in draft.channels}) > 1]
    message = (
        "Some cases' channels have different frames of reference, so their positions may not correspond."
    )
    sound = [
        draft
        for draft in drafts
        if not (draft.faults or draft.missing) and draft.channels[0].kind == "volume"
    ]
    modalities = tuple(
        frozenset(draft.channels[index].modality for draft in sound) for index in range(len(channels))
    )
    # CTs are normalised by their labelled voxels, whatever the channel is called, unless there are none.
    ct_method: Method = "ct" if any(draft.labels for draft in drafts) else "global"
    notices = [notice("frames_of_reference", message, apart)] if apart else []
    notices += [
        *_mixed_modalities(channels, modalities),
        *_edited_cells(chosen),
        *_doubted_labels(drafts, chosen),
    ]
    spare = defaultdict(list)
    for item in catalogue.items:
        if item.kind == "label" and item.id not in taken:
            spare[item.subject].append(f"{item.title}, among the {_why_left_out(item, chosen, recipe)}")
    tables = _added_columns(drafts, chosen)
    if chosen.rows and not tables and recipe.targets and not (recipe.metadata or recipe.fit_from):
        raise UsageError(
            f"{next(iter(chosen.rows.values())).table} has no added column {some(recipe.targets)}. The index's own "
            "columns are no targets: add one under a heading of your own, or give a table with --metadata."
        )
    unused: dict[str, list[str]] = defaultdict(list)
    targets = {name.lower() for name in recipe.targets or ()}
    for table in tables:
        unused[table.path] += [
            heading for heading in table.headings.values() if heading.lower() not in targets
        ]
    found = (_case_files(draft, chosen, expects_labels, spare[draft.subject]) for draft in drafts)
    return Collection(
        list(map(_without_files_if_faulty, make_cases(found, channels, recipe).cases)),
        channels,
        methods=tuple(ct_method if held == {"CT"} else None for held in modalities),
        modalities=modalities,
        notices=tuple(notices),
        tables=tuple(tables),
        unused_columns=dict(unused),
        read=tuple(sorted({*used, *catalogue.accounted} - left_out.keys())),
        left_out=left_out,
        extras=extras,
    )


def _mixed_modalities(channels: Sequence[str], modalities: Sequence[frozenset[str]]) -> Iterator[Notice]:
    for name, held in zip(channels, modalities, strict=True):
        if len(held) > 1:
            message = f"The channel {name} holds volumes of several modalities: {some(sorted(held))}."
            yield notice("mixed_modalities", f"{message} Name it by its Modality. Or: {_CHOOSE}")


def _doubted_labels(drafts: Sequence[_Draft], chosen: ChosenSeries) -> Iterator[Notice]:
    doubts = {
        draft.case_id: f"{label.files[0].path} {doubt}"
        for draft in drafts
        for label in draft.labels
        if (doubt := chosen.catalogue.owners[label.id].doubt)
    }
    if doubts:
        message = (
            f"Some labels may not belong to their case: {some(doubts.values(), 2)}. Look at them in the report. "
            "A build of voxelbeam index's table takes its belongs_to as settled."
        )
        yield notice("doubted_labels", message, list(doubts))


def _edited_cells(chosen: ChosenSeries) -> Iterator[Notice]:
    rows = chosen.rows
    edited = {
        item.id: edited_columns(rows[item.id], item) for item in chosen.catalogue.items if item.id in rows
    }
    if columns := sorted({name for names in edited.values() for name in names}):
        places = (rows[item_id].place for item_id, names in edited.items() if names)
        yield notice(
            "index_edited",
            f"Some cells under {some(columns)} differ from the headers, and a build reads only the headers: "
            f"{some(places, 3)}. To group cases use --splits or --subject, and to rename structures --classes.",
        )


def _added_columns(drafts: Sequence[_Draft], chosen: ChosenSeries) -> list[Table]:
    """Each column that the user has added to an index, as a table by case. Any of a case's rows may fill it."""
    case_ids = {item.id: draft.case_id for draft in drafts for item in (*draft.channels, *draft.labels)}
    tables: dict[tuple[str, str], Table] = {}
    for row in chosen.rows.values():
        for heading, cell in row.added.items():
            column = f"added {heading}"
            empty = Table(row.table, ["case", column], [], {column: heading})
            table = tables.setdefault((row.table, column), empty)
            if cell and row.item in case_ids:
                table.rows.append((row.line, {"case": case_ids[row.item], column: cell}))
    return list(tables.values())


def _only_modality(volumes: Sequence[Item]) -> str:
    counts = Counter(volume.modality for volume in volumes)
    if len(counts) > 1:
        held = ", ".join(f"{name} ({plural(count, 'volume')})" for name, count in sorted(counts.items()))
        raise UsageError(
            f"The source holds several modalities: {held}. Name each study's channels with --modalities, such as "
            f"--modalities {','.join(sorted(counts))}, or choose among the volumes with voxelbeam index."
        )
    return volumes[0].modality


def _studies(volumes: Sequence[Item], names: Sequence[str]) -> Iterator[_Draft]:
    by_study = defaultdict(list)
    for volume in volumes:
        by_study[volume.study_id].append(volume)
    for study_id, study in by_study.items():
        draft = _Draft(study_id, study[0].subject, [])
        for number, name in enumerate(names):
            picked = [one for one in study if _has_modality(one, name)] or [
                one for one in study if _says(one, name)
            ]
            if len(picked) == 1 and picked[0] not in draft.channels:
                draft.channels += picked
                continue
            count = (
                f"{len(picked)} volumes"
                if picked[1:]
                else "another channel's volume"
                if picked
                else "no volume"
            )
            cause = f"{name} names {count} of its study, which has: {some((one.title for one in study), 20)}."
            remedy = (
                f"Name each channel by its Modality or by a word that only its description has. Or: {_CHOOSE}"
            )
            if picked:
                draft.faults.append(Fault(picked[0].files[0].path, cause, remedy))
            else:
                draft.missing[number] = Missing(study[0].files[0].path, cause, remedy)
        yield draft


def _has_modality(item: Item, name: str) -> bool:
    return item.modality == _OTHER_NAMES.get(name.upper(), name.upper())


def _says(item: Item, name: str) -> bool:
    """Whether the item's description has the words of `name`, whatever their case and whatever parts them."""
    wanted, described = (
        " ".join(re.findall(r"[^\W_]+", text.casefold())) for text in (name, item.description)
    )
    return bool(wanted) and f" {wanted} " in f" {described} "


def _is_truth(label: Item, recipe: Recipe) -> bool:
    truth = recipe.truth
    return wants_labels(recipe) and (not truth or _has_modality(label, truth) or _says(label, truth))


def _leading_channel(channels: Sequence[str], recipe: Recipe) -> int:
    names = [name.lower() for name in channels]
    return names.index(recipe.align.lower()) if recipe.align and recipe.align.lower() in names else 0


def _add_labels(drafts: Sequence[_Draft], labels: Sequence[Item], chosen: ChosenSeries, leading: int) -> None:
    owners, by_volume = chosen.catalogue.owners, defaultdict(list)
    for label in labels:
        for volume_id in owners[label.id].ids:
            by_volume[volume_id].append(label)
    taken = {volume.id for draft in drafts for volume in draft.channels}
    for draft in drafts:
        in_turn = (*draft.channels[leading : leading + 1], *draft.channels)
        draft.drawn_on = next((volume for volume in in_turn if by_volume[volume.id]), None)
        draft.labels = by_volume[draft.drawn_on.id] if draft.drawn_on else []
        for label in draft.labels:
            # Among one case's channels a doubt does no harm, since the label is placed by position.
            rivals = (set(owners[label.id].ids) & taken) - {volume.id for volume in draft.channels}
            if rivals and not owners[label.id].certain:
                cause = f"It refers to no volume here, and may belong to any of {some(owners[label.id].ids)}."
                remedy = (
                    "Write a table with voxelbeam index, name its volume under belongs_to, and build that."
                )
                draft.faults.append(Fault(label.files[0].path, cause, remedy))
        draft.faults += _shared_names(draft.labels)


def _shared_names(labels: Sequence[Item]) -> list[Fault]:
    first_with: dict[str, Item] = {}
    for label in labels:
        for name in label.references.structures if label.references else ():
            if (first := first_with.setdefault(name.casefold(), label)) is not label:
                cause = f"It has a structure called {name!r}, and so has {first.files[0].path}."
                return [Fault(label.files[0].path, cause, _CHOOSE)]
    return []


def _case_files(draft: _Draft, chosen: ChosenSeries, expects_labels: bool, spare: Sequence[str]) -> CaseFiles:
    """`spare` describes the subject's labels that no case takes."""
    items = (*draft.channels, *draft.labels)
    faults = [*draft.faults, *(item.fault for item in items if item.fault)]
    splits = sorted({chosen.rows[item.id].split for item in items if item.id in chosen.rows} - {""})
    if len(splits) > 1:
        faults.append(
            Fault(items[0].files[0].path, f"Its rows name the splits {some(splits)}.", "Give it one.")
        )
    if faults:
        return CaseFiles(draft.case_id, list(draft.missing.values()), subject=draft.subject, faults=faults)
    images: list[Role | Missing] = [Role("the image", [_scan(volume)]) for volume in draft.channels]
    for number, missing in draft.missing.items():
        images.insert(number, missing)
    cause, remedy = "No SEG or RTSTRUCT belongs to it.", f"Add one. Or: {_CHOOSE}"
    if spare:
        cause += f" Its subject has {some(spare, 2)}."
        remedy = (
            "Check --truth and --modalities, or name this volume under belongs_to in voxelbeam index's table."
        )
    scans = [_scan(label, draft.drawn_on) for label in draft.labels]
    labels = Missing("", cause, remedy) if expects_labels and not scans else as_label(scans, are_rivals=False)
    return CaseFiles(draft.case_id, images, labels, draft.subject, splits[0] if splits else "")


def _scan(item: Item, drawn_on: Item | None = None) -> ScanFile:
    source = source_of(item, drawn_on.stack if drawn_on else None)
    return ScanFile(posixpath.dirname(source.file.path), "", source, folder_stem=item.id)


def _without_files_if_faulty(case: Case) -> Case:
    """That is how a skipped study counts in a fingerprint."""
    return Case(case.case_id, subject=case.subject, faults=case.faults) if case.faults else case


def _why_left_out(item: Item, chosen: ChosenSeries, recipe: Recipe) -> str:
    if item.kind == "volume":
        return "volumes that --modalities does not pick"
    if not _is_truth(item, recipe):
        return "labels that --truth does not pick"
    if not chosen.catalogue.owners[item.id].ids:
        return "labels whose volume is not among the sources"
    return "labels of another volume than the one whose labels the case takes"


def _no_volumes(chosen: ChosenSeries) -> str:
    catalogue = chosen.catalogue
    found = Counter(catalogue.left_out.values())
    found["labels without their volume"] = sum(item.kind == "label" for item in catalogue.items)
    lines = [f"    {plural(count, 'file')}: {reason}" for reason, count in found.most_common() if count]
    lines += [str(item.fault) for item in catalogue.items if item.fault][:5]
    heading = f"No cases: {some(chosen.roots)} holds no DICOM volume of CT, MR, PT, DX, CR or MG."
    return "\n".join([heading + " Found:" * bool(lines), *lines])
