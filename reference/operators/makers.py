"""Operators that make a tensor from a description of it."""

import math
from fractions import Fraction

import numpy as np
from onnx import SparseTensorProto, numpy_helper

from ..approx import Approx, Array, Undefined, join
from ..dtypes import BY_CODE, FLOAT32, FLOAT64, FLOATS, INT64, STRING, DType, limits
from ..evaluation import ints, operator
from .positions import axis_of, counting_along, one_integer

LONGEST_RANGE = 2**27  # 1 GiB of float64


def _dense(sparse: SparseTensorProto) -> Array:
    values, indices = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
    dense = np.full(tuple(sparse.dims), "" if values.dtype == STRING else 0, values.dtype)
    dense.reshape(-1)[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
    return dense


@operator("Constant")
def constant(
    *,
    value: Array | None = None,
    sparse_value: SparseTensorProto | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
    value_string: str | None = None,
    value_strings: list[str] | None = None,
) -> Approx:
    forms = [(value, None), (None if sparse_value is None else _dense(sparse_value), None)]
    forms += [(value_float, FLOAT32), (value_floats, FLOAT32), (value_int, INT64), (value_ints, INT64)]
    forms += [(value_string, STRING), (value_strings, STRING)]
    given = [np.asarray(content, dtype) for content, dtype in forms if content is not None]
    if len(given) != 1:
        raise Undefined("there must be exactly one value")
    return Approx.of(given[0])


@operator("ConstantOfShape")
def constant_of_shape(shape: Approx, *, value: Array | None = None) -> Approx:
    sizes, element = ints(shape), Approx(0, FLOAT32) if value is None else Approx.of(value)
    if min(sizes, default=0) < 0 or element.size != 1:
        raise Undefined("a size is negative, or the value is not one element")
    return element.reshape(()).broadcast_to(sizes)


@operator("EyeLike")
def eye_like(x: Approx, *, k: int, dtype: int | None = None) -> Approx:
    if x.ndim != 2:
        raise Undefined("the input is not a matrix")
    ones = np.arange(x.shape[1]) - np.arange(x.shape[0])[:, None] == k
    return Approx(ones, x.dtype if dtype is None else BY_CODE[dtype])


def _range_length(start: float, limit: float, delta: float, dtype: DType) -> int:
    """The number of elements, if working it out in `dtype` gives the same as working it out exactly."""
    if not delta or not math.isfinite(start + limit + delta):
        raise Undefined("the range has no length")
    count = max(math.ceil((Fraction(limit) - Fraction(start)) / Fraction(delta)), 0)
    if dtype in FLOATS:
        first, last, step = np.array([start, limit, delta]).astype(dtype)
        agreed = max(np.ceil(float((last - first) / step)), 0) == count
    else:
        agreed = limits(dtype)[0] <= limit - start <= limits(dtype)[1]
    if not agreed or count > LONGEST_RANGE:
        raise Undefined("the length depends on rounding or overflow, or is too great to hold")
    return count


@operator("Range")
def range_of(start: Approx, limit: Approx, delta: Approx, *, stash_type: int = 1) -> Approx:
    if any(x.size != 1 for x in (start, limit, delta)):
        raise Undefined("an input is not a single number")
    first, last, step = (x.certain().item() for x in (start, limit, delta))
    stashed = start.dtype in FLOATS and start.dtype not in (FLOAT32, FLOAT64)
    dtype = BY_CODE[stash_type] if stashed else start.dtype
    steps = np.arange(_range_length(first, last, step, dtype))
    if dtype not in FLOATS:
        return Approx(first + steps * step, dtype)
    values = Approx(first, dtype) + Approx(steps, INT64).cast(dtype) * Approx(step, dtype)
    if stashed:  # for these types the text speaks of successive additions
        values = values.either(Approx(np.cumsum(np.where(steps, step, first).astype(dtype)), dtype))
    return values.cast(start.dtype)


@operator("OneHot")
def one_hot(indices: Approx, depth: Approx, values: Approx, *, axis: int, version: int) -> Approx:
    classes, axis = one_integer(depth), axis_of(axis, indices.ndim + 1)
    if classes < 1 or values.shape != (2,):
        raise Undefined("there are no classes, or not two values")
    whole = indices.move(lambda a: np.expand_dims(a, axis)).step(lambda a: np.trunc(a.astype(float)), FLOAT64)
    position = np.where(whole.value < 0, whole.value + classes, whole.value)
    hot = position == counting_along(axis, classes, whole.ndim)
    # Version 9 both forbids negative indices and gives them a result.
    unsure = (whole.bound > 0) | ~(np.abs(whole.value) < 2.0**63) | ((whole.value < 0) & (version < 11))
    return join(lambda arrays: np.where(hot, *arrays), [values[1, ...], values[0, ...]]).open_where(unsure)
