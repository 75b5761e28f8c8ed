"""Whose fault a failing graph is: one node's, a few nodes' together, the CPU fallback's, or nobody's."""

import onnx

from ..cases.case import Case
from ..reports.verdicts import Verdict
from .reduction import fewest_nodes
from .runner import Runner
from .storage import complete_model
from .trials import Judgement, Result, prepare
from .workers.protocol import SessionOptions

_ALIKE = {Verdict.IMPRECISE: Verdict.WRONG}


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
    verdict = _ALIKE.get(failure.verdict, failure.verdict)

    def fails(case: Case) -> Result | None:
        try:
            trial = prepare(case, runner.latitude)
        except (ValueError, IndexError):  # bypassing a node changed the shapes that follow it
            return None
        if trial.defined or not failure.trial.defined:
            results = runner.alone(trial, options, anywhere=True)
            return next((r for r in results if _ALIKE.get(r.verdict, r.verdict) is verdict), None)
        return None

    start = failure
    if len(failure.case.datasets) > 1:
        start = fails(failure.case.only(failure.index)) or failure
    smallest = fewest_nodes(start, fails) if start.trial.defined else start
    if len(smallest.case.graph.nodes) > 1 and (problem := _invalidity(smallest)):
        return f"onnx's checker refuses this graph: {problem}"
    # What failed with the CPU allowed must fail on the provider too.
    confirmed = runner.alone(smallest.trial, options)[smallest.index]
    if confirmed.verdict is Verdict.UNSUPPORTED:
        return "it fails in a part that fell back to the CPU"
    return confirmed if confirmed.verdict.failed else smallest


def _invalidity(result: Result) -> str:
    """A near miss of a pattern can be invalid in a way that the reference lets pass."""
    try:
        onnx.shape_inference.infer_shapes(complete_model(result.trial), check_type=True, strict_mode=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        return " ".join(str(error).split())[:200]
    return ""
