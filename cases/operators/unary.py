"""Mathematical functions of one operand."""

import math

from ...reference.dtypes import INTEGERS
from ..draw import Draw
from ..strategy import NodeSpec, instances, node, tensor
from ..values import Values, among, anything, between, nonnegative

# Where a function is defined, or does more than saturate.
DOMAINS: dict[str, Values] = {
    **dict.fromkeys(("Acos", "Asin", "Atanh"), between(-1, 1)),
    **dict.fromkeys(("Sin", "Cos", "Tan"), between(-2 * math.pi, 2 * math.pi)),
    **dict.fromkeys(("Log", "Sqrt"), nonnegative),
    **dict.fromkeys(("Ceil", "Floor", "Round"), between(-9, 9)),
    **dict.fromkeys(("Abs", "Neg", "Sign", "Reciprocal", "Atan", "Asinh"), anything),
    **dict.fromkeys(("Exp", "Expm1", "Sinh", "Cosh", "Tanh"), between(-11, 11)),
    "Acosh": between(1, 9),
    "Erf": between(-5, 5),
    "Log1p": between(-1, 3),
}
NON_FINITE = among(math.inf, -math.inf, math.nan, -math.nan, 0, 1, -1)


@instances(*DOMAINS)
def function(draw: Draw) -> NodeSpec:
    values = draw.pick((DOMAINS[draw.schema.op], anything))
    if draw.schema.op == "Erf" and draw.dtype in INTEGERS:  # only the result at 0 is a whole number
        values = among(0, 0, 0, 1, 7)
    return node(tensor(draw.shape(), values))


@instances("IsInf", "IsNaN")
def classification(draw: Draw) -> NodeSpec:
    x = tensor(draw.shape(), draw.pick((NON_FINITE, anything)))
    return node(x, detect_negative=draw.option(0, 1), detect_positive=draw.option(0, 1))
