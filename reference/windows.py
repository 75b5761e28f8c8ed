"""The sliding windows that convolutions and pools share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .approx import Array, Undefined


class Slide(NamedTuple):
    """How a kernel moves along one spatial axis."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int  # pyright: ignore[reportIncompatibleMethodOverride]

    @property
    def positions(self) -> Array:
        """[window, tap]: the index that is read. Outside range(size) it is padding."""
        starts = np.arange(self.count)[:, None] * self.stride - self.before
        return starts + np.arange(self.kernel) * self.dilation


def slides(
    sizes: Sequence[int],
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    drops_late_windows: bool = True,
) -> list[Slide]:
    """Lays the windows out. Raises Undefined where the text gives no layout, or two."""
    rank, found = len(sizes), []
    for axis, (size, kernel) in enumerate(zip(sizes, kernel_shape, strict=True)):
        stride, dilation = strides[axis] if strides else 1, dilations[axis] if dilations else 1
        before, after = (pads[axis], pads[axis + rank]) if pads else (0, 0)
        span = (kernel - 1) * dilation + 1
        if auto_pad.startswith("SAME"):
            count = -(-size // stride)
            total = (count - 1) * stride + span - size
            if total < -1 or (total < 0 and auto_pad == "SAME_LOWER"):
                raise Undefined("SAME asks for negative padding, which may or may not shift the windows")
            total = max(total, 0)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            after = total - before
        else:
            room = size + before + after - span
            if room < 0:
                raise Undefined("the kernel is larger than the padded input")
            count = room // stride + 1
            if ceil_mode and room % stride:
                if auto_pad == "VALID":
                    raise Undefined("the text and ONNX's shape inference differ on VALID with ceil_mode")
                count += 1
            if ceil_mode and (count - 1) * stride >= size + before:
                if not drops_late_windows:
                    raise Undefined("a window starts in the padding, which only version 22 rules on")
                count -= 1
        found.append(Slide(size, kernel, stride, dilation, before, after, count))
    return found


def unfold(array: Array, layout: Sequence[Slide], fill: Any = 0) -> Array:
    """[..., *spatial] to [..., *windows, tap], with `fill` where a tap reads padding."""
    lead = array.shape[: array.ndim - len(layout)]
    flat = array.reshape(*lead, int(np.prod(array.shape[len(lead) :])))
    padded = np.concatenate([flat, np.full((*lead, 1), fill, array.dtype)], axis=-1)
    return padded[..., tap_indices(layout)]


def tap_indices(layout: Sequence[Slide]) -> Array:
    """[*windows, tap]: the row-major spatial index that each tap reads, or -1 for padding."""
    index, inside = np.zeros((1,), np.intp), np.ones((1,), bool)
    for slide in layout:
        positions = slide.positions[:, None, :]
        shape = (*index.shape[:-1], slide.count, index.shape[-1] * slide.kernel)
        index = (index[..., None, :, None] * slide.size + positions).reshape(shape)
        inside = (inside[..., None, :, None] & (positions >= 0) & (positions < slide.size)).reshape(shape)
    return np.where(inside, index, -1)
