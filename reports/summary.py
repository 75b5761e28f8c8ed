"""summary.json: everything that the views show, derived from a run's records."""

from collections import defaultdict
from collections.abc import Mapping

import msgspec
from msgspec import Struct

from .files import write_whole
from .known import KnownIssue
from .records import FORMAT, BackendInfo, Finding, Manifest, Rule, Unit
from .run import RunFolder, UnitResult
from .verdicts import Verdict


class Totals(Struct):
    cases: int
    graphs: int
    seconds: float
    verdicts: dict[Verdict, int]


class Cell(Struct):
    version: int
    dtype: str
    verdicts: dict[Verdict, int]
    worst: float


class Entry(Struct, kw_only=True):
    """One operator on one backend."""

    op: str
    backend: str
    suite: str
    finished: bool
    verdicts: dict[Verdict, int]
    cells: list[Cell]
    rules: list[Rule]
    notes: dict[str, int]
    faults: dict[str, int]


class Summary(Struct, kw_only=True):
    format: int = FORMAT
    started: str
    seed: int
    finished: bool
    backends: list[BackendInfo]
    not_run: dict[str, str]
    totals: Totals
    findings: list[Finding]
    known_not_seen: list[KnownIssue]
    matrix: list[Entry]

    @property
    def anything_new(self) -> bool:
        return any(not finding.known for finding in self.findings)


def summarize(folder: RunFolder) -> Summary:
    manifest = folder.manifest()
    return summary_of(manifest, {unit: folder.result(unit) for unit in manifest.units})


def write_summary(folder: RunFolder) -> Summary:
    summary = summarize(folder)
    write_whole(folder.path / "summary.json", msgspec.json.format(msgspec.json.encode(summary)))
    return summary


def summary_of(manifest: Manifest, results: Mapping[Unit, UnitResult]) -> Summary:
    matrix = [_entry(unit, result) for unit, result in results.items()]
    verdicts = {v: n for v in Verdict if (n := sum(entry.verdicts.get(v, 0) for entry in matrix))}
    findings = [f for result in results.values() if result.conclusion for f in result.conclusion.findings]
    seconds = round(sum(result.seconds for result in results.values()), 3)
    return Summary(
        started=manifest.started,
        seed=manifest.seed,
        finished=all(entry.finished for entry in matrix),
        backends=manifest.backends,
        not_run=manifest.not_run,
        totals=Totals(sum(verdicts.values()), sum(r.graphs for r in results.values()), seconds, verdicts),
        findings=sorted(findings, key=lambda finding: (finding.known, finding.backend, finding.ops)),
        known_not_seen=_not_seen(manifest, matrix, findings),
        matrix=matrix,
    )


def _entry(unit: Unit, result: UnitResult) -> Entry:
    cells: dict[tuple[int, str], Cell] = {}
    for (version, dtype, verdict), tally in sorted(result.tallies.items()):
        cell = cells.setdefault((version, dtype), Cell(version, dtype, {}, 0))
        cell.verdicts[verdict], cell.worst = tally.cases, max(cell.worst, tally.worst)
    conclusion, counts = result.conclusion, result.counts
    return Entry(
        op=unit.op,
        backend=unit.backend,
        suite=unit.suite,
        finished=conclusion is not None,
        verdicts={verdict: counts[verdict] for verdict in Verdict if counts[verdict]},
        cells=list(cells.values()),
        rules=conclusion.rules if conclusion else [],
        notes=dict(result.notes),
        faults=conclusion.faults if conclusion else {},
    )


def _not_seen(manifest: Manifest, matrix: list[Entry], findings: list[Finding]) -> list[KnownIssue]:
    """Known issues that were searched for, and that no case met."""
    seen = {finding.issue for finding in findings}
    versions = {backend.name: backend.version for backend in manifest.backends}
    searched: dict[str, list[Entry]] = defaultdict(list)
    for entry in matrix:
        if entry.finished:
            searched[entry.op.casefold()].append(entry)
    return [
        issue
        for issue in manifest.known
        if issue.place not in seen
        and any(issue.applies_to(e.backend, versions[e.backend]) for op in issue.op for e in searched[op.casefold()])
    ]
