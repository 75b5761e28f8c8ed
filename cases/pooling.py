"""Pools."""

from functools import partial
from typing import Any

from ..reference.pooling import pool_layout
from .draw import Draw
from .strategy import NodeSpec, instances, node, tensor
from .windows import image_shape, window_attributes


def pool(draw: Draw, **named: Any) -> NodeSpec:
    shape = image_shape(draw, most=2048)
    attributes = window_attributes(draw, shape[2:], partial(pool_layout, shape[2:], draw.version))
    return node(tensor(shape), **attributes, **named)


@instances("MaxPool")
def max_pool(draw: Draw) -> NodeSpec:
    indices = draw.version >= 8 and draw.chance(0.3)
    return pool(draw, outputs=1 + indices, storage_order=draw.pick((None, 0, 1) if indices else (None, None, 0)))


@instances("AveragePool")
def average_pool(draw: Draw) -> NodeSpec:
    return pool(draw, count_include_pad=draw.option(0, 1, 1))
