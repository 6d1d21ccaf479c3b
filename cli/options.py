"""The flags that commands share: a recipe's, whose values stay text until `Recipe` checks them, and a run's."""

import argparse
import logging
from typing import TYPE_CHECKING, Any

from voxelbeam.errors import UsageError
from voxelbeam.options import flag
from voxelbeam.recipe import OPTIONS, Recipe

if TYPE_CHECKING:
    from voxelbeam.pipelines.run import Run

_GROUPS = ("sources", "labels", "splits", "geometry", "intensities", "records")


class _ByChannel(argparse.Action):
    """Flags that each name channels add up. Otherwise the last one wins, as with any other."""

    def __call__(
        self, parser: object, arguments: argparse.Namespace, value: object, _: object = None
    ) -> None:
        earlier = getattr(arguments, self.dest) or ""
        setattr(arguments, self.dest, f"{earlier},{value}" if "=" in earlier and "=" in str(value) else value)


def add_source_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="a folder or a table, local or gs://")
    parser.add_argument("--recipe", metavar="FILE", help="a TOML file of the options below; flags win")
    parser.add_argument("--workers", type=int, metavar="N", help="for a local run (default: usable cores)")
    groups = {title: parser.add_argument_group(title) for title in _GROUPS}
    for name, option in OPTIONS.items():
        group = groups[option.group]
        if option.metavar:
            action = _ByChannel if name == "clip" else "store"
            group.add_argument(flag(name), action=action, metavar=option.metavar, help=option.help)
        else:
            group.add_argument(flag(name), action=argparse.BooleanOptionalAction, help=option.help)


def recipe_of(arguments: argparse.Namespace) -> Recipe:
    flags = {
        field: value for field in Recipe.model_fields if (value := getattr(arguments, field)) is not None
    }
    if not arguments.recipe:
        return Recipe(**flags)
    try:
        return Recipe(**_recipe_file(arguments.recipe) | flags)
    except UsageError as error:
        raise UsageError(f"{error} (With the recipe {arguments.recipe}.)") from None


def _recipe_file(name: str) -> dict[str, object]:
    from voxelbeam import storage
    from voxelbeam.sources.written_paths import locate
    from voxelbeam.text import read_toml

    path = storage.resolve(name)
    options = {key.strip().lower().replace("-", "_"): value for key, value in read_toml(path).items()}
    for key, option in OPTIONS.items():
        if option.is_path and isinstance(options.get(key), str):
            options[key] = locate(options[key], path)
    return options


def add_access_flags(parser: argparse.ArgumentParser) -> None:
    """Add `--anonymous` and `--billing-project`, which `Run` takes by the same names."""
    group = parser.add_argument_group("buckets")
    group.add_argument("--anonymous", action="store_true", help="read a public bucket without credentials")
    group.add_argument("--billing-project", metavar="P", help="pays for reading a Requester Pays bucket")


def accept_beam_flags(parser: argparse.ArgumentParser) -> None:
    """Let Beam's flags, such as `--runner`, pass. They arrive as `beam_options`, which is None without any."""
    parser.set_defaults(accepts_beam_flags=True)


def run_of(arguments: argparse.Namespace, **own: Any) -> "Run":
    """The `Run` with the flags that this module adds, and the command's `own` options."""
    from voxelbeam.pipelines.run import Run

    return Run(
        arguments.beam_options,
        anonymous=arguments.anonymous,
        billing_project=arguments.billing_project,
        **own,
    )


def silence_logs() -> None:
    """Beam logs to the root logger, even as it is imported, and sets up a handler that prints if it finds none."""
    logging.getLogger().addHandler(logging.NullHandler())
    logging.captureWarnings(True)
