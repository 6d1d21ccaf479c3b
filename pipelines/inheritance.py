"""What a build takes over from an earlier dataset, resolved once, and the checks that the new cases agree."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from voxelbeam import storage
from voxelbeam.errors import UsageError, some
from voxelbeam.geometry import Spacing, same_spacing
from voxelbeam.manifest import CaseRow, Manifest, Notice, TargetValue, dataset_folder, notice, read_cases
from voxelbeam.options import Inheritance as Rule
from voxelbeam.options import flag, option_text
from voxelbeam.recipe import OPTIONS, Recipe
from voxelbeam.sources.collection import Collection
from voxelbeam.sources.splits import EarlierSplits
from voxelbeam.transforms.case import StoredVoxels
from voxelbeam.transforms.formats import names_structures
from voxelbeam.transforms.plausibility.cohort import real_spacing
from voxelbeam.transforms.scan.settings import Inherited

PLACEHOLDER = re.compile(r"image|channel\d+|class \d+|", re.IGNORECASE)
_SORT_OF_SCAN = {
    "CT": "CT",
    "MR": "MR",
    "MRI": "MR",
    "PT": "PT",
    "PET": "PT",
    "DX": "DX",
    "CR": "DX",
    "MG": "MG",
}


class HeldCase(NamedTuple):
    """A case of the dataset that is appended to."""

    identity: str
    voxels: StoredVoxels
    targets: dict[str, TargetValue]
    paths: int
    """The hash of its files' paths, by which it is known again under another name."""


@dataclass(frozen=True)
class Inheritance:
    recipe: Recipe
    """What was asked for, with what is taken over."""
    inherited: Inherited = field(default_factory=Inherited)
    layout: str | None = None
    held: dict[str, HeldCase] = field(default_factory=dict)
    splits: EarlierSplits | None = None

    @classmethod
    def resolve(cls, asked: Recipe, out: str, appended_to: Manifest | None) -> "Inheritance":
        if appended_to:
            return cls._appending(asked, out, appended_to)
        if asked.fit_from:
            return cls.fitting(asked, Manifest.load(asked.fit_from))
        return cls(asked)

    @classmethod
    def fitting(cls, asked: Recipe, parent: Manifest) -> "Inheritance":
        if not parent.channels:
            raise UsageError("--fit-from needs a dataset of volumes: pictures have nothing to fit.")
        recipe = _merged(
            asked, parent, {name: option.on_fit for name, option in OPTIONS.items()}, "--fit-from"
        )
        if asked.metadata and not asked.targets and parent.targets:
            recipe = recipe.model_copy(update={"targets": tuple(target.name for target in parent.targets)})
        folder = dataset_folder(str(asked.fit_from))
        inherited = replace(
            _inherited(parent, asked),
            axis_code=_kept_axes(folder, parent),
            scanned_spacing=_scanned_spacing(folder, parent),
        )
        return cls(recipe, inherited, parent.recipe.resolved.get("layout"))

    @classmethod
    def _appending(cls, asked: Recipe, out: str, parent: Manifest) -> "Inheritance":
        rules = {name: option.on_append for name, option in OPTIONS.items()}
        layout, names = (
            parent.recipe.resolved.get("layout"),
            [channel.name.lower() for channel in parent.channels],
        )
        # With DICOM, naming the channels changes what a case is. And names that repeat can pick nothing.
        # Nor can the name that pairs gives to a channel without one.
        if layout == "dicom" or len(set(names)) < len(names) or (layout, names) == ("pairs", ["image"]):
            rules["modalities"] = "asked"
        if parent.recipe.resolved.get("frames") == "channels":  # No file has a name such as dwi_b0.
            rules["modalities"] = "asked"
        held, earlier = {}, EarlierSplits(cutoffs=parent.split_cutoffs)
        for row in read_cases(out, parent):
            voxels = StoredVoxels(row.case_id, row.digest, row.source.grid if row.source else None)
            held[row.case_id] = HeldCase(row.identity, voxels, row.targets, hash(row.files))
            earlier.add(row)
        recipe = _merged(asked, parent, rules, "--append")
        has_no_spare_value = parent.ignore_index is None and len(parent.labels) in (1 << 8, 1 << 16)
        if recipe.unlabelled == "train" and has_no_spare_value:
            raise UsageError(
                f"--unlabelled train cannot go with --append here: the dataset's {len(parent.labels):,} classes leave "
                "its labels no value for weight 0. Build all cases again with --overwrite."
            )
        inherited = replace(_inherited(parent, asked), ignores=parent.ignore_index is not None)
        return cls(recipe, inherited, layout, held, earlier)


