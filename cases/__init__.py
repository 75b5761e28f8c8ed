"""Strategies that generate operator instances: one module per family, named as in the reference."""

from importlib import import_module
from pkgutil import iter_modules

from .case import Case, Dataset
from .draw import Draw, Reject
from .generation import generate
from .strategy import STRATEGIES, NodeSpec, fixed, instances, node, tensor

__all__ = [
    "STRATEGIES",
    "Case",
    "Dataset",
    "Draw",
    "NodeSpec",
    "Reject",
    "fixed",
    "generate",
    "instances",
    "node",
    "tensor",
]

# Importing a family registers its strategies.
for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
