"""Operators that rearrange elements and compute nothing."""

from itertools import accumulate

import numpy as np

from .approx import Approx, Invalid, Undefined
from .evaluation import ints, operator


@operator("Transpose")
def transpose(x: Approx, *, perm: list[int] | None = None) -> Approx:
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
    before = (np.s_[:],) * (axis % x.ndim)
    return tuple(x[*before, end - n : end] for n, end in zip(lengths, accumulate(lengths), strict=True))
