"""The search of one operator on one backend: generate, judge, record, explain."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..cases.case import Case
from ..reports.known import KnownIssue
from ..reports.records import Batch, Conclusion, Tally, Unit
from ..reports.run import RunFolder
from ..reports.verdicts import LETTERS, Verdict
from .evidence import Evidence
from .findings import Investigator
from .packing import Packer
from .runner import Runner
from .suites import SUITES
from .trials import Result, Trial, prepare

BATCH_SECONDS, LARGEST_BATCH = 0.5, 384


@dataclass(frozen=True)
class Budget:
    """With neither limit, a search goes on until every cell has been visited."""

    cases: int | None = None
    seconds: float | None = None


class Search:
    def __init__(self, unit: Unit, runner: Runner, run: RunFolder, seed: int, known: Sequence[KnownIssue]) -> None:
        self.unit, self.runner, self.run, self.seed = unit, runner, run, seed
        self.suite = SUITES[unit.suite]
        self.packer = Packer(runner, self.suite.options)
        self.evidence = Evidence([issue for issue in known if issue.applies_to(unit.backend, runner.info.version)])
        self.faults: Counter[str] = Counter()
        self.seconds = 0.0

    def explore(self, budget: Budget, pinned: bool = True) -> None:
        """Judges cases until the budget is spent. Which cases come does not depend on how they are batched."""
        op, start = self.unit.op, time.monotonic()
        deadline = start + (math.inf if budget.seconds is None else budget.seconds)
        count = budget.cases
        if count is None and budget.seconds is None:
            count = self.suite.default_cases(op)
        if first := [case for case in self.suite.pinned if pinned and op in case.ops]:
            self.judge(first, start)
        cases, size = _limited(self.suite.generate(op, self.seed), count), 2
        while True:
            began = time.monotonic()
            if not (batch := list(itertools.islice(cases, size))):
                break
            self.judge(batch, began)
            now = time.monotonic()
            if now >= deadline:
                break
            affordable = min(BATCH_SECONDS, deadline - now) * len(batch) / max(now - began, 1e-6)
            size = max(2, min(int(affordable), size * 4, LARGEST_BATCH))

    def judge(self, cases: Sequence[Case], began: float) -> list[Result]:
        trials = [trial for case in cases if (trial := self.prepare(case))]
        results = self.packer.judge(trials)
        self.evidence.add(results)
        seconds = time.monotonic() - began
        self.seconds += seconds
        self.run.append(self.unit, _batch(results, len({t.case.graph_id for t in trials}), seconds))
        return results

    def prepare(self, case: Case) -> Trial | None:
        try:
            return prepare(case, self.runner.latitude)
        except Exception as error:  # a fault of the reference is no verdict on the provider
            self.faults[f"{type(error).__name__}: {error}"[:200]] += len(case.datasets)
            return None

    def conclude(self) -> Conclusion:
        faults = dict(self.faults)  # what shrinking makes of a case may be anything
        investigator = Investigator(self.unit, self.packer, self.evidence, self.prepare, self.run.path)
        rules, findings = investigator.explain(self.seed, self.seconds)
        conclusion = Conclusion(rules=rules, findings=findings, faults=faults)
        self.run.conclude(self.unit, conclusion)
        return conclusion


def _limited(cases: Iterator[Case], count: int | None) -> Iterator[Case]:
    """Exactly `count` data sets."""
    left = math.inf if count is None else count
    while left and (case := next(cases, None)):
        yield case if len(case.datasets) <= left else case.only(*range(int(left)))
        left -= min(left, len(case.datasets))


def _batch(results: Sequence[Result], graphs: int, seconds: float) -> Batch:
    tallies: dict[tuple[tuple[int, str], Verdict], Tally] = {}
    for result in results:
        cell, judgement = result.trial.case.cell, result.judgement
        if (tally := tallies.get((cell, judgement.verdict))) is None:
            tally = tallies[cell, judgement.verdict] = Tally(*cell, judgement.verdict, 0, 0)
        tally.cases += 1
        tally.worst = max(tally.worst, judgement.worst)
    return Batch(
        ids="".join(result.id for result in results),
        verdicts="".join(LETTERS[result.verdict] for result in results),
        graphs=graphs,
        seconds=round(seconds, 4),
        tallies=list(tallies.values()),
        notes=dict(Counter(note for result in results for note in result.notes)),
    )
