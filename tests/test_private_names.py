"""The list of other libraries' private names in docs/architecture.md is whole, and true."""

import ast
import re

from tests.test_docs import ROOT

SOURCES = {
    file.relative_to(ROOT).as_posix(): file.read_text()
    for folder in ("cli", "core", "loaders", "pipelines", "sources", "transforms")
    for file in (ROOT / folder).rglob("*.py")
}
SECTION = (
    (ROOT / "docs/architecture.md").read_text().split("### Other libraries' private names")[1].split("###")[0]
)
ROWS = [
    [re.findall(r"`([^`]+)`", cell) for cell in line.split("|")[2:5]]
    for line in SECTION.splitlines()
    if line.startswith("|") and "`" in line
][1:]
NAMED_TUPLES = {"_asdict", "_field_defaults", "_fields", "_make", "_replace"}


def is_private(name):
    return bool(re.match(r"_[a-zA-Z]", name or ""))


def private_uses(tree, ours):
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=ast.Attribute(attr="raw_ops"), attr=name):
                yield name
            case ast.Attribute(attr=name) | ast.keyword(arg=name) if is_private(name) and name not in ours:
                yield name
            case ast.Import() | ast.ImportFrom():
                for path in (f"{getattr(node, 'module', '')}.{alias.name}" for alias in node.names):
                    if not path.startswith("voxelbeam"):
                        yield from re.findall(r"\.(_[a-zA-Z]\w*|internal|tf2xla|xla_data_pb2)\b", path)
                        yield from re.findall(r"tensorflow\.python\b", path)


def names_defined(tree):
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                yield name
            case ast.Name(id=name, ctx=ast.Store()) | ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name


def test_each_use_is_listed():
    trees = {path: ast.parse(text) for path, text in SOURCES.items()}
    ours = NAMED_TUPLES.union(*map(names_defined, trees.values()))
    used = {(path, name) for path, tree in trees.items() for name in private_uses(tree, ours)}
    assert ("core/options.py", "_actions") in used
    assert used - {(path, name) for names, (path,), _ in ROWS for name in names} == set()


def test_each_row_names_a_use_and_a_test_that_exist():
    for names, (path,), tests in ROWS:
        assert [name for name in names if name not in SOURCES[path]] == [] and tests
        for file, _, function in (test.partition("::") for test in tests):
            assert f"def {function or 'test'}" in (ROOT / "tests" / file).read_text(), function
