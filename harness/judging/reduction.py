"""Cuts a failing graph down to the fewest nodes that still fail."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...cases.case import Case
from ...cases.subgraphs import every_value, subcase
from ...reference.graph import Data, Node
from .trials import Result

Values = Sequence[Mapping[str, Data]]


def fewest_nodes(failure: Result, fails: Callable[[Case], Result | None], values: Values | None = None) -> Result:
    """`values` has every value of the graph for each data set; by default, as the reference gives them."""
    values = every_value(failure.case) if values is None else values
    best, chunk = failure, max(1, len(failure.case.graph.nodes) // 2)
    while True:
        if found := next(filter(None, map(fails, _smaller(best.case, values, chunk))), None):
            best, chunk = found, min(chunk, max(1, len(found.case.graph.nodes) // 2))
        elif chunk > 1:
            chunk //= 2
        else:
            return best


def _smaller(case: Case, values: Values, chunk: int) -> Iterator[Case]:
    nodes, outputs = case.graph.nodes, list(case.graph.outputs)
    for start in reversed(range(0, len(nodes), chunk)) if len(nodes) > chunk else ():
        yield subcase(case, nodes[:start] + nodes[start + chunk :], values, outputs)
    if chunk > 1:
        return
    for node in nodes:
        if rest := _bypassing(node, nodes, values[0]):
            yield subcase(case, rest, values, outputs)
    if len((bare := subcase(case, nodes, values)).graph.outputs) < len(outputs):
        yield bare


def _bypassing(skipped: Node, nodes: Sequence[Node], values: Mapping[str, Data]) -> list[Node]:
    """The other nodes, reading the node's input in place of its output, if it lies between two and that fits."""
    source, result = next(iter(skipped.inputs), ""), skipped.outputs[0]
    before, after = values.get(source), values.get(result)
    between = any(source in node.outputs for node in nodes) and any(result in node.inputs for node in nodes)
    if not (between and isinstance(before, np.ndarray) and isinstance(after, np.ndarray)):
        return []
    if (before.dtype, before.shape) != (after.dtype, after.shape):
        return []
    others = (node for node in nodes if node is not skipped)
    return [replace(node, inputs=tuple(source if n == result else n for n in node.inputs)) for node in others]
