"""The latitude that backends' own specifications grant. Each is declared once, with its source."""

import math
from typing import Any

import numpy as np
from msgspec.structs import asdict

from ...reference.latitude import STRICT, Latitude, ulps
from ...reports.errors import find_name
from .backend import Backend


def _for(ulp: float, float32: float, float16: float) -> float:
    return float32 if ulp < 2**-20 else float16


def _divide(ulp: float, result: Any, x: Any, y: Any) -> Any:
    return np.where(np.abs(y) <= _for(ulp, 2.0**126, 2.0**14), 2.5 * ulp * np.abs(result), math.inf)


def _log(ulp: float, result: Any, x: Any) -> Any:
    return np.where((x >= 0.5) & (x <= 2), _for(ulp, 2**-21, 2**-7), 3 * ulp * np.abs(result))


def _power(ulp: float, result: Any, x: Any, y: Any) -> Any:
    """exp2(y * log2(x)). A negative base is the provider's to handle, since ONNX defines it."""
    logarithm = np.log2(np.abs(x) + (x == 0))
    exponent = np.abs(y * logarithm)
    slack = np.abs(y) * _log(ulp, logarithm, np.abs(x)) + ulp * exponent
    return np.abs(result) * (np.exp2(slack) - 1 + (3 + 2 * exponent) * ulp)


def _remainder(ulp: float, result: Any, x: Any, y: Any) -> Any:
    """x - y * trunc(x / y), which is off by y where the quotient rounds across a whole number."""
    quotient = x / y
    near_whole = np.abs(quotient - np.rint(quotient)) <= 2 * _divide(ulp, quotient, x, y)
    return 2 * ulp * np.abs(x) + np.where(near_whole & (x != 0), np.abs(y), 0)


WGSL = Latitude(
    summary="WGSL's accuracy table, either rounding direction, flushed subnormals, no NaN or infinity",
    source="https://www.w3.org/TR/WGSL/#floating-point-evaluation",
    flushes_subnormals=True,
    assumes_finite=True,
    rounds_either_way=True,
    accuracy={
        "divide": _divide,
        "sqrt": ulps(2 + 2.5),  # 1 / inverseSqrt(x)
        "exp": lambda ulp, y, x: (3 + 2 * np.abs(x)) * ulp * y,
        "log": _log,
        "power": _power,
        "remainder": _remainder,
    },
)

HTP = Latitude(
    summary="float32 is computed in float16",
    source="https://onnxruntime.ai/docs/execution-providers/QNN-ExecutionProvider.html (enable_htp_fp16_precision)",
    float32_as_float16=True,
)

NAMED = {"none": STRICT, "wgsl": WGSL, "htp": HTP}


def latitude_of(backend: Backend) -> Latitude:
    declared = backend.latitude or "none"
    if isinstance(declared, str):
        return NAMED[find_name("latitude", declared, NAMED)]
    fields = asdict(declared)
    return Latitude(accuracy={name: ulps(count) for name, count in fields.pop("ulps").items()}, **fields)
