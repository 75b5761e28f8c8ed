"""Mathematical functions of one operand."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..approx import SAFETY, Approx, Array, apply
from ..dtypes import BOOL, FLOATS
from ..evaluation import operator
from ..latitude import precision
from .branching import exactly
from .casting import overflowing


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, np.ravel(x).tolist()), float, np.size(x)).reshape(np.shape(x))


# Each with its absolute error in ULPs of 1.0: the usual formulas for these subtract numbers near 1.
MONOTONIC: dict[str, tuple[Callable[[Array], Any], float]] = {
    "Acos": (np.arccos, 1),
    "Acosh": (np.arccosh, 1),
    "Asin": (np.arcsin, 1),
    "Asinh": (np.arcsinh, 1),
    "Atan": (np.arctan, 0),
    "Atanh": (np.arctanh, 1),
    "Erf": (_erf, 4),  # as 1 - p(1 / (1 + c x)) exp(-x^2), whose terms nearly cancel around 0
    "Exp": (np.exp, 0),
    "Log": (np.log, 0),
    "Log1p": (np.log1p, 0),
    "Sqrt": (np.sqrt, 0),
    "Tanh": (np.tanh, 1),
}


def monotonic(op: str, x: Approx) -> Approx:
    function, absolute = MONOTONIC[op]
    if x.dtype not in FLOATS:  # Erf-9 takes integers, and does not say how its result is rounded
        rough = function(x.value.astype(float))
        return exactly(np.rint(rough), x.dtype, x).widen(rough != 0)
    return apply(op.lower(), function, x, absolute=absolute)


for _op in MONOTONIC:
    operator(_op)(partial(monotonic, _op))


def rescaled(x: Approx) -> Approx:
    """An argument as range reduction or a change of base leaves it: rounded once more."""
    return x.widen(precision(x.dtype).unit * np.abs(np.where(np.isfinite(x.value), x.value, 0)))


def _wave(name: str, function: np.ufunc, x: Approx) -> Approx:
    """Not monotonic, but never steeper than 1."""
    return apply(name, function, Approx(x.value, x.dtype), absolute=1).widen(rescaled(x).bound)


operator("Sin")(partial(_wave, "sin", np.sin))
operator("Cos")(partial(_wave, "cos", np.cos))


@operator("Tan")
def tan(x: Approx) -> Approx:
    x = rescaled(x)
    return apply("tan", np.tan, x).open_where(np.abs(np.cos(x.value)) <= 2 * SAFETY * x.bound)


@operator("Sinh")
def sinh(x: Approx) -> Approx:
    return apply("sinh", np.sinh, rescaled(x), absolute=1)


@operator("Cosh")
def cosh(x: Approx) -> Approx:
    return apply("cosh", np.cosh, abs(rescaled(x)))


@operator("Expm1")
def expm1(x: Approx) -> Approx:
    return overflowing(apply("expm1", np.expm1, rescaled(x)), np.expm1(x.interval()[0]))


@operator("Abs")
def absolute(x: Approx) -> Approx:
    return abs(x)


@operator("Neg")
def neg(x: Approx) -> Approx:
    return -x


@operator("Reciprocal")
def reciprocal(x: Approx) -> Approx:
    return 1 / x


@operator("Sign")
def sign(x: Approx) -> Approx:
    return x.step(np.sign).open_where(x.value != x.value)


for _op, _rounding in {"Ceil": np.ceil, "Floor": np.floor, "Round": np.rint}.items():
    operator(_op)(partial(Approx.step, function=_rounding))


@operator("IsNaN")
def is_nan(x: Approx) -> Approx:
    return Approx(np.isnan(x.value), BOOL).open_where(np.isinf(x.bound))


@operator("IsInf")
def is_inf(x: Approx, *, detect_negative: int, detect_positive: int) -> Approx:
    wanted = np.where(x.value < 0, bool(detect_negative), bool(detect_positive))
    return Approx(np.isinf(x.value) & wanted, BOOL).open_where(np.isinf(x.bound))
