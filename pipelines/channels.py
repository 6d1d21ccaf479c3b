"""How each channel is measured and normalised, from its name, its layout and the options."""

from collections.abc import Sequence
from typing import TypeVar

from voxelbeam.errors import UsageError, plural, some
from voxelbeam.manifest import Method
from voxelbeam.recipe import Recipe, flag
from voxelbeam.sources.collection import Collection
from voxelbeam.transforms.formats.scan import AIR
from voxelbeam.transforms.scan.settings import ChannelSpec

T = TypeVar("T")


def channel_specs(names: Sequence[str], collection: Collection, recipe: Recipe) -> tuple[ChannelSpec, ...]:
    """`names` are the collection's, or an earlier dataset's for the same channels."""
    specs = []
    for index, name in enumerate(names):
        asked = per_channel(recipe.normalize, "normalize", names)[index]
        named_ct = name.lower() == "ct"
        automatic: Method = "ct" if named_ct and collection.normalize != "none" else collection.normalize
        if recipe.mean:
            automatic = "global"
        elif collection.methods:
            automatic = collection.methods[index] or automatic
        method = automatic if asked == "auto" else asked
        ct = named_ct or method == "ct"
        fill = collection.fill[index] if collection.fill else AIR if ct else 0.0
        specs.append(ChannelSpec(name, method, ct, "label" if method == "ct" else recipe.mask, fill))
    return tuple(specs)


def per_channel(values: tuple[T, ...], option: str, names: Sequence[str]) -> tuple[T, ...]:
    if len(values) not in (1, len(names)):
        raise UsageError(
            f"{flag(option)} has {plural(len(values), 'value')}. Give one, or one for each of {some(names, 20)}."
        )
    return values * len(names) if len(values) == 1 else values