def with_missing_frames(collection: Collection, inherited: Inherited) -> Collection:
    """Of a scan that every case lacks, only the earlier dataset's channels tell the frames or the colours."""
    theirs, channels = [channel.name for channel in inherited.channels], []
    for index, name in enumerate(collection.channels):
        parts = [own for own in theirs if own.casefold().startswith(f"{name.casefold()}_")]
        is_lacked = all(index in case.missing_channels or case.faults for case in collection.cases)
        channels += [(index, own) for own in (parts if parts and is_lacked else [name])]
    return (
        collection.with_channels(channels)
        if len(collection.channels) < len(channels) == len(theirs)
        else collection
    )


def check_channels(collection: Collection, inherited: Inherited, asked: Recipe) -> list[Notice]:
    """Refuse channels that would be stored as others, and warn of names that cannot be compared."""
    if not inherited.fingerprint:
        return []
    names, theirs = collection.channels, [channel.name for channel in inherited.channels]
    known = {name.casefold() for name in theirs}
    differing = [
        (own, old) for own, old in zip(names, theirs, strict=False) if own.casefold() != old.casefold()
    ]
    both = (
        f"The earlier dataset has the channels {some(theirs, 20) or 'of pictures'}, and these cases "
        f"have {some(names, 20) or 'none'}."
    )
    if len(names) != len(theirs) or any(own.casefold() in known for own, _ in differing):
        raise UsageError(f"{both} Name them in the same order with --modalities.")
    for name, old, held in zip(names, inherited.channels, collection.modalities, strict=False):
        was = _SORT_OF_SCAN.get(old.name.upper(), "CT" if old.ct and name != old.name else None)
        if was and (others := sorted(one for one in held if _SORT_OF_SCAN.get(one) != was)):
            raise UsageError(
                f"{both + ' Its' if differing else 'The'} channel {old.name} would take volumes of the Modality "
                f"{some(others)}. Name the channels in the same order with --modalities or, if this is meant, list "
                "the series in a table."
            )
    if not asked.modalities and any(not any(map(PLACEHOLDER.fullmatch, pair)) for pair in differing):
        return [
            notice("other_channels", f"{both} They are taken in this order. Give --modalities to confirm it.")
        ]
    return []


def check_classes(collection: Collection, recipe: Recipe, inherited: Inherited) -> None:
    """Refuse labels whose classes have other names than the earlier dataset's of the same index."""
    theirs = [label.name for label in inherited.labels]
    for own in _class_names(collection, recipe) if theirs else ():
        has_more = bool(recipe.classes) and len(own) >= len(theirs)
        if has_more or any(
            index < len(theirs) and _clash(name, theirs[index]) for index, name in own if index
        ):
            listed = some((f"{index} {name}" for index, name in own if index), 20)
            raise UsageError(
                f"The earlier dataset has the classes {some((f'{n} {name}' for n, name in enumerate(theirs) if n), 20)}"
                f", and these cases have {listed}. Number and name them alike: with --classes or --label-map, "
                "or else in the source."
            )


def unnamed_classes(collection: Collection, asked: Recipe, inherited: Inherited) -> list[Notice]:
    """Warn where bare label values are taken for the earlier dataset's named classes, as nothing can compare them."""
    named = [
        f"{label.index} {label.name}"
        for label in inherited.labels[1:]
        if not all(map(PLACEHOLDER.fullmatch, label.name.split(" + ")))
    ]
    if not named or collection.classes.names or asked.label_map:
        return []
    cases = [
        case.case_id
        for case in collection.cases
        if case.labels and not any(map(names_structures, case.labels))
    ]
    message = (
        f"The earlier dataset has the classes {some(named, 20)}, and these labels hold values without names. "
        "They are taken as those classes: check that they are numbered alike."
    )
    return [notice("unnamed_classes", message, cases)] if cases else []


def _class_names(collection: Collection, recipe: Recipe) -> Iterable[list[tuple[int, str]]]:
    """The source's classes by their index, once for each way in which its cases number them."""
    label_maps = {tuple(case.label_map.items()) for case in collection.cases if case.labels}
    if recipe.classes and label_maps:
        yield list(enumerate(recipe.classes, start=1))
        return
    for pairs in label_maps:
        label_map = dict(pairs) | (recipe.label_map or {})
        declared = collection.classes.names.items()
        yield sorted({(label_map.get(v, v), name) for v, name in declared if v != recipe.ignore_label})


