"""Operators that rearrange elements and compute nothing."""

from itertools import accumulate

import numpy as np

from ..approx import Approx, Invalid, Undefined, join
from ..evaluation import ints, operator
from .positions import axis_of, counting_along


@operator("Transpose")
def transpose(x: Approx, *, perm: list[int] | None = None) -> Approx:
    if perm is not None and sorted(perm) != list(range(x.ndim)):
        raise Undefined("perm does not list each axis once")
    return x.transpose(perm)


@operator("Split")
def split(
    x: Approx,
    split: Approx | list[int] | None = None,
    *,
    axis: int,
    num_outputs: int | None = None,
    outputs: int,
) -> tuple[Approx, ...]:
    axis = axis_of(axis, x.ndim)
    total = x.shape[axis]
    if split is not None:
        lengths = ints(split)
    elif num_outputs is None:
        lengths = [total // outputs] * outputs
    elif num_outputs != outputs:
        raise Invalid("num_outputs is not the number of outputs")
    else:
        part = -(-total // outputs)
        lengths = [part] * (outputs - 1) + [total - part * (outputs - 1)]
        if lengths[-1] <= 0 and outputs > 1:
            raise Undefined("equal parts leave nothing for the last one")
    if sum(lengths) != total or len(lengths) != outputs or min(lengths) < 0:
        raise Invalid("the lengths do not add up to the axis")
    before = (np.s_[:],) * axis
    return tuple(x[*before, end - n : end] for n, end in zip(lengths, accumulate(lengths), strict=True))


@operator("Concat")
def concat(*tensors: Approx, axis: int) -> Approx:
    axis = axis_of(axis, tensors[0].ndim)
    if len({(x.ndim, *x.shape[:axis], *x.shape[axis + 1 :]) for x in tensors}) > 1:
        raise Undefined("the shapes differ on another axis")
    return join(lambda arrays: np.concatenate(arrays, axis), tensors)


@operator("Expand")
def expand(x: Approx, shape: Approx) -> Approx:
    try:
        return x.broadcast_to(np.broadcast_shapes(x.shape, tuple(ints(shape))))
    except ValueError:
        raise Undefined("the shapes do not broadcast") from None


@operator("Tile")
def tile(x: Approx, repeats: Approx) -> Approx:
    counts = ints(repeats)
    if len(counts) != x.ndim or min(counts, default=0) < 0:
        raise Undefined("repeats is not one count for each axis")
    return x.move(lambda a: np.tile(a, counts))


# Splitting the depth as the mode says gives six axes; these orders make them (N, C, H, row, W, column).
_TO_SPACE = {"DCR": (0, 3, 4, 1, 5, 2), "CRD": (0, 1, 4, 2, 5, 3)}


@operator("DepthToSpace")
def depth_to_space(x: Approx, *, blocksize: int, mode: str = "DCR") -> Approx:
    if x.ndim != 4 or blocksize < 1 or x.shape[1] % blocksize**2:
        raise Undefined("the depth is not a whole number of blocks")
    batch, depth, height, width = x.shape
    channels, block = depth // blocksize**2, (blocksize, blocksize)
    blocks = x.reshape((batch, *((*block, channels) if mode == "DCR" else (channels, *block)), height, width))
    return blocks.transpose(_TO_SPACE[mode]).reshape((batch, channels, height * blocksize, width * blocksize))


@operator("SpaceToDepth")
def space_to_depth(x: Approx, *, blocksize: int, mode: str = "DCR") -> Approx:
    if x.ndim != 4 or blocksize < 1 or x.shape[2] % blocksize or x.shape[3] % blocksize:
        raise Undefined("the plane is not a whole number of blocks")
    batch, channels, height, width = *x.shape[:2], x.shape[2] // blocksize, x.shape[3] // blocksize
    blocks = x.reshape((batch, channels, height, blocksize, width, blocksize))
    depth_first = blocks.transpose(np.argsort(_TO_SPACE[mode]).tolist())
    return depth_first.reshape((batch, channels * blocksize**2, height, width))


@operator("ReverseSequence")
def reverse_sequence(x: Approx, sequence_lens: Approx, *, batch_axis: int, time_axis: int) -> Approx:
    lengths, steps = sequence_lens.certain(), x.shape[time_axis]
    if lengths.shape != (x.shape[batch_axis],) or ((lengths < 0) | (lengths > steps)).any():
        raise Undefined("a length does not fit its sequence")
    lengths, time = lengths[counting_along(batch_axis, len(lengths), x.ndim)], counting_along(time_axis, steps, x.ndim)
    source = np.where(time < lengths, lengths - 1 - time, time)
    return x.move(lambda a: np.take_along_axis(a, source, time_axis))
