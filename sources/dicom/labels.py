"""Which SEG and RTSTRUCT files each case takes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from voxelbeam.errors import Fault, some
from voxelbeam.manifest import Notice, notice
from voxelbeam.recipe import Recipe
from voxelbeam.sources.dicom.drafts import Draft
from voxelbeam.sources.dicom.selection import ChosenSeries
from voxelbeam.sources.frames import shared_labels
from voxelbeam.sources.labels import counts_structures
from voxelbeam.transforms.formats.dicom.series import Item
from voxelbeam.transforms.scan.structures import class_of


def is_wanted(label: Item, recipe: Recipe) -> bool:
    """Whether it counts as a label. For some of `--unlabelled`, only one with a structure of `--classes` does."""
    if not (counts_structures(recipe) and recipe.classes and label.references):
        return True
    return any(class_of(name, recipe.classes) for name in label.references.structures)


def add_labels(
    drafts: Sequence[Draft], labels: Sequence[Item], chosen: ChosenSeries, leading: int, recipe: Recipe
) -> None:
    """Give each draft the labels of its `leading` channel, or else of the first that has any."""
    owners = chosen.catalogue.owners
    by_volume, by_case = defaultdict(list), defaultdict(list)
    of_case: dict[str, set[str]] = defaultdict(set)
    for label in labels:
        by_case[chosen.case_of(label)].append(label)
        for volume_id in () if chosen.case_of(label) else owners[label.id].ids:
            by_volume[volume_id].append(label)
    for draft in drafts:
        of_case[draft.scan_id] |= {volume.id for volume in draft.volumes}
    taken = set().union(*of_case.values())
    for draft in drafts:
        in_turn = (*filter(None, draft.by_channel[leading : leading + 1]), *draft.volumes)
        labelled = [volume for volume in in_turn if by_volume[volume.id]]
        wanted = [one for one in labelled if any(is_wanted(label, recipe) for label in by_volume[one.id])]
        draft.drawn_on = next(iter(wanted or labelled), None)
        draft.labels = list(by_volume[draft.drawn_on.id]) if draft.drawn_on else []
        for label in draft.labels:
            # Among one case's channels a doubt does no harm, since the label is placed by position.
            rivals = (set(owners[label.id].ids) & taken) - {volume.id for volume in draft.volumes}
            if rivals and not owners[label.id].certain:
                cause = f"It refers to no volume here, and may belong to any of {some(owners[label.id].ids)}."
                remedy = chosen.advice("name its volume under belongs_to")
                draft.faults.append(Fault(label.files[0].path, cause, remedy))
        for label in by_case[draft.scan_id] if in_turn else ():
            # Given to a scan, it still goes only with those of the frames that it refers to.
            own = [volume for volume in in_turn if volume.id in owners[label.id].ids]
            if own or of_case[draft.scan_id].isdisjoint(owners[label.id].ids):
                draft.drawn_on = draft.drawn_on or (own or in_turn)[0]
                draft.labels.append(label)
        draft.faults += _shared_names(draft.labels, chosen)


def own_images(label: Item, draft: Draft) -> list[tuple[str, int]]:
    """The case's images among those that the label's parts lie on, if other parts lie on other frames."""
    if not (label.references and draft.drawn_on and draft.drawn_on.frame):
        return []
    drawn = set(label.references.images)
    own = drawn & set().union(*(volume.images for volume in draft.volumes))
    return sorted(own) if own != drawn else []


def label_notices(drafts: Sequence[Draft], chosen: ChosenSeries) -> Iterator[Notice]:
    doubts = {
        draft.case_id: f"{label.files[0].path} {doubt}"
        for draft in drafts
        for label in draft.labels
        if (doubt := _doubt(label, draft, chosen))
    }
    if doubts:
        message = (
            f"Some labels may not belong to their case: {some(doubts.values(), 2)}. Look at them in the report. "
            "In voxelbeam index's table, belongs_to says which of a patient's volumes each lies on."
        )
        yield notice("doubted_labels", message, list(doubts))
    whole = Counter(
        (draft.frame_of, label.id)
        for draft in drafts
        for label in draft.labels
        if draft.frame_of and not own_images(label, draft)
    )
    yield from shared_labels(sorted({scan for (scan, _), frames in whole.items() if frames > 1}))


def _doubt(label: Item, draft: Draft, chosen: ChosenSeries) -> str:
    drawn = set(label.references.images if label.references else ())
    parts = {frozenset(own) for volume in draft.volumes if volume.frame and (own := drawn & volume.images)}
    if len(parts) > 1:
        return "was drawn on several frames, which are pooled"
    return "" if chosen.case_of(label) else chosen.catalogue.owners[label.id].doubt


def _shared_names(labels: Sequence[Item], chosen: ChosenSeries) -> list[Fault]:
    first_with: dict[str, Item] = {}
    for label in labels:
        for name in label.references.structures if label.references else ():
            if (first := first_with.setdefault(name.casefold(), label)) is not label:
                cause = f"It has a structure called {name!r}, and so has {first.files[0].path}."
                return [Fault(label.files[0].path, cause, chosen.advice("keep the row of one of them"))]
    return []
