"""Users' own operators: modules that register a strategy and a reference when they are imported."""

import runpy
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points

from ..reports.errors import BadInput


def load_extensions(named: Iterable[str]) -> None:
    """Imports the installed packages' `epconform` entry points, and the named modules or .py files."""
    for name in (*(point.module for point in entry_points(group="epconform")), *named):
        _load(name)


@cache
def _load(name: str) -> None:
    try:
        runpy.run_path(name) if name.endswith(".py") else import_module(name)
    except Exception as error:
        raise BadInput(f"cannot load the plugin {name}: {type(error).__name__}: {error}") from None
