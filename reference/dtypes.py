"""ONNX's element types as numpy dtypes, and what each can hold."""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

DType = np.dtype[Any]

BOOL, STRING = np.dtype(bool), np.dtype(object)
INT8, UINT8, INT32, INT64 = map(np.dtype, ("int8", "uint8", "int32", "int64"))
FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ("float16", "float32", "float64"))

BY_CODE: dict[int, DType] = {
    code: np.dtype(helper.tensor_dtype_to_np_dtype(code)) for code in TensorProto.DataType.values() if code
}
CODES = {dtype: code for code, dtype in BY_CODE.items()}
BY_TYPE_STRING = {f"tensor({TensorProto.DataType.Name(c).lower()})": dtype for c, dtype in BY_CODE.items()}
NAMES = {dtype: "string" if dtype == STRING else dtype.name for dtype in CODES}

FLOATS = frozenset(dtype for dtype, name in NAMES.items() if "float" in name)
INTEGERS = frozenset(dtype for dtype, name in NAMES.items() if "int" in name)


@cache
def limits(dtype: DType) -> tuple[Any, Any]:
    """The least and the greatest finite value, as Python numbers."""
    if dtype in FLOATS:
        info = ml_dtypes.finfo(dtype)
        return float(info.min), float(info.max)
    if dtype == BOOL:
        return 0, 1
    info = ml_dtypes.iinfo(dtype)
    return int(info.min), int(info.max)


@cache
def carrier(dtype: DType) -> DType:
    """The numpy type in which the reference holds values of `dtype`."""
    if dtype in FLOATS:
        return FLOAT64
    if dtype in INTEGERS and dtype.kind not in "iu":
        return INT8 if limits(dtype)[0] else UINT8
    return dtype
