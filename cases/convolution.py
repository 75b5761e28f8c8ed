"""Convolutions."""

import math
from functools import partial
from typing import Any

from ..reference.convolution import conv_layout
from .draw import Draw
from .strategy import NodeSpec, instances, node, tensor
from .values import Shape
from .windows import image_shape, window_attributes


def conv_structure(draw: Draw) -> tuple[Shape, Shape, dict[str, Any]]:
    """The shapes of the input and the weights, and the attributes."""
    shape = image_shape(draw)
    attributes = window_attributes(draw, shape[2:], partial(conv_layout, shape[2:], draw.version))
    kernel, channels = attributes["kernel_shape"], shape[1]
    group = draw.pick((1, 1, 1, draw.divisor(channels), channels))  # plain, grouped, depthwise
    maps = group * draw.size(most=max(2, min(65, 8192 // math.prod(shape[2:])) // group))
    attributes |= {"group": group if group > 1 else draw.option(1), "kernel_shape": draw.maybe(kernel)}
    return shape, (maps, channels // group, *kernel), attributes


@instances("Conv")
def conv(draw: Draw) -> NodeSpec:
    shape, weights, attributes = conv_structure(draw)
    return node(tensor(shape), tensor(weights), draw.maybe(tensor(weights[:1])), **attributes)
