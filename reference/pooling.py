"""Pools."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from .approx import Approx, Array, Undefined
from .dtypes import FLOATS, INT64, limits
from .evaluation import operator
from .windows import Slide, slides, tap_indices, unfold


def pool_layout(
    sizes: Sequence[int],
    version: int,
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> list[Slide]:
    layout = slides(sizes, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode, version >= 22)
    for slide in layout:
        if not _taps_between(slide, 0, slide.size).all():
            raise Undefined("a window holds only padding")
        if version == 11 and auto_pad.startswith("SAME") and slide.size % slide.stride:
            raise Undefined("version 11 gives two output sizes for SAME")
    return layout


def _taps_between(slide: Slide, start: int, end: int) -> Array:
    positions = slide.positions
    return ((positions >= start) & (positions < end)).sum(1)


@operator("MaxPool")
def max_pool(
    x: Approx,
    *,
    auto_pad: str,
    kernel_shape: list[int],
    ceil_mode: int = 0,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    storage_order: int = 0,
    strides: list[int] | None = None,
    version: int,
    outputs: int,
) -> tuple[Approx, ...]:
    layout = pool_layout(x.shape[2:], version, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    least = -math.inf if x.dtype in FLOATS else limits(x.dtype)[0]
    error = None if x.error is None else unfold(x.error, layout)
    taps = Approx(unfold(x.value, layout, least), x.dtype, error)
    y = taps.max(-1)
    y = y.open_where(np.isnan(y.value))  # the text does not say whether NaN is the greatest
    return (y,) if outputs == 1 else (y, _indices(x, taps, y, layout, storage_order))


def _indices(x: Approx, taps: Approx, y: Approx, layout: list[Slide], storage_order: int) -> Approx:
    sizes, read = x.shape[2:], np.broadcast_to(tap_indices(layout), taps.shape)
    candidates = (taps.interval()[1] >= y.interval()[0][..., None]) & (read >= 0)
    index = np.take_along_axis(read, candidates.argmax(-1)[..., None], -1)[..., 0].clip(0)
    if storage_order and index.size:
        index = np.ravel_multi_index(np.unravel_index(index, sizes), sizes, order="F")
    planes = np.arange(math.prod(x.shape[:2])).reshape(x.shape[:2] + (1,) * len(sizes))
    tied = (candidates.sum(-1) != 1) | np.isinf(y.bound)
    return Approx(index + planes * math.prod(sizes), INT64).open_where(tied)


@operator("AveragePool")
def average_pool(
    x: Approx,
    *,
    auto_pad: str,
    kernel_shape: list[int],
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
    version: int,
) -> Approx:
    layout = pool_layout(x.shape[2:], version, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    counted = [
        _taps_between(s, -s.before, s.size + s.after) if count_include_pad else _taps_between(s, 0, s.size)
        for s in layout
    ]
    divisor = reduce(np.multiply.outer, counted)
    y = x.move(lambda a: unfold(a, layout)).sum(-1) / divisor
    # The text does not say whether what ceil_mode adds beyond the pads counts as padding.
    return y.open_where((divisor < math.prod(kernel_shape)) & bool(count_include_pad))
