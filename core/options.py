"""What an option means beside its value. Each field of `Recipe` carries one `Option`."""

import argparse
from dataclasses import dataclass
from typing import Literal

Inheritance = Literal["fixed", "default", "asked", "free", "refused"]
"""What becomes of an option under `--append` or `--fit-from`.

`fixed`: the earlier dataset's value holds, and another is a wrong call. `default`: its value holds unless
another is given. `asked`: the same, but only with a value that its user gave. `free`: nothing is taken over.
`refused`: the option cannot be given at all.
"""


@dataclass(frozen=True)
class Option:
    """The flags, the Flex Template's parameters and the rules of inheritance all follow from these."""

    group: str
    metavar: str | None
    """What a value looks like. None makes the flag a switch."""
    help: str
    on_append: Inheritance = "fixed"
    on_fit: Inheritance = "free"
    kinds: tuple[str, ...] = ("volumes",)
    """The kinds of source that it applies to."""
    affects_survey: bool = True
    """Whether a case must be read again when it changes."""
    is_path: bool = False
    """A path is relative to a recipe file. What the file says counts in a fingerprint, and not where it lies."""


def flag(field: str) -> str:
    return "--" + field.replace("_", "-")


def option_text(value: object) -> str:
    """A value from a manifest's recipe, as its flag takes it."""
    if value is None:
        return "not given"
    if isinstance(value, dict):
        return ",".join(_entry_text(key, item) for key, item in value.items())
    if isinstance(value, list):
        return ",".join(map(option_text, value))
    return f"{value:.6g}" if isinstance(value, float) else "on" if value is True else str(value)


def _entry_text(key: str, item: object) -> str:
    """As `--label-map`, `--classes` or `--clip` takes it."""
    if not isinstance(item, list):
        return f"{key}:{item}"
    separator = "|" if all(isinstance(part, str) for part in item) else ":"
    return f"{key}={separator.join(map(option_text, item))}"


def arguments_of(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    """What has been added to `parser`."""
    # The one public list is the usage text, which lacks all aliases, --machine_type among them.
    return parser._actions


def flags_of(parser: argparse.ArgumentParser) -> dict[str, argparse.Action]:
    """By each of their spellings."""
    return {name: action for action in arguments_of(parser) for name in action.option_strings}
