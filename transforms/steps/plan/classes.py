"""The dataset's classes: how many there are, their names, and what each was in the source."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from voxelbeam.manifest import Label
from voxelbeam.transforms.job import Job
from voxelbeam.transforms.steps.plan.inventory import Inventory, LabelMap
from voxelbeam.transforms.steps.survey import Surveyed


def name_classes(job: Job, inventory: Inventory) -> tuple[Label, ...]:
    """With no voxels counted yet."""
    if job.settings.inherited.labels or not inventory.label_values:
        return job.settings.inherited.labels
    if job.recipe.classes:
        named = enumerate(["background", *job.recipe.classes])
        return tuple(Label(index=index, name=name, voxels=0, value=index) for index, name in named)
    declared, at_least = _declared(job, inventory.masks)

    seen, possible = defaultdict(set), defaultdict(set)
    for layout_map, pairs in inventory.label_values.items():
        for value, index in pairs:
            seen[index].add(value)
        label_map = dict(layout_map) | (job.recipe.label_map or {})
        for value in declared.keys() | label_map.keys():
            possible[label_map.get(value, value)].add(value)

    labels = []
    for index in range(max(at_least, max(seen, default=0) + 1)):
        values = sorted(seen[index] or possible[index] or {index})
        name = " + ".join(dict.fromkeys(declared[value] for value in values if value in declared))
        if index == 0 and 0 in values:
            name, values = declared.get(0, "background"), [0]
        labels.append(Label(index=index, name=name or f"class {index}", voxels=0, value=values[0]))
    return tuple(labels)


def own_values(
    item: Surveyed, labels: Sequence[Label], found: Mapping[LabelMap, set[tuple[int, int]]], job: Job
) -> dict[int, int]:
    """The classes that have another value in this case's source than `labels` gives, with that value."""
    case, asked = item.case, job.recipe.label_map or {}
    label_map = case.label_map | asked
    # The best evidence first: its own label, those of its kind, its layout, and the map that it was given.
    evidence = [
        _lowest_values(item.summary.label_values.items()),
        _lowest_values(found.get(tuple(sorted(case.label_map.items())), ())),
        _lowest_values((value, label_map.get(value, value)) for value in case.source_values.values()),
        _lowest_values(asked.items()),
    ]
    own = {}
    for label in labels[1:]:
        if label.index in asked.values() and label_map.get(label.value, label.value) == label.index:
            continue  # What --label-map has merged comes back as one value in every case.
        value = next((values[label.index] for values in evidence if label.index in values), label.value)
        if value != label.value:
            own[label.index] = value
    return own


def _declared(job: Job, masks: int) -> tuple[dict[int, str], int]:
    """The names by source value, and how many classes there are even if they never occur."""
    names, at_least = job.settings.classes.names, job.settings.classes.at_least
    if masks:
        mask_names = job.settings.classes.mask_names if len(job.settings.classes.mask_names) == masks else ()
        names, at_least = dict(enumerate(mask_names, start=1)), masks + 1
    if job.recipe.ignore_label in names:
        names = {value: name for value, name in names.items() if value != job.recipe.ignore_label}
        at_least = min(at_least, max(names, default=0) + 1)
    return names, max(job.recipe.label_map.values()) + 1 if job.recipe.label_map else at_least


def _lowest_values(pairs: Iterable[tuple[int, int]]) -> dict[int, int]:
    """From pairs of a value and its class, each class's lowest value."""
    return {index: value for value, index in sorted(pairs, reverse=True)}
