"""Branches and loops."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..approx import OPEN, Approx, Undefined, join
from ..dtypes import BOOL, INT64
from ..evaluation import Body, NotCovered, Value, ints, operator

MOST_ITERATIONS = 100_000


def _holds(condition: Any) -> bool:
    if condition.size != 1:
        raise Undefined("a condition must have one element")
    return bool(condition.certain().item())


@operator("If")
def branch(condition: Approx, *, then_branch: Body, else_branch: Body) -> tuple[Value, ...]:
    return tuple((then_branch if _holds(condition) else else_branch)())


def _stacked(items: Sequence[Approx], axis: int = 0) -> Approx:
    if len({item.shape for item in items}) > 1:
        raise Undefined("a scan output changes its shape")
    return join(lambda arrays: np.stack(arrays, axis), items)


def _scan_outputs(body: Body, start: int, rows: list[Any]) -> list[Approx]:
    """The body's outputs from `start` on, each stacked over the iterations."""
    if rows:
        return [_stacked(column) for column in zip(*rows, strict=True)]
    outputs = []
    for declared in list(body.graph.outputs.values())[start:]:
        shape: Any = declared and declared.shape
        if declared is None or shape is None or None in shape:
            raise Undefined("without an iteration, only a declared shape fixes that of a scan output")
        outputs.append(Approx(np.zeros((0, *shape)), declared.dtype))
    return outputs


@operator("Loop")
def loop(trips: Approx | None = None, condition: Value = None, *state: Value, body: Body) -> tuple[Value, ...]:
    if trips is None and condition is None:
        raise Undefined("the loop never ends")
    most = OPEN if trips is None else ints(trips)[0]
    going, rows, carried = Approx(True, BOOL) if condition is None else condition, [], list(state)
    while len(rows) < most and (condition is None or _holds(going)):
        if len(rows) == MOST_ITERATIONS:
            raise NotCovered(f"the loop runs more than {MOST_ITERATIONS} times")
        going, *results = body(Approx(len(rows), INT64), going, *carried)
        carried = results[: len(state)]
        rows.append(results[len(state) :])
    return *carried, *_scan_outputs(body, 1 + len(state), rows)


def _scan(body: Body, state: list[Any], inputs: Sequence[Approx], backwards: Sequence[int] | None) -> list[Approx]:
    """Scans along axis 0."""
    if len({x.shape[0] for x in inputs}) > 1:
        raise Undefined("the scan inputs differ in length")
    inputs = [x[::-1] if backwards and backwards[at] else x for at, x in enumerate(inputs)]
    rows = []
    for step in range(inputs[0].shape[0]):
        results = body(*state, *(x[step, ...] for x in inputs))
        state = results[: len(state)]
        rows.append(results[len(state) :])
    return state + _scan_outputs(body, len(state), rows)


def _moved(x: Approx, source: int, destination: int) -> Approx:
    return x.move(lambda a: np.moveaxis(a, source, destination))


@operator("Scan")
def scan(
    *inputs: Any,
    body: Body,
    num_scan_inputs: int,
    directions: list[int] | None = None,
    scan_input_axes: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
    version: int,
) -> tuple[Approx, ...]:
    state, scanned = list(inputs[:-num_scan_inputs]), inputs[-num_scan_inputs:]
    if version == 8:
        return _batched_scan(body, state[0], state[1:], scanned, directions)
    scanned = [_moved(x, scan_input_axes[at] if scan_input_axes else 0, 0) for at, x in enumerate(scanned)]
    results = _scan(body, state, scanned, scan_input_directions)
    for at, y in enumerate(results[len(state) :]):
        ordered = y[::-1] if scan_output_directions and scan_output_directions[at] else y
        results[len(state) + at] = _moved(ordered, 0, scan_output_axes[at] if scan_output_axes else 0)
    return tuple(results)


def _batched_scan(
    body: Body, lengths: Approx | None, state: list[Approx], inputs: Sequence[Approx], backwards: list[int] | None
) -> tuple[Approx, ...]:
    batch, longest = inputs[0].shape[:2]
    counts = [longest] * batch if lengths is None else ints(lengths)
    if not counts or not all(0 < count <= longest for count in counts):
        raise Undefined("a sequence is empty, or longer than its tensor")
    samples = []
    for at, count in enumerate(counts):
        results = _scan(body, [x[at, ...] for x in state], [x[at, :count] for x in inputs], backwards)
        steps = np.arange(longest)
        for index, y in enumerate(results[len(state) :], len(state)):
            results[index] = y[steps % count].open_where((steps >= count).reshape(-1, *[1] * (y.ndim - 1)))
        samples.append(results)
    return tuple(_stacked(column) for column in zip(*samples, strict=True))
