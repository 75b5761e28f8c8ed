"""Numpy implementations of the ONNX operators, written from the ONNX text, with an error bound per element."""

from . import operators
from .approx import Approx, Invalid, Undefined
from .evaluation import NotCovered, evaluate, operator

__all__ = ["Approx", "Invalid", "NotCovered", "Undefined", "evaluate", "operator", "operators"]
