"""Matrix products."""

from .draw import Draw
from .strategy import NodeSpec, instances, node, tensor
from .values import Shape


def matmul_shapes(draw: Draw) -> tuple[Shape, Shape]:
    a = draw.shape(min_rank=1, max_rank=5, most=8192)
    if draw.chance(0.12):
        return a, a[-1:]
    batch = draw.broadcastable_with(a[:-2]) if draw.chance() else ()
    return a, (*batch, a[-1], draw.size_or_zero(most=16 if batch else 128))


@instances("MatMul")
def matmul(draw: Draw) -> NodeSpec:
    return node(*map(tensor, matmul_shapes(draw)))
