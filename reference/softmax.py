"""Softmax and its relatives."""

import math
from collections.abc import Callable

from .approx import Approx
from .evaluation import operator


def along_axis(function: Callable[[Approx, int], Approx], x: Approx, axis: int, version: int) -> Approx:
    """Before version 13 these operators work on all the axes from `axis` on, taken together."""
    if version >= 13:
        return function(x, axis)
    rows = x.reshape((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))
    return function(rows, 1).reshape(x.shape)


def below_maximum(x: Approx, axis: int) -> Approx:
    # Any shift gives the same softmax, so the maximum's own error does not count.
    return x - Approx(x.max(axis, keepdims=True).value, x.dtype)


def probabilities(x: Approx, axis: int) -> Approx:
    weights = below_maximum(x, axis).exp()
    return (weights / weights.sum(axis, keepdims=True)).finite_only()


@operator("Softmax")
def softmax(x: Approx, *, axis: int, version: int) -> Approx:
    return along_axis(probabilities, x, axis, version)
