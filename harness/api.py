"""The Python API: judge one case on one backend."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from onnx import ModelProto

from ..cases.case import Case, Dataset
from ..reports.errors import BadInput, Unavailable
from ..reports.verdicts import Verdict
from .backends.selection import select
from .backends.starting import start
from .config import load_config
from .replay import replay
from .settings import BackendChoice
from .storage import check_input, checked_graph, load_case
from .trials import Result
from .workers.protocol import SessionOptions

__all__ = ["Backend", "BadInput", "Case", "Result", "Unavailable", "Verdict", "judge"]

Source = Case | ModelProto | str | PathLike[str]


class Backend:
    """A started backend, for judging many cases. Raises BadInput or Unavailable."""

    def __init__(
        self,
        name: str = "cpu",
        *,
        python: str | None = None,
        ep_library: str | None = None,
        ep_options: Mapping[str, str] | None = None,
        offline: bool = False,
    ) -> None:
        options = tuple((ep_options or {}).items())
        choice = BackendChoice(backends=(name,), python=python, ep_library=ep_library, ep_options=options)
        self._runner = start(select(choice, load_config())[0], install=not offline)

    def judge(self, case: Source, inputs: Mapping[str, Any] | Sequence[Any] | None = None) -> Result:
        """The result of the case's worst data set.

        `case` is a generated case, a backend-test folder, or a model with its `inputs`, by name or in order.
        """
        if isinstance(case, ModelProto):
            return replay(_with_inputs(case, inputs or {}), SessionOptions(), self._runner)
        if inputs is not None:
            raise BadInput("inputs go with a ModelProto; other cases have their own")
        if isinstance(case, Case):
            return replay(case, SessionOptions("none" if len(case.graph.nodes) == 1 else "all"), self._runner)
        return replay(*load_case(Path(case)), self._runner)

    def close(self) -> None:
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def judge(case: Source, inputs: Mapping[str, Any] | Sequence[Any] | None = None, *, backend: str = "cpu") -> Result:
    """Starts the backend, judges one case as `Backend.judge` does, and stops it."""
    with Backend(backend) as started:
        return started.judge(case, inputs)


def _with_inputs(model: ModelProto, inputs: Mapping[str, Any] | Sequence[Any]) -> Case:
    graph = checked_graph(model, "the model")
    named = dict(inputs if isinstance(inputs, Mapping) else zip(graph.inputs, inputs, strict=False))
    if named.keys() != graph.inputs.keys() or len(inputs) != len(named):
        raise BadInput(f"the model takes the inputs {list(graph.inputs)}")
    for name, declared in graph.inputs.items():
        named[name] = named[name] if declared.containers else np.asarray(named[name])
        check_input("the inputs", name, named[name], declared)
    return Case(graph, [Dataset(named)], model=model)
