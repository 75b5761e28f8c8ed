"""Whose fault a failing graph is: one node's, a few nodes' together, the CPU fallback's, or nobody's."""

import math
import time

import numpy as np
import onnx

from ...cases.case import Case, arrays_in
from ...cases.subgraphs import every_value, names_read, subcase
from ...reference.approx import Approx
from ...reference.dtypes import FLOATS, limits
from ...reports.verdicts import DEATHS, Verdict
from ..backends.backend import CPU
from ..files.storage import complete_model
from ..workers.protocol import SessionOptions
from .judge import gaps, tolerance
from .reduction import fewest_nodes
from .runner import Runner
from .trials import Judgement, Result, prepare

SECONDS = 20  # for one graph; only hangs come near it


def localize(results: list[Result], runner: Runner, options: SessionOptions) -> None:
    """Gives each failure of a graph its `reduced` form, or withdraws it if the provider is not to blame."""
    done: dict[object, Result | str] = {}
    for result in results:
        if result.verdict.failed:
            # Data sets that fail alike share a cause, unless their values are what matters.
            key = (
                result.judgement.symptom,
                result.judgement.symptom == "value" and result.case.datasets[result.index].kind,
            )
            if key not in done:
                done[key] = _culprit(result, runner, options)
            if isinstance(culprit := done[key], str):
                result.judgement = Judgement(Verdict.INCONCLUSIVE, culprit)
            else:
                result.reduced = culprit


def _culprit(failure: Result, runner: Runner, options: SessionOptions) -> Result | str:
    deadline = time.monotonic() + SECONDS

    def fails(case: Case, alike: bool = True) -> Result | None:
        if time.monotonic() > deadline:
            return None
        try:
            trial = prepare(case, runner.latitude)
        except (ValueError, IndexError):  # bypassing a node changed the shapes that follow it
            return None
        if failure.trial.defined and not trial.defined:
            return None
        failures = (result for result in runner.alone(trial, options, anywhere=True) if result.verdict.failed)
        return next((r for r in failures if not alike or _kind(r) is _kind(failure)), None)

    smallest = (len(failure.case.datasets) > 1 and fails(failure.case.only(failure.index))) or failure
    values = every_value(smallest.case)
    # Most failures are one node's, and its wrong shape can show as an error in the next, so any failure counts
    # unless the graph killed the worker.
    fed = (node for node in smallest.case.graph.nodes if all(set(names_read(node)) <= v.keys() for v in values))
    if alone := next(
        filter(None, (fails(subcase(smallest.case, [n], values), failure.verdict in DEATHS) for n in fed)), None
    ):
        smallest = alone
    elif smallest.trial.defined:
        smallest = fewest_nodes(smallest, fails, values)
    if problem := _invalidity(smallest):
        return f"onnx's checker refuses this graph: {problem}"
    if len(smallest.case.graph.nodes) > 1 and _is_at_the_edge(smallest):
        return "at the edge of the float range, the order of operations decides what overflows"
    if runner.backend.provider == CPU:
        return smallest
    # What failed with the CPU allowed must fail on the provider too.
    confirmed = runner.alone(smallest.trial, options)[smallest.index]
    if confirmed.verdict in (Verdict.UNSUPPORTED, Verdict.INCONCLUSIVE):
        return "it fails in a part that fell back to the CPU"
    return confirmed if confirmed.verdict.failed else smallest


def _kind(result: Result) -> Verdict:
    return Verdict.WRONG if result.verdict is Verdict.IMPRECISE else result.verdict


def _is_at_the_edge(result: Result) -> bool:
    """Whether a NaN or infinity is all that differs, and the inputs are infinite or close to overflowing."""
    output = result.judgement.where[0]
    if result.judgement.symptom != "value" or not result.actual or not isinstance(result.expected, list):
        return False
    want, got = result.expected[output], result.actual[output]
    if not isinstance(want, Approx) or not isinstance(got, np.ndarray) or want.dtype not in FLOATS:
        return False
    data = result.case.datasets[result.index].inputs | result.case.graph.constants
    floats = [array.astype(float) for item in data.values() for array in arrays_in(item) if array.dtype in FLOATS]
    with np.errstate(all="ignore"):
        extreme = any((np.abs(array) >= math.sqrt(limits(want.dtype)[1]) / 2).any() for array in floats)
        plainly_wrong = (gaps(want, got) > tolerance(want)) & np.isfinite(want.value) & np.isfinite(got.astype(float))
    return extreme and not plainly_wrong.any()


def _invalidity(result: Result) -> str:
    """A near miss of a pattern can be invalid in a way that the reference lets pass."""
    if not result.trial.defined:
        return ""
    try:
        onnx.shape_inference.infer_shapes(complete_model(result.trial), check_type=True, strict_mode=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        return " ".join(str(error).split())[:200]
    return ""
