"""Convolutions."""

import math
from collections.abc import Sequence

import numpy as np

from .approx import Approx, Array, Undefined, bilinear
from .evaluation import operator
from .normalization import along_channels
from .windows import Slide, slides, unfold


def conv_layout(
    sizes: Sequence[int],
    version: int,
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
) -> list[Slide]:
    if version == 1 and auto_pad.startswith("SAME") and max(strides or [1]) > 1:
        raise Undefined("version 1 says that SAME keeps the size, which a stride cannot")
    return slides(sizes, kernel_shape, strides, dilations, pads, auto_pad)


@operator("Conv")
def conv(
    x: Approx,
    w: Approx,
    bias: Approx | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: list[int] | None = None,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
    version: int = 11,
) -> Approx:
    layout = conv_layout(x.shape[2:], version, w.shape[2:], strides, dilations, pads, auto_pad)
    batch, maps, terms = x.shape[0], w.shape[0], math.prod(w.shape[1:])
    counts = [slide.count for slide in layout]

    def convolve(data: Array, weights: Array) -> Array:
        patches = np.moveaxis(unfold(data, layout), -1, 2).reshape(batch, group, terms, math.prod(counts))
        return (weights.reshape(group, maps // group, terms) @ patches).reshape(batch, maps, *counts)

    y = bilinear(convolve, x, w, terms)
    if bias is not None:
        y = y + along_channels(bias, y).as_term(terms)
    # Whether padding is multiplied by an infinite weight or skipped is the provider's choice.
    return y.finite_only()
