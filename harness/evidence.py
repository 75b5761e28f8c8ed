"""Keeps a bounded sample of a search's results, sorted by outcome, and the rules that explain them."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..reports.conditions import Condition, parse
from ..reports.known import KnownIssue
from ..reports.records import Rule
from ..reports.rules import separate
from ..reports.verdicts import Verdict
from .trials import Result

SAMPLE, MOST = 400, 1600


class Outcome(NamedTuple):
    """Results with different outcomes never share a rule. `wrong` here includes `imprecise`."""

    verdict: Verdict
    symptom: str = ""
    issue: KnownIssue | None = None


PASSED, DECLINED = Outcome(Verdict.PASS), Outcome(Verdict.UNSUPPORTED)


class Cause(NamedTuple):
    outcome: Outcome
    condition: Condition | None  # None: no rule explains these
    results: list[Result]
    exceptions: int  # the sampled cases that meet the condition and had no such outcome

    def as_rule(self) -> Rule:
        verdict = Counter(result.verdict for result in self.results).most_common(1)[0][0]
        example = next(result for result in self.results if result.verdict is verdict)
        return Rule(
            verdict=verdict,
            condition=self.condition and str(self.condition),
            hits=len(self.results),
            sampled=len(self.results) + self.exceptions,
            reason=example.message.partition("\n")[0][:300],
        )


class Evidence:
    def __init__(self, known: Sequence[KnownIssue]) -> None:
        self._known, self._turn = known, 0
        self.samples: dict[Outcome, list[Result]] = defaultdict(list)
        self._explained: dict[Outcome, tuple[int, list[Condition]]] = {}

    def outcome(self, result: Result) -> Outcome:
        verdict = result.verdict
        if not verdict.failed:
            return PASSED if verdict is Verdict.PASS else Outcome(verdict)
        for issue in self._known:
            if issue.explains(result.case.ops, verdict, result.message, result.features):
                return Outcome(issue.verdict[0], issue=issue)
        return Outcome(Verdict.WRONG if verdict is Verdict.IMPRECISE else verdict, result.judgement.symptom)

    def add(self, results: Iterable[Result], aimed: bool = False) -> None:
        """Results that were `aimed` at a rule are kept even when the sample is full."""
        for _, of_trial in itertools.groupby(results, lambda result: result.trial):
            # Data sets of one graph are no independent evidence: one for each outcome is kept, each in turn.
            self._turn += 1
            alike = list(of_trial)
            alike = alike[self._turn % len(alike) :] + alike[: self._turn % len(alike)]
            for outcome, result in {self.outcome(result): result for result in alike}.items():
                sample = self.samples[outcome] if outcome.verdict is not Verdict.INCONCLUSIVE else None
                if sample is not None and (aimed or len(sample) < SAMPLE or self._is_news(outcome, result)):
                    sample.append(result)

    def _is_news(self, outcome: Outcome, result: Result) -> bool:
        """Once a frequent fault has filled the sample, a rare one with the same symptom must still get in."""
        size = len(self.samples[outcome])
        if outcome.issue or not outcome.verdict.failed or size >= MOST:
            return False
        if outcome not in self._explained or size >= self._explained[outcome][0] + SAMPLE // 4:
            self._explained[outcome] = size, [c.condition for c in self._causes(outcome) if c.condition]
        return not any(condition.holds(result.features) for condition in self._explained[outcome][1])

    def causes(self) -> list[Cause]:
        return [cause for outcome in list(self.samples) if outcome != PASSED for cause in self._causes(outcome)]

    def _contrast(self, outcome: Outcome) -> list[Result]:
        """The results that show where the outcome does not occur."""
        samples = self.samples.items()
        if outcome == DECLINED:
            ran = (r for other, rs in samples if other != DECLINED for r in rs if r.actual is not None)
            return list({result.trial: result for result in ran}.values())
        return self.samples.get(PASSED, [])

    def _causes(self, outcome: Outcome) -> list[Cause]:
        left, contrast = self.samples[outcome], [result.features for result in self._contrast(outcome)]
        if outcome.issue:
            conditions: Sequence[Condition] = [parse(outcome.issue.when)]
        else:
            conditions = separate([result.features for result in left], contrast).rules
        causes = []
        for condition in conditions:
            if inside := [result for result in left if condition.holds(result.features)]:
                causes.append(Cause(outcome, condition, inside, sum(map(condition.holds, contrast))))
                left = [result for result in left if not condition.holds(result.features)]
        return causes + ([Cause(outcome, None, left, 0)] if left else [])
