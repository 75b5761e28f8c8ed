"""Softmax and its relatives."""

from ..draw import Draw
from ..strategy import NodeSpec, instances, node, tensor


@instances("Softmax", "LogSoftmax", "Hardmax")
def softmax(draw: Draw) -> NodeSpec:
    shape = draw.shape(min_rank=1)
    axis = draw.axis(len(shape))
    has_default = draw.version >= 13 or len(shape) > 1  # before that, the default is axis 1
    return node(tensor(shape), axis=draw.maybe(axis, 0.75) if has_default else axis)
