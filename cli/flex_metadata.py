"""Prints `deploy/metadata.json`, the Flex Template's description, from the flags of `build`."""

import argparse
import json
from typing import Literal, get_args, get_origin

from voxelbeam.cli.flex_template import parameters
from voxelbeam.recipe import OPTIONS, Recipe

_IN_A_BUCKET = {"sources", "out", "recipe", *(name for name, option in OPTIONS.items() if option.is_path)}


def metadata() -> str:
    document = {
        "name": "voxelbeam",
        "description": "Turns medical volumes and image collections into normalised, sharded TFRecords.",
        "parameters": [_parameter(name, action) for name, action in parameters().items()],
    }
    return json.dumps(document, indent=2) + "\n"


def _parameter(name: str, action: argparse.Action) -> dict[str, object]:
    text = f"{str(action.help)[0].upper()}{str(action.help)[1:]}."
    if name == "sources":
        text += " Separate several by commas."
    elif "," in str(action.metavar):
        text += f" In the form {action.metavar}."
    parameter: dict[str, object] = {
        "name": name,
        "label": name.replace("_", " ").capitalize(),
        "helpText": text,
    }
    if not action.required:
        parameter["isOptional"] = True
    annotation = Recipe.model_fields[name].annotation if name in OPTIONS else None
    if name in _IN_A_BUCKET:
        parameter["regexes"] = ["^gs://.+$"]
    elif action.nargs == 0:
        parameter["regexes"] = ["^(true|false)$"]
    elif get_origin(annotation) is Literal:
        parameter["regexes"] = [f"^({'|'.join(map(str, get_args(annotation)))})$"]
    return parameter


if __name__ == "__main__":
    print(metadata(), end="")
