"""Describes the public functions, classes and commands, and finds where one description breaks another.

`interface.json` is what `describe` gave for release 0.1.0, and `interface-0.2.0.json` for that release. A later
release adds a file of its own.
"""

import functools
import inspect
from importlib import import_module

import voxelbeam
from tests.released.catalogue import HERE
from voxelbeam.cli import command_parsers

MODULES = ("voxelbeam", "voxelbeam.pipelines", "voxelbeam.loaders")
_BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
_PROTOCOLS = ("__contains__", "__getitem__", "__iter__", "__len__")
_MANY = 1000
_VALUE_COUNTS = {None: [1, 1], "?": [0, 1], "*": [0, _MANY], "+": [1, _MANY]}


def public_objects():
    modules = map(import_module, MODULES)
    return {"voxelbeam.open": voxelbeam.open} | {
        f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in module.__all__
    }


def describe():
    return {"python": describe_python(), "commands": describe_commands()}


@functools.cache
def describe_python():
    """With the classes that users are handed but never import or make, each under the way to get one."""
    dataset = voxelbeam.open(HERE / "datasets" / "volumes")
    described = {name: describe_object(value) for name, value in public_objects().items()}
    handed = {"": dataset, "[case]": dataset["case0"], ".patches()": dataset.patches(patch=None)}
    for way, value in handed.items():
        described[f"voxelbeam.open(){way}"] = own = describe_object(type(value))
        del own["calls"][""]
    # Patches are documented as a sequence. Its fields are its own business.
    patches = described["voxelbeam.open().patches()"]
    patches["attributes"] = [name for name in patches["attributes"] if name in _PROTOCOLS]
    return described


def describe_object(value):
    if not inspect.isclass(value):
        return {"calls": {"": _parameters(value)}, "bases": [], "attributes": []}
    calls = {} if issubclass(value, Exception) else {"": _parameters(value)}
    for name in dir(value):
        method = getattr(value, name, None) if name == "__call__" or not name.startswith("_") else None
        if inspect.isroutine(method) and (getattr(method, "__module__", None) or "").startswith("voxelbeam"):
            calls[name] = _parameters(method)
    return {
        "calls": calls,
        "bases": [base.__name__ for base in value.__mro__[1:] if issubclass(base, Exception)],
        "attributes": _attributes(value),
    }


def _attributes(kind):
    """Its fields and properties, and the operators that it takes."""
    names = {name for name in _PROTOCOLS if hasattr(kind, name)}
    for base in kind.__mro__:
        if base.__module__.partition(".")[0] != "pydantic":
            properties = (name for name, member in vars(base).items() if inspect.isdatadescriptor(member))
            own = (*inspect.get_annotations(base), *properties)
            names |= {name for name in own if not name.startswith("_")}
    return sorted(names)


@functools.cache
def describe_commands():
    program, commands = command_parsers()
    return {name: describe_parser(parser) for name, parser in {"": program, **commands}.items()}


def describe_parser(parser):
    flags, positionals = {}, []
    for action in parser._actions:
        if isinstance(action.choices, dict):  # The commands, each described by itself.
            continue
        facts = {
            "values": _VALUE_COUNTS.get(action.nargs, [action.nargs] * 2),
            "required": action.required,
            "default": None if action.default in (None, False, "==SUPPRESS==") else repr(action.default),
            "choices": action.choices and list(action.choices),
        }
        flags |= dict.fromkeys(action.option_strings, facts)
        if not action.option_strings:
            positionals.append(facts | {"name": action.metavar or action.dest})
    return {"flags": flags, "positionals": positionals}


def _parameters(function):
    if fields := getattr(function, "model_fields", None):  # Its signature may be a bare **options.
        return [
            {"name": name, "kind": "KEYWORD_ONLY"}
            | ({} if field.is_required() else {"default": repr(field.get_default(call_default_factory=True))})
            for name, field in fields.items()
        ]
    return [
        {"name": name, "kind": parameter.kind.name}
        | ({} if parameter.default is parameter.empty else {"default": repr(parameter.default)})
        for name, parameter in inspect.signature(function).parameters.items()
    ]


def object_breaks(old, new):
    """Each way in which a program written for `old` could fail with `new`."""
    for part in ("bases", "calls", "attributes"):
        yield from (
            f"{name or 'the call'} is gone from its {part}"
            for name in old.get(part, ())
            if name not in new[part]
        )
    for method in old["calls"].keys() & new["calls"].keys():
        yield from (
            f"{method}({problem})" for problem in _call_breaks(old["calls"][method], new["calls"][method])
        )


def _call_breaks(old, new):
    places = {parameter["name"]: place for place, parameter in enumerate(new)}
    for place, before in enumerate(old):
        name = before["name"]
        if name not in places:
            yield f"{name} is gone"
            continue
        now = new[places[name]]
        widened = now["kind"] == "POSITIONAL_OR_KEYWORD" and not before["kind"].startswith("VAR")
        if now["kind"] != before["kind"] and not widened:
            yield f"{name} is now {now['kind']}"
        elif before["kind"] in _BY_POSITION and places[name] != place:
            yield f"{name} has moved"
        if "default" in before and now.get("default") != before["default"]:
            yield f"{name} no longer defaults to {before['default']}"
    known = {parameter["name"] for parameter in old}
    for now in new:
        if now["name"] not in known and "default" not in now and not now["kind"].startswith("VAR"):
            yield f"{now['name']} is new and required"


def command_breaks(old, new):
    """Each way in which a command line written for `old` could fail with `new`."""
    befores, nows = ({**parser["flags"], **dict(enumerate(parser["positionals"]))} for parser in (old, new))
    for name, before in befores.items():
        if not (now := nows.get(name)):
            yield f"{before.get('name', name)} is gone"
            continue
        if before.get("name") != now.get("name") and before["name"] in [
            p["name"] for p in new["positionals"]
        ]:
            yield f"{before['name']} has moved"
        (fewest, most), (fewest_now, most_now) = before["values"], now["values"]
        if fewest_now > fewest or most_now < most or (most == 0) != (most_now == 0):
            yield f"{name} takes another number of values"
        if now["required"] and not before["required"]:
            yield f"{name} is now required"
        if before["default"] and now["default"] != before["default"]:
            yield f"{name} no longer defaults to {before['default']}"
        if now["choices"] and not (before["choices"] and set(before["choices"]) <= set(now["choices"])):
            yield f"{name} has fewer choices"
    yield from (
        f"{name} is new and required" for name in nows.keys() - befores.keys() if nows[name]["required"]
    )


def has_own_docstring(value):
    """Not one from a base class, nor the signature that a dataclass or a named tuple is given for want of one."""
    text = vars(value).get("__doc__") if inspect.isclass(value) else value.__doc__
    return bool(text and text.strip()) and not text.startswith(f"{value.__name__}(")
