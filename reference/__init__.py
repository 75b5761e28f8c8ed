"""Numpy implementations of the ONNX operators, written from the ONNX text, with an error bound per element."""

from importlib import import_module
from pkgutil import iter_modules

from .approx import Approx, Invalid, Undefined
from .evaluation import NotCovered, evaluate, operator

__all__ = ["Approx", "Invalid", "NotCovered", "Undefined", "evaluate", "operator"]

# Importing a family registers its operators.
for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
