"""summary.json: everything that the views show, derived from the records of a night's runs."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from .changes import Changes, between, collect, recorded
from .folding import fold_changes, folds
from .known import KnownIssue
from .nights import Night, night_of, paired
from .records import FORMAT, GRAPHS, OPS, BackendInfo, Baseline, Change, Finding, Point, Rule, Unit
from .run import RunFolder, UnitResult, write_json
from .verdicts import Verdict

LONGEST_TREND = 366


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
    out_of_time: bool
    verdicts: dict[Verdict, int]
    cells: list[Cell]
    rules: list[Rule]
    findings: list[str]
    notes: dict[str, int]
    faults: dict[str, int]

    @property
    def failures(self) -> int:
        return sum(count for verdict, count in self.verdicts.items() if verdict.failed)


def label(search: Entry | Change | Unit) -> str:
    return search.op if search.suite == OPS else f"{search.op} in {search.suite}"


class Summary(Struct, kw_only=True):
    format: int = FORMAT
    started: str
    seed: int
    finished: bool
    missing_shards: list[str]
    backends: list[BackendInfo]
    not_run: dict[str, str]
    totals: Totals
    findings: list[Finding]
    known_not_seen: list[KnownIssue]
    changes: Changes | None
    trend: list[Point]
    matrix: list[Entry]

    def rows(self) -> dict[str, list[Entry | None]]:
        """The matrix, with a column for each backend."""
        entries = {(label(entry), entry.backend): entry for entry in self.matrix}
        names = dict.fromkeys(map(label, sorted(self.matrix, key=lambda e: (e.suite != OPS, e.suite, e.op))))
        return {name: [entries.get((name, backend.name)) for backend in self.backends] for name in names}

    @property
    def news(self) -> list[Finding]:
        """The findings that neither a known issue nor the baseline accounts for."""
        changes = self.changes or Changes()
        old = {change.id for change in changes.unchanged + changes.flaky}
        return [finding for finding in self.findings if not finding.known and finding.id not in old]

    @property
    def unexamined(self) -> int:
        """The failing cases of searches that were cut short, and so have no findings."""
        return sum(entry.failures for entry in self.matrix if not entry.finished)

    @property
    def anything_new(self) -> bool:
        return bool(self.news or self.unexamined or (self.changes and self.changes.worse))

    @property
    def why_empty(self) -> str | None:
        """Why this says nothing of any provider, if it does not."""
        if self.findings or self.totals.verdicts.keys() - {Verdict.INCONCLUSIVE}:
            return None
        return "no case could be checked: every one was inconclusive" if self.totals.cases else "no case ran"


def summarize(folder: RunFolder) -> Summary:
    return summary_of(night_of(folder))


def write_summary(folder: RunFolder) -> Summary:
    write_json(folder.path / "summary.json", summary := summarize(folder))
    return summary


def summary_of(night: Night, earlier: Sequence[Night] = ()) -> Summary:
    """Compared with the last of the `earlier` nights, or else with what the runs themselves were compared with."""
    matrix = [_entry(unit, part.result) for unit, part in night.parts.items()]
    findings, folded = list[Finding](), folds(night)
    for entry, of_entry in zip(matrix, _findings(night), strict=True):
        entry.findings = list(dict.fromkeys(folded.get(finding.id, finding.id) for finding in of_entry))
        findings += of_entry
    verdicts = _in_order(sum((Counter(entry.verdicts) for entry in matrix), Counter()))
    seconds = sum(part.result.seconds / max(1, part.run.manifest.processes) for part in night.parts.values())
    graphs = sum(part.result.graphs for part in night.parts.values())
    baseline = as_baseline(earlier, list(night.backends)) if earlier else _recorded_baseline(night)
    changes = fold_changes(between(earlier[-1], night, baseline) if earlier and baseline else recorded(night), folded)
    manifests = [run.manifest for run in night.runs]
    return Summary(
        started=manifests[0].started,
        seed=manifests[0].seed,
        finished=all(entry.finished for entry in matrix),
        missing_shards=night.missing_shards,
        backends=list(night.backends.values()),
        not_run={name: why for m in manifests for name, why in m.not_run.items() if name not in night.backends},
        totals=Totals(sum(verdicts.values()), graphs, round(seconds, 3), verdicts),
        findings=sorted((f for f in findings if f.id not in folded), key=lambda f: (f.known, f.backend, f.ops)),
        known_not_seen=_not_seen(night, matrix, findings),
        changes=collect(changes, night, baseline) if baseline or changes else None,
        trend=[*(baseline.trend if baseline else ()), _point(night)],
        matrix=matrix,
    )


def as_baseline(nights: Sequence[Night], backends: list[str]) -> Baseline:
    """The last of the nights, with the trend of all and of those that they were compared with."""
    points: dict[str, Point] = {}
    for night in nights:
        carried = _recorded_baseline(night)
        points |= {point.started: point for point in (*(carried.trend if carried else ()), _point(night))}
    first, trend = nights[-1].runs[0].manifest, [points[started] for started in sorted(points)]
    return Baseline(first.started, first.epconform, paired(nights[-1].backends, backends), trend[1 - LONGEST_TREND :])


def _recorded_baseline(night: Night) -> Baseline | None:
    given = [(run, run.manifest.baseline) for run in night.runs if run.manifest.baseline]
    backends = {run.columns.get(name, name): old for run, baseline in given for name, old in baseline.backends.items()}
    return replace(given[0][1], backends=backends) if given else None


def _point(night: Night) -> Point:
    counts: dict[str, Counter[Verdict]] = {name: Counter() for name in night.backends}
    findings, folded = dict.fromkeys(night.backends, 0), folds(night)
    for unit, part in night.parts.items():
        counts[unit.backend] += part.result.counts
        findings[unit.backend] += sum(part.as_shown(finding).id not in folded for finding in part.findings)
    versions = {name: backend.version for name, backend in night.backends.items()}
    return Point(night.runs[0].manifest.started, {n: _in_order(c) for n, c in counts.items()}, findings, versions)


def _in_order(counts: Counter[Verdict]) -> dict[Verdict, int]:
    return {verdict: counts[verdict] for verdict in Verdict if counts[verdict]}


def _findings(night: Night) -> Iterator[list[Finding]]:
    """Those of each search."""
    elsewhere = {run.manifest.id: run.folder.elsewhere() for run in night.runs}
    for part in night.parts.values():
        attempts, columns = elsewhere[part.run.manifest.id], part.run.columns
        yield [
            replace(
                part.as_shown(f), elsewhere={columns.get(n, n): a for n, a in attempts.get(f.id, f.elsewhere).items()}
            )
            for f in part.findings
        ]


def _entry(unit: Unit, result: UnitResult) -> Entry:
    cells: dict[tuple[int, str], Cell] = {}
    for (version, dtype, verdict), tally in sorted(result.tallies.items()):
        cell = cells.setdefault((version, dtype), Cell(version, dtype, {}, 0))
        cell.verdicts[verdict], cell.worst = tally.cases, max(cell.worst, tally.worst)
    conclusion = result.conclusion
    return Entry(
        op=unit.op,
        backend=unit.backend,
        suite=unit.suite,
        finished=conclusion is not None,
        out_of_time=conclusion.out_of_time if conclusion else False,
        verdicts=_in_order(result.counts),
        cells=list(cells.values()),
        rules=conclusion.rules if conclusion else [],
        findings=[],
        notes=dict(result.notes),
        faults=conclusion.faults if conclusion else {},
    )


def _not_seen(night: Night, matrix: list[Entry], findings: list[Finding]) -> list[KnownIssue]:
    """Known issues that were searched for, and that no case met."""
    seen = {finding.issue for finding in findings}
    searched: dict[str, dict[str, str]] = defaultdict(dict)
    for entry, part in zip(matrix, night.parts.values(), strict=True):
        for op in (entry.op.casefold(), "*") if entry.finished and entry.verdicts and not entry.out_of_time else ():
            searched[op][part.unit.backend] = night.backends[entry.backend].version
    return [
        issue
        for issue in dict.fromkeys(issue for run in night.runs for issue in run.manifest.known)
        if issue.place not in seen
        and (not issue.is_of_graphs or any(entry.suite == GRAPHS for entry in matrix))
        and any(issue.applies_to(*backend) for op in issue.op for backend in searched[op.casefold()].items())
    ]
