"""Sequences and optionals. A sequence is a list, and an optional is its element or None."""

from itertools import accumulate

import numpy as np

from ..approx import Approx, Undefined, join
from ..dtypes import BOOL, INT64
from ..evaluation import Body, Value, ints, operator


@operator("SequenceEmpty")
def sequence_empty(*, dtype: int | None = None) -> list[Approx]:
    return []


@operator("SequenceConstruct")
def sequence_construct(*tensors: Approx) -> list[Approx]:
    return list(tensors)


@operator("SequenceLength")
def sequence_length(items: list[Approx]) -> Approx:
    return Approx(len(items), INT64)


def _place(position: Approx | None, length: int, last: int) -> int:
    """A position counted from the front. It is `last` by default, and at most."""
    at = last if position is None else ints(position)[0]
    if not -length <= at <= last:
        raise Undefined("the position is outside the sequence")
    return at + length if at < 0 else at


@operator("SequenceAt")
def sequence_at(items: list[Approx], position: Approx) -> Approx:
    return items[_place(position, len(items), len(items) - 1)]


@operator("SequenceInsert")
def sequence_insert(items: list[Approx], tensor: Approx, position: Approx | None = None) -> list[Approx]:
    at = _place(position, len(items), len(items))
    return [*items[:at], tensor, *items[at:]]


@operator("SequenceErase")
def sequence_erase(items: list[Approx], position: Approx | None = None) -> list[Approx]:
    at = _place(position, len(items), len(items) - 1)
    return items[:at] + items[at + 1 :]


@operator("SplitToSequence")
def split_to_sequence(x: Approx, split: Approx | None = None, *, axis: int, keepdims: int) -> list[Approx]:
    total, before = x.shape[axis], (np.s_[:],) * (axis % x.ndim)
    if split is None and not keepdims:
        return [x[*before, at, ...] for at in range(total)]
    lengths = [1] if split is None else ints(split)
    if min(lengths, default=1) < 1:
        raise Undefined("the text says both that lengths are positive and that they may be 0")
    if split is None or split.ndim == 0:
        lengths = [min(lengths[0], total - start) for start in range(0, total, lengths[0])]
    if sum(lengths) != total:
        raise Undefined("the lengths do not add up to the axis")
    return [x[*before, end - n : end] for n, end in zip(lengths, accumulate(lengths), strict=True)]


@operator("ConcatFromSequence")
def concat_from_sequence(items: list[Approx], *, axis: int, new_axis: int) -> Approx:
    try:
        return join(lambda arrays: (np.stack if new_axis else np.concatenate)(arrays, axis), items)
    except ValueError:
        raise Undefined("the sequence is empty, or its shapes do not fit together") from None


@operator("SequenceMap")
def sequence_map(items: list[Approx], *others: Approx | list[Approx], body: Body) -> tuple[list[Value], ...]:
    columns = [other if isinstance(other, list) else [other] * len(items) for other in others]
    if any(len(column) != len(items) for column in columns):
        raise Undefined("the sequences differ in length")
    results = [body(*sample) for sample in zip(items, *columns, strict=True)]
    return tuple([result[at] for result in results] for at in range(len(body.graph.outputs)))


@operator("Optional")
def optional(element: Value = None, *, type: object = None) -> Value:
    return element


@operator("OptionalHasElement")
def optional_has_element(element: Value = None) -> Approx:
    return Approx(element is not None, BOOL)


@operator("OptionalGetElement")
def optional_get_element(element: Value) -> Value:
    if element is None:
        raise Undefined("the optional is empty")
    return element