def _clash(own: str, theirs: str) -> bool:
    """Classes that were merged are named `a + b`, and a class without a name can be anything."""
    if PLACEHOLDER.fullmatch(own) or PLACEHOLDER.fullmatch(theirs):
        return False
    return _folded(own) not in map(_folded, [theirs, *theirs.split(" + ")])


def _folded(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _inherited(parent: Manifest, asked: Recipe) -> Inherited:
    return Inherited(
        fingerprint=parent.fingerprint,
        channels=parent.channels,
        labels=parent.labels,
        takes_all_structures=not (asked.classes or parent.recipe.asked.get("classes")),
        targets=parent.targets,
        box=parent.box if parent.recipe.resolved.get("crop") == "global" else None,
        grid_shape=parent.grid_shape,
        spacing=parent.spacing,
        revision=parent.revision,
    )


def _kept_axes(folder: str, parent: Manifest) -> str | None:
    if parent.recipe.resolved.get("orientation") != "keep":
        return None
    codes = Counter(row.grid.axis_code for row in _rows(folder, parent) if row.grid and row.grid.affine)
    return max(codes, key=codes.__getitem__, default=None)


def _scanned_spacing(folder: str, parent: Manifest) -> Spacing | None:
    is_its_own = parent.recipe.asked.get("spacing") == "median" or not any(
        map(parent.recipe.resolved.get, ("spacing", "resize"))
    )
    return parent.spacing if is_its_own else real_spacing(_rows(folder, parent))


def _rows(folder: str, parent: Manifest) -> Iterable[CaseRow]:
    """A manifest alone is enough to fit from, so the rows may be absent."""
    return read_cases(folder, parent) if storage.stat(storage.join(folder, parent.cases)) else ()


def stored_options(manifest: Manifest) -> tuple[dict[str, Any], dict[str, Any]]:
    """As asked and as resolved, with the default of each that its release did not have."""
    defaults = Recipe().model_dump(mode="json")
    return defaults | manifest.recipe.asked, defaults | manifest.recipe.resolved


def _merged(asked: Recipe, parent: Manifest, rules: dict[str, Rule], option: str) -> Recipe:
    their_asked, resolved = stored_options(parent)
    # An append may have brought these two in, and the recipe is the first build's.
    resolved |= {"absent_class": "unknown"} if parent.annotated else {}
    resolved |= {"missing_channel": "zero"} if parent.present else {}
    given = asked.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    options: dict[str, object] = {}
    for name, rule in rules.items():
        if rule == "refused" and given.get(name):
            raise UsageError(
                f"{flag(name)} cannot go with {option}, which puts every case in the test split."
            )
        if (
            name == "spacing"
            and name in given
            and not (resolved[name] or resolved["resize"])
            and parent.spacing
        ):
            # Only this option lets uneven slices be resampled, so the spacing that the dataset has may be named.
            if not (isinstance(asked.spacing, tuple) and same_spacing(asked.spacing, parent.spacing)):
                raise UsageError(
                    f"--spacing {option_text(given[name])} cannot go with {option}: that dataset has "
                    f"{option_text(list(parent.spacing))}. Give that, or leave it out."
                )
            options[name] = parent.spacing
            continue
        theirs = [_comparable(their_asked[name]), _comparable(resolved[name])]
        if rule == "fixed" and name in given and _comparable(given[name]) not in theirs:
            raise UsageError(
                f"{flag(name)} {option_text(given[name])} cannot go with {option}: "
                f"for that dataset it was {option_text(resolved[name])}. Leave it out."
            )
        if name in given and rule != "fixed":
            options[name] = given[name]
        elif rule in ("fixed", "default", "asked"):
            options[name] = their_asked[name] if rule == "asked" else resolved[name]
    for one, other in (("classes", "label_map"), ("label_map", "classes")):
        if one in given and other not in given:  # The new labels may be of the other sort.
            options[other] = None
    return Recipe(**options)


def _comparable(value: object) -> object:
    """Letter case does not count in the names of a table, such as the channels of `--clip`."""
    return {str(key).casefold(): item for key, item in value.items()} if isinstance(value, dict) else value
