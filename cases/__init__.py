"""Strategies that generate operator instances, and the graphs that are built from them."""

from . import operators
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
    "operators",
    "tensor",
]
