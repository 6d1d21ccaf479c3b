"""From indexed volumes and labels to cases, with a reason for each file that none of them takes."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from voxelbeam.errors import DataError, Fault, UsageError, plural, some
from voxelbeam.manifest import Method, Notice, notice
from voxelbeam.recipe import Recipe
from voxelbeam.sources.cases import UNWANTED_LABELS, CaseFiles, Missing, Role, as_label, make_cases
from voxelbeam.sources.collection import Collection
from voxelbeam.sources.dicom.channels import has_modality, is_requested, says
from voxelbeam.sources.dicom.drafts import Draft, drafts_of
from voxelbeam.sources.dicom.index_table import edited_columns
from voxelbeam.sources.dicom.labels import add_labels, is_wanted, label_notices, own_images
from voxelbeam.sources.dicom.selection import ChosenSeries
from voxelbeam.sources.labels import wants_labels
from voxelbeam.sources.listing import ScanFile
from voxelbeam.sources.names import may_part_patients
from voxelbeam.sources.tables import Table, wanted_columns
from voxelbeam.transforms.case import Case
from voxelbeam.transforms.formats.dicom.scans import as_read, source_of
from voxelbeam.transforms.formats.dicom.series import Item


def cases_of(chosen: ChosenSeries, recipe: Recipe) -> Collection:
    """The cases of the selected items, and the reason for each file that none of them takes."""
    catalogue = chosen.catalogue
    volumes = [as_read(volume, recipe) for volume in _wanted_volumes(chosen, recipe)]
    labels = [item for item in catalogue.items if item.kind == "label" and _is_truth(item, recipe)]
    if not volumes:
        raise DataError(_no_volumes(chosen))
    drafts, channels, of_drafts = drafts_of(volumes, chosen, recipe)
    add_labels(drafts, labels, chosen, _leading_channel(channels, recipe), recipe)

    # A file that is too damaged to tell its case must not vanish: it is a faulty case of its own.
    unowned = [label for label in labels if label.fault and not catalogue.owners[label.id].ids]
    ruined = [*(item for item in catalogue.items if item.kind == "damaged"), *unowned]
    drafts += [Draft(item.id, item.subject, [[item]]) for item in ruined]
    taken = {item.id: item for draft in drafts for item in (*draft.volumes, *draft.labels)}
    used = {file.path for item in taken.values() for file in item.files}
    left_out, extras = _reasons(used, chosen, recipe)
    sound = [draft.by_channel for draft in drafts if draft.is_sound and draft.volumes[0].kind == "volume"]
    modalities = tuple(
        frozenset(one.modality for own in sound if (one := own[index])) for index in range(len(channels))
    )
    # CTs are normalised by their labelled voxels, whatever the channel is called, unless there are none.
    ct_method: Method = "ct" if any(draft.labels for draft in drafts) else "global"
    notices = (
        *_frames_of_reference(drafts),
        *_unknown_patients(drafts, recipe),
        *of_drafts,
        *_mixed_modalities(channels, modalities, chosen),
        *_edited_cells(chosen),
        *label_notices(drafts, chosen),
        *_untaken_frames(taken, volumes),
        *_untaken_rows(taken, {label.id for label in labels}, chosen),
    )
    tables = _added_columns(drafts, chosen)
    unused_columns = _unused_columns(tables, chosen, recipe)
    spare = defaultdict(list)
    for item in catalogue.items:
        if item.kind == "label" and item.id not in taken and is_wanted(item, recipe):
            spare[item.subject].append(f"{item.title}, among the {_why_left_out(item, chosen, recipe)}")
    expects_labels = bool(labels or recipe.classes or recipe.truth)
    found = (_case_files(draft, chosen, expects_labels, spare[draft.subject], recipe) for draft in drafts)
    return Collection(
        list(map(_finished, make_cases(found, channels, recipe).cases, drafts)),
        channels,
        methods=tuple(ct_method if held == {"CT"} else None for held in modalities),
        modalities=modalities,
        notices=notices,
        tables=tuple(tables),
        unused_columns=unused_columns,
        read=tuple(sorted({*used, *catalogue.accounted} - left_out.keys())),
        left_out=left_out,
        extras=extras,
        damaged=tuple(item.files[0].path for item in ruined),
        # A faulty case has no sources to carry them.
        corrections=tuple(
            dict.fromkeys(one for item in taken.values() if item.fault for one in item.corrections)
        ),
    )


def _wanted_volumes(chosen: ChosenSeries, recipe: Recipe) -> list[Item]:
    volumes = [item for item in chosen.catalogue.items if item.kind == "volume"]
    held = {volume.modality for volume in volumes}
    return volumes + [
        item
        for item in chosen.catalogue.on_request
        if chosen.channel_of(item) or is_requested(item, recipe.modalities or (), held)
    ]


def _reasons(used: set[str], chosen: ChosenSeries, recipe: Recipe) -> tuple[dict[str, str], dict[str, str]]:
    """`Collection.left_out` and `Collection.extras`, for the files that are not `used`."""
    catalogue = chosen.catalogue
    left_out = {path: reason for path, reason in catalogue.left_out.items() if path not in used}
    extras = {
        file.path: item.reason
        for item in catalogue.on_request
        for file in item.files
        if file.path not in used and file.path not in left_out
    }
    for item in catalogue.items:
        paths = [file.path for file in item.files if file.path not in used]
        if item.kind == "label" and not wants_labels(recipe):
            extras |= dict.fromkeys(paths, UNWANTED_LABELS)
        elif paths:
            left_out |= dict.fromkeys(paths, _why_left_out(item, chosen, recipe))
    return left_out, extras


def _frames_of_reference(drafts: Sequence[Draft]) -> Iterator[Notice]:
    if apart := [d.case_id for d in drafts if len({volume.frame_of_reference for volume in d.volumes}) > 1]:
        message = (
            "Some cases' channels have different frames of reference, so their positions may not correspond."
        )
        yield notice("frames_of_reference", message, apart)


def _unknown_patients(drafts: Sequence[Draft], recipe: Recipe) -> Iterator[Notice]:
    unknown = [draft for draft in drafts if draft.is_sound and not draft.volumes[0].patient_id]
    if len({draft.subject for draft in unknown}) > 1 and may_part_patients(recipe):
        message = (
            "Some studies have no PatientID, so each is a subject of its own, and one patient's may go to different "
            "splits. If a patient has several, give --splits."
        )
        yield notice("unknown_patients", message, [draft.case_id for draft in unknown])


def _untaken_frames(taken: dict[str, Item], volumes: Sequence[Item]) -> Iterator[Notice]:
    """Other volumes are accounted for by their files. These have none of their own."""
    used = {item.files[0].path for item in taken.values()}
    if spare := [one for one in volumes if one.id not in taken and one.frame and one.files[0].path in used]:
        titles = sorted({one.title for one in spare})
        yield notice(
            "frames_left_out", f"Some frames of the files that are read are not picked: {some(titles)}."
        )


def _untaken_rows(taken: dict[str, Item], labels: set[str], chosen: ChosenSeries) -> Iterator[Notice]:
    """What a user has filled in must not be passed over in silence, as a misspelt name would be."""
    places = [
        f"{row.place} ({row.channel or row.case})"
        for row in chosen.rows.values()
        if row.item not in taken and (row.channel or (row.case and row.item in labels))
    ]
    if places:
        message = f"No case takes some rows that name a channel, or a label's case: {some(places, 3)}."
        yield notice("rows_not_taken", f"{message} Check their spelling, and --modalities.")


def _mixed_modalities(
    channels: Sequence[str], modalities: Sequence[frozenset[str]], chosen: ChosenSeries
) -> Iterator[Notice]:
    for name, held in zip(channels, modalities, strict=True):
        if len(held) > 1:
            message = f"The channel {name} holds volumes of several modalities: {some(sorted(held))}."
            advice = chosen.advice("keep the rows that you want")
            yield notice("mixed_modalities", f"{message} Name it by its Modality. Or: {advice}")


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
            f"{some(places, 3)}. To group volumes use the columns case and channel, "
            "to group cases --splits or --subject, and to rename structures --classes.",
        )


def _added_columns(drafts: Sequence[Draft], chosen: ChosenSeries) -> list[Table]:
    """Each column that the user has added to an index, as a table by case. Any of a case's rows may fill it."""
    case_ids = defaultdict(list)
    for draft in drafts:
        for item in (*draft.volumes, *draft.labels):
            case_ids[item.id].append(draft.case_id)
    tables: dict[tuple[str, str], Table] = {}
    for row in chosen.rows.values():
        for heading, cell in row.added.items():
            column = f"added {heading}"
            empty = Table(row.table, ["case", column], [], {column: heading})
            table = tables.setdefault((row.table, column), empty)
            table.rows.extend((row.line, {"case": name, column: cell}) for name in case_ids[row.item] if cell)
    return list(tables.values())


