"""Judging a case that came from outside: a finding, a bug report, a caller of the API."""

import numpy as np

from ..cases.case import Case
from ..reference.evaluation import NotCovered
from ..reports.errors import BadInput
from ..reports.verdicts import severity
from .judge import compare
from .runner import Runner
from .trials import Result, prepare
from .workers.protocol import SessionOptions


def replay(case: Case, options: SessionOptions, runner: Runner) -> Result:
    """The result of the worst data set."""
    try:
        trial = prepare(case, runner.latitude)
    except NotCovered as reason:
        raise BadInput(f"nothing says what to expect: {reason}, and the case has no stored outputs") from None
    except (ValueError, IndexError, TypeError) as error:
        raise BadInput(f"the inputs do not fit the model: {error}") from None
    result = max(runner.alone(trial, options), key=lambda result: severity(result.verdict))
    for index, (dataset, expected) in enumerate(zip(case.datasets, trial.expected, strict=True)):
        if dataset.stored_outputs is not None and isinstance(expected, list):
            with np.errstate(all="ignore"):
                stored = compare(expected, dataset.stored_outputs)
            if stored.verdict.failed:
                result.notes += (f"data set {index}: the stored {stored.message}, so the reference judged",)
    return result
