"""How a case's identity and a build's fingerprint are made. Both are frozen.

A stored dataset is up to date when the same command gives its fingerprint again. So the text that is hashed is
spelt out here from plain values, and follows no class or field when that is renamed. Whatever is newer than
format 1 goes into a tail that is there only when something in it is set.
"""

import hashlib
import json
from collections.abc import Iterable, Sequence

from voxelbeam.recipe import OPTIONS, Recipe
from voxelbeam.transforms.case import Case
from voxelbeam.transforms.job import ARITHMETIC_VERSION
from voxelbeam.transforms.scan.settings import Classes

_FIRST_OPTIONS = {
    *("layout", "modalities", "truth", "unlabelled", "label_map", "validation", "folds", "seed", "subject"),
    *("orientation", "spacing", "crop", "normalize", "mean", "std", "mask", "clip", "zero_background"),
    *("image_crop", "records", "dtype", "compression", "shards"),
}
_FIRST_LAYOUT_NAMES = {"folders": "brats"}  # The same files give the same cases under both.


class _Verbatim(str):
    """Text that is hashed as it is, without quotes."""

    def __repr__(self) -> str:
        return str(self)


def identity_of(case: Case, base: str) -> str:
    """Changes whenever one of the case's files does. Paths count from `base`, so that sources may be moved."""
    files = [(file.path.removeprefix(base), file.size, file.version) for file in case.files]
    reading = [(source.format, source.take, source.offset) for source in case.sources]
    parts = [(source.part, source.structure) for source in case.sources]
    tail: list[object] = [parts] if any(map(any, parts)) else []
    if case.missing_channels or case.unlabelled:
        tail.append((case.missing_channels, case.unlabelled))
    return _digest(case.case_id, files, reading, case.label_map, case.duplicates, *tail)[:24]


def fingerprint_of(
    recipe: Recipe, classes: Classes, fill: Sequence[float], cases: Sequence[Case], parent: str | None
) -> str:
    """Names the data folder. Builds that could write different bytes never share one."""
    first = recipe.model_copy(update={"layout": _FIRST_LAYOUT_NAMES.get(recipe.layout, recipe.layout)})
    declared = (
        f"Classes(names={classes.names!r}, at_least={classes.at_least}, mask_names={classes.mask_names!r})"
    )
    return _digest(
        ARITHMETIC_VERSION,
        first.model_dump_json(include=_FIRST_OPTIONS),
        (_Verbatim(declared), tuple(fill)),
        parent,
        [(case.identity, case.subject, case.split, len(case.faults)) for case in cases],
        *_newer_facts(recipe, cases),
    )[:16]


def rebuilt(fingerprint: str, rebuilds: int) -> str:
    """The fingerprint after so many rebuilds for changes that no file's size or time shows."""
    return _digest(fingerprint, rebuilds)[:16] if rebuilds else fingerprint


def _newer_facts(recipe: Recipe, cases: Sequence[Case]) -> Iterable[str]:
    older = _FIRST_OPTIONS | {name for name, option in OPTIONS.items() if option.is_path}
    if options := recipe.model_dump(mode="json", exclude=older, exclude_defaults=True):
        yield json.dumps(sorted(options.items()))
    if any(case.targets for case in cases):
        yield json.dumps([case.targets for case in cases])
    if any(case.stratum for case in cases):
        yield json.dumps([case.stratum for case in cases])


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