def _unused_columns(added: Sequence[Table], chosen: ChosenSeries, recipe: Recipe) -> dict[str, list[str]]:
    """Raises `UsageError` where targets are wanted of an index that has no `added` columns."""
    wanted = wanted_columns(recipe)
    if chosen.rows and not added and wanted and not (recipe.metadata or recipe.fit_from):
        raise UsageError(
            f"{next(iter(chosen.rows.values())).table} has no added column {some(wanted)}. The index's own "
            "columns are no targets: add one under a heading of your own, or give a table with --metadata."
        )
    unused: dict[str, list[str]] = defaultdict(list)
    for table in added:
        unused[table.path] += [name for name in table.headings.values() if name.lower() not in wanted]
    return dict(unused)


def _is_truth(label: Item, recipe: Recipe) -> bool:
    truth = recipe.truth
    return wants_labels(recipe) and (not truth or has_modality(label, truth) or says(label, truth))


def _leading_channel(channels: Sequence[str], recipe: Recipe) -> int:
    names = [name.lower() for name in channels]
    return names.index(recipe.align.lower()) if recipe.align and recipe.align.lower() in names else 0


def _case_files(
    draft: Draft, chosen: ChosenSeries, expects_labels: bool, spare: Sequence[str], recipe: Recipe
) -> CaseFiles:
    """`spare` describes the subject's labels that no case takes."""
    items = (*draft.volumes, *draft.labels)
    faults = [*draft.faults, *(item.fault for item in items if item.fault)]
    splits = sorted({chosen.rows[item.id].split for item in items if item.id in chosen.rows} - {""})
    if len(splits) > 1:
        faults.append(
            Fault(items[0].files[0].path, f"Its rows name the splits {some(splits)}.", "Give it one.")
        )
    if faults:
        return CaseFiles(
            draft.case_id, () if draft.may_lack else draft.missing, subject=draft.subject, faults=faults
        )
    images: list[Role | Missing] = []
    for pick in draft.picks:
        images += [pick] if isinstance(pick, Missing) else [Role("the image", [_scan(one)]) for one in pick]
    advice = chosen.advice("keep the rows that you want")
    cause, remedy = "No SEG or RTSTRUCT belongs to it.", f"Add one. Or: {advice}"
    if spare:
        cause += f" Its subject has {some(spare, 2)}."
        advice = chosen.advice("name this volume under that label's belongs_to")
        remedy = f"Check --truth and --modalities. Or: {advice}"
    scans = [_scan(label, draft.drawn_on, own_images(label, draft)) for label in draft.labels]
    no_label = Missing("", cause, remedy, is_in_doubt=bool(spare))
    has_none = not any(is_wanted(label, recipe) for label in draft.labels) if spare else not scans
    labels = no_label if expects_labels and has_none else as_label(scans, are_rivals=False)
    return CaseFiles(draft.case_id, images, labels, draft.subject, splits[0] if splits else "")


def _scan(item: Item, drawn_on: Item | None = None, only: Sequence[tuple[str, int]] = ()) -> ScanFile:
    source = source_of(item, drawn_on.stack if drawn_on else None, only)
    return ScanFile(posixpath.dirname(source.file.path), "", source, folder_stem=item.id)


def _finished(case: Case, draft: Draft) -> Case:
    if case.faults:  # Without its files: that is how a skipped study counts in a fingerprint.
        case = Case(case.case_id, subject=case.subject, faults=case.faults)
    return replace(case, frame_of=draft.frame_of)


def _why_left_out(item: Item, chosen: ChosenSeries, recipe: Recipe) -> str:
    if item.kind == "volume":
        is_stated = any(row.channel or row.case for row in chosen.rows.values())
        return f"volumes that {'no case has as a channel' if is_stated else '--modalities does not pick'}"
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
    if optional := sorted({item.modality for item in catalogue.on_request} - {""}):
        lines.append(f"To build them, name their Modality, as in --modalities {optional[0]}.")
    heading = f"No cases: {some(chosen.roots)} holds no DICOM volume of CT, MR, PT, DX, CR or MG."
    return "\n".join([heading + " Found:" * bool(lines), *lines])
