"""Matrix products and determinants."""

import math

import numpy as np

from ...reference.dtypes import FLOATS
from ..draw import Draw, Reject
from ..strategy import NodeSpec, instances, node, tensor
from ..values import Shape, anything, between


def matmul_shapes(draw: Draw) -> tuple[Shape, Shape]:
    a = draw.shape(min_rank=1, max_rank=5, most=8192)
    if draw.chance(0.12):
        return a, a[-1:]
    batch = draw.broadcastable_with(a[:-2]) if draw.chance() else ()
    matrices = math.prod(np.broadcast_shapes(a[:-2], batch)) * max(a[-2:])
    return a, (*batch, a[-1], draw.size_or_zero(most=min(max(8192 // max(matrices, 1), 4), 128)))


@instances("MatMul")
def matmul(draw: Draw) -> NodeSpec:
    return node(*map(tensor, matmul_shapes(draw)))


@instances("Gemm")
def gemm(draw: Draw) -> NodeSpec:
    a = draw.shape(*((1, 4) if draw.version >= 29 else (2, 2)), most=8192)
    trans_a, trans_b = draw.option(0, 1), draw.option(0, 1, 1)
    rows = list(a)
    depth = rows.pop(-2 if trans_a and len(a) > 1 else -1)
    columns = draw.size_or_zero(most=max(8, min(257, 8192 // max(depth, math.prod(rows), 1))))
    c = tensor(
        draw.pick(((columns,), draw.broadcastable_to((*rows, columns)), draw.broadcastable_to((*rows, columns))))
    )
    factors = (None, None, None, 1.0, 2.0, 0.0) + ((0.5, -1.0, 0.35, -2.5) if draw.dtype in FLOATS else (3.0,))
    return node(
        tensor(a),
        tensor((columns, depth) if trans_b else (depth, columns)),
        draw.maybe(c, 0.7) if draw.version >= 11 else c,
        alpha=draw.pick(factors),
        beta=draw.pick(factors),
        transA=trans_a,
        transB=trans_b,
    )


@instances("GroupedMatMul")
def grouped_matmul(draw: Draw) -> NodeSpec:
    rows, depth = draw.shape(2, 2, most=2048)
    groups, columns, transposed = draw.size(most=8), draw.size_or_zero(most=33), draw.option(0, 1)
    return node(
        tensor((rows, depth)),
        tensor((groups, columns, depth) if transposed else (groups, depth, columns)),
        tensor((rows, draw.size_or_zero(most=4)), between(0, groups - 1)),
        draw.maybe(tensor((groups, columns))),
        transB=transposed,
    )


@instances("Det")
def det(draw: Draw) -> NodeSpec:
    if draw.follows_another:
        shape = draw.shape(min_rank=2)
        if shape[-1] != shape[-2]:
            raise Reject
        return node(tensor(shape))
    order = draw.size_or_zero(most=17 if draw.dtype.itemsize > 2 else 4)
    return node(tensor((*draw.shape(max_rank=3, most=16), order, order)))


@instances("Einsum")
def einsum(draw: Draw) -> NodeSpec:
    first = draw.shape(max_rank=5, most=512)
    unused = list(draw.pick(("ijklmnopqrstuvw", "zyxwvutsrqponml", "bAaBZzcCdDeEfFg")))
    start = draw.integer(0, len(first)) if draw.chance(0.25) else None  # of the ellipsis
    dots = () if start is None else first[start : draw.integer(start, len(first))]
    lengths: dict[str, int] = {}

    def label(size: int, term: list[str]) -> str:
        """A new label, or now and then one of this term again, for a diagonal."""
        if (same := [c for c in term if lengths.get(c) == size]) and draw.chance(0.3):
            return draw.pick(same)
        lengths[unused[0]] = size
        return unused.pop(0)

    terms: list[list[str]] = [[]]
    for size in first if start is None else first[:start] + first[start + len(dots) :]:
        terms[0].append(label(size, terms[0]))
    if start is not None:
        terms[0].insert(start, "...")
    shapes = [first]
    for _ in range(draw.pick((0, 0, 1, 1, 1, 1, 1, 2, 2, 3))):
        term = [c for c in lengths if draw.chance(0.55)][:4]
        for _ in range(draw.pick((0, 1, 1, 2))):
            room = 4096 // max(math.prod(lengths.values()) * math.prod(dots), 1)
            term.append(label(draw.size(most=min(max(room, 1), 33)), term))
        term += ["..."] if start is not None and draw.chance(0.8) else []
        terms.append([term[at] for at in draw.permutation(len(term))])
        own = tuple(1 if draw.chance(0.2) else size for size in dots)
        shapes.append(tuple(size for c in terms[-1] for size in (own if c == "..." else (lengths[c],))))
    equation = draw.pick((",", ",", ", ")).join(map("".join, terms))
    if draw.chance(0.8):
        kept = [c for c in lengths if draw.chance(0.6)] + ([] if start is None else ["..."])
        equation += draw.pick(("->", "->", " -> ")) + "".join(kept[at] for at in draw.permutation(len(kept)))
    if not equation:
        raise Reject
    values = between(-1, 2) if draw.dtype.itemsize == 1 else anything  # so that the sums fit
    return node(*(tensor(shape, values) for shape in shapes), equation=equation)
