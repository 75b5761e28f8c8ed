"""Operators that rearrange elements and compute nothing."""

from .draw import Draw
from .strategy import NodeSpec, instances, node, tensor

PART_COUNTS = (1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 5, 5, *range(6, 17))


@instances("Transpose")
def transpose(draw: Draw) -> NodeSpec:
    shape = draw.shape()
    return node(tensor(shape), perm=draw.maybe(draw.permutation(len(shape)), 0.85) or None)


@instances("Split")
def split(draw: Draw) -> NodeSpec:
    shape = list(draw.shape(min_rank=1, most=2048))
    axis = draw.maybe(draw.axis(len(shape)), 0.85)
    parts, total = draw.pick(PART_COUNTS), shape[axis or 0]
    if draw.chance():
        if total < parts and draw.chance(0.8):
            total = shape[axis or 0] = total * parts
        return node(tensor(shape), axis=axis, split=draw.partition(total, parts), outputs=parts)
    part = max(1, total // parts)
    short = draw.integer(0, part - 1) if draw.has("num_outputs") and parts > 1 else 0
    if total or draw.has("num_outputs"):
        shape[axis or 0] = part * parts - short
    return node(tensor(shape), axis=axis, num_outputs=parts, outputs=parts)
