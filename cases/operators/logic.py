"""Comparisons, and operations on booleans and bits."""

import numpy as np
from numpy.random import Generator

from ...reference.approx import Array
from ...reference.dtypes import BOOL, FLOATS, INTEGERS, DType
from ..draw import Draw
from ..strategy import NodeSpec, instances, node, tensor
from ..values import ORDINARY, Shape, anything, between
from .arithmetic import operands
from .variadic import broadcasting_shapes


def _close(rng: Generator, dtype: DType, shape: Shape, kind: str) -> Array:
    """Values that are often equal, or differ in one bit that a narrower type would lose."""
    if dtype not in FLOATS and dtype not in INTEGERS:
        return anything(rng, dtype, shape, kind)
    values = anything(rng, dtype, shape, "ties")
    if kind == ORDINARY:
        return values
    if dtype in FLOATS:
        bits = values.view(f"u{dtype.itemsize}")
        return np.asarray(bits + ((rng.random(shape) < 0.3) & (values != 0)).astype(bits.dtype)).view(dtype)
    return np.asarray(values + (rng.random(shape) < 0.7).astype(dtype) * dtype.type(1 << (8 * dtype.itemsize - 2)))


@instances("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
def comparison(draw: Draw) -> NodeSpec:
    values = draw.pick((anything, anything, _close))
    return node(*operands(draw, values, values))


@instances("And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
def gate(draw: Draw) -> NodeSpec:
    return node(*operands(draw))


@instances("Not", "BitwiseNot")
def negation(draw: Draw) -> NodeSpec:
    return node(tensor(draw.shape()))


@instances("BitShift")
def bit_shift(draw: Draw) -> NodeSpec:
    width = 8 * draw.dtype.itemsize
    beyond = (between(-2, width + 2), anything) if draw.version >= 28 else ()
    places = draw.pick((between(0, width - 1), between(0, 3), *beyond))
    return node(*operands(draw, second=places), direction=draw.pick(("LEFT", "RIGHT")))


@instances("Where")
def where(draw: Draw) -> NodeSpec:
    condition, chosen, otherwise = broadcasting_shapes(draw, 3)
    return node(tensor(condition, dtype=BOOL), tensor(chosen), tensor(otherwise))
