"""A program or a command line written for a release keeps working: only compatible additions pass."""

import argparse
import dataclasses
import json

import pydantic
import pytest

from tests.released.catalogue import HERE
from tests.released.interface import (
    command_breaks,
    describe_commands,
    describe_object,
    describe_parser,
    describe_python,
    has_own_docstring,
    object_breaks,
    public_objects,
)
from voxelbeam import Recipe

FILES = {"0.1.0": "interface.json", "0.2.0": "interface-0.2.0.json"}
RELEASES = {release: json.loads((HERE / file).read_bytes()) for release, file in FILES.items()}
RECIPE_WORDS = {
    "layout": "auto brats oai decathlon table images tfrecord folders pairs bids dicom",
    "unlabelled": "error test",
    "orientation": "LPS RAS keep",
    "spacing": "median",
    "crop": "auto global case none 288x288",
    "normalize": "auto global case ct none range rgb",
    "mask": "nonzero none label",
    "records": "volume slices",
    "dtype": "float32 float16 bfloat16",
    "compression": "none gzip",
    "pet": "suv raw",
}


def each_of(part):
    return [(release, name) for release, described in RELEASES.items() for name in described[part]]


@pytest.mark.parametrize(("release", "name"), each_of("python"))
def test_a_public_name_takes_the_same_calls(release, name):
    assert list(object_breaks(RELEASES[release]["python"][name], describe_python()[name])) == []


@pytest.mark.parametrize(("release", "name"), each_of("commands"))
def test_a_command_takes_the_same_flags(release, name):
    assert list(command_breaks(RELEASES[release]["commands"][name], describe_commands()[name])) == []


@pytest.mark.parametrize("field", RECIPE_WORDS)
def test_a_recipe_takes_the_same_words(field):
    for word in RECIPE_WORDS[field].split():
        assert getattr(Recipe(**{field: word}), field) in (word, (word,))


def test_every_public_name_has_a_docstring():
    assert [name for name, value in public_objects().items() if not has_own_docstring(value)] == []


def test_a_generated_or_inherited_docstring_does_not_count():
    @dataclasses.dataclass
    class Written:
        """By its author."""

    @dataclasses.dataclass
    class Generated(Written):
        p: float = 0.5

    class Inherited(Written):
        pass

    class Model(pydantic.BaseModel):
        p: float = 0.5

    assert has_own_docstring(Written)
    assert not any(map(has_own_docstring, [Generated, Inherited, Model, lambda: None]))


@pytest.mark.parametrize(
    ("changed", "problem"),
    [
        (lambda a, b=1, *, c=2: None, None),
        (lambda a=0, b=1, c=2, d=3, *more, e=4, **rest: None, None),
        (lambda a, b=1: None, "c is gone"),
        (lambda z, b=1, *, c=2: None, "a is gone"),
        (lambda a, d=0, b=1, *, c=2: None, "b has moved"),
        (lambda a, *, b=1, c=2: None, "b is now KEYWORD_ONLY"),
        (lambda a, /, b=1, *, c=2: None, "a is now POSITIONAL_ONLY"),
        (lambda a, b=5, *, c=2: None, "b no longer defaults to 1"),
        (lambda a, b=1, *, c: None, "c no longer defaults to 2"),
        (lambda a, b=1, *, c=2, d: None, "d is new and required"),
    ],
)
def test_the_check_of_calls_tells_a_break_from_an_addition(changed, problem):
    found = list(object_breaks(describe_object(lambda a, b=1, *, c=2: None), describe_object(changed)))
    assert f"({problem})" in found if problem else found == []


def test_the_check_of_classes_misses_no_field_property_or_operator():
    class Bare:
        pass

    class Full(Bare):
        size: int
        name = property(str)

        def __len__(self):
            return 0

    bare, full = describe_object(Bare), describe_object(Full)
    assert list(object_breaks(bare, full)) == []
    gone = [f"{name} is gone from its attributes" for name in ("__len__", "name", "size")]
    assert list(object_breaks(full, bare)) == gone


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"--new": {}, "more": {"nargs": "?"}}, None),
        ({"--to": None}, "--to is gone"),
        ({"files": None}, "files is gone"),
        ({"files": {}}, "1 takes another number of values"),
        ({"--to": {"default": "here", "action": "store_true"}}, "--to takes another number of values"),
        ({"--to": {"default": "here", "required": True}}, "--to is now required"),
        ({"--to": {"default": "there"}}, "--to no longer defaults to 'here'"),
        ({"--to": {"default": "here", "choices": ["here"]}}, "--to has fewer choices"),
        ({"--new": {"required": True}}, "--new is new and required"),
        ({"out": None, "other": {}}, "files has moved"),
    ],
)
def test_the_check_of_flags_tells_a_break_from_an_addition(changes, problem):
    def described(arguments):
        parser = argparse.ArgumentParser()
        for name, options in arguments.items():
            if options is not None:
                parser.add_argument(name, **options)
        return describe_parser(parser)

    arguments = {"out": {}, "files": {"nargs": "+"}, "--to": {"default": "here"}}
    found = list(command_breaks(described(arguments), described(arguments | changes)))
    assert problem in found if problem else found == []
