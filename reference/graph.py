"""A model as plain data: what the generator builds and the reference evaluates."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .approx import Array
from .dtypes import DType

# What a model is fed and returns: a tensor, a sequence of tensors, or an empty optional.
Data = Array | list[Array] | None


class ValueType(NamedTuple):
    dtype: DType
    shape: tuple[int | None, ...] | None  # None: not even the rank is known
    containers: tuple[str, ...] = ()  # "optional" and "sequence", outermost first


@dataclass(slots=True)
class Node:
    """An omitted optional input or output is named "". Attributes are Python values, arrays or graphs."""

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    domain: str = ""


@dataclass(slots=True)
class Graph:
    """An output's type is None where it is left to inference. A subgraph has no opsets of its own."""

    nodes: list[Node]
    inputs: dict[str, ValueType]
    outputs: dict[str, ValueType | None]
    constants: dict[str, Array] = field(default_factory=dict)
    opsets: dict[str, int] = field(default_factory=dict)
