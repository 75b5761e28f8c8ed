"""Elementwise operators of any number of inputs."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from ..approx import Approx, Array, distance, join
from ..evaluation import operator
from ..latitude import precision
from .branching import maximum, minimum


def _extreme(pick: Callable[[Approx, Approx], Approx], skipping: np.ufunc, *inputs: Approx) -> Approx:
    result = reduce(pick, inputs)
    at_nan = result.value != result.value
    if not at_nan.any() or any(x.error is not None for x in inputs):
        return result
    skipped = reduce(skipping, (x.value for x in inputs))

    def check(actual: Array) -> str | None:
        """IEEE 754 has a maximum that passes NaN on and one that skips it. Neither depends on order or place."""
        found = actual.astype(float)[at_nan]
        if np.isnan(found).all() or not distance(found, np.asarray(skipped)[at_nan]).any():
            return None
        return "NaN is neither always passed on nor always skipped"

    return result.plausible(check)


operator("Max")(partial(_extreme, maximum, np.fmax))
operator("Min")(partial(_extreme, minimum, np.fmin))


@operator("Sum")
def total(*inputs: Approx) -> Approx:
    return join(lambda arrays: np.stack(np.broadcast_arrays(*arrays)), inputs).sum(0)


@operator("Mean")
def mean(*inputs: Approx) -> Approx:
    # Each input may be divided first, and underflow.
    return (total(*inputs) / len(inputs)).widen(len(inputs) * precision(inputs[0].dtype).tiny)
