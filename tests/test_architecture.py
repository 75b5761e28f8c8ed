"""Imports run one way, and the reference stands on its own."""

import ast
import tomllib

import pytest
from support import ROOT

MAY_IMPORT = {
    "harness": {"cases", "reference", "reports"},
    "cases": {"reference"},
    "reference": set(),
    "reports": set(),
}


def imports(path):
    """Absolute names, with epconform's own relative to the checkout."""
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else ()
            yield from (".".join([*base, *filter(None, [node.module]), alias.name]) for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_one_way(folder):
    forbidden = (*(MAY_IMPORT.keys() - MAY_IMPORT[folder] - {folder}), "onnxruntime", "onnx.reference", "pickle")
    found = [
        (path.name, name)
        for path in (ROOT / folder).rglob("*.py")
        for name in imports(path)
        if f"{name}.".startswith(tuple(f"{banned}." for banned in forbidden))
    ]
    assert found == []


def test_every_package_is_in_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = [path.parent.relative_to(ROOT).parts for f in MAY_IMPORT for path in (ROOT / f).rglob("__init__.py")]
    assert sorted(listed) == sorted(".".join(("epconform", *parts)) for parts in found)
