"""The support matrix and the findings, for a terminal."""

import re
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from .records import GRAPHS, BackendInfo, Finding
from .summary import Entry, Summary
from .verdicts import Verdict

BACKENDS_ACROSS = 4


def plain(text: str) -> str:
    """A provider's words without the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def console(stderr: bool = False) -> Console:
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not made.is_terminal:
        made.width = 200
    return made


def backend_line(backend: BackendInfo) -> str:
    parts = [f"onnxruntime {backend.runtime_version}"]
    parts += [f"plugin {backend.plugin_version}"] if backend.plugin_version else []
    parts += [backend.device + (f" ({backend.emulation})" if backend.emulation else "")]
    parts += [f"latitude: {backend.latitude}"] if backend.latitude else []
    return "; ".join([*parts, *backend.remarks])


def show(summary: Summary, run: Path, out: Console) -> None:
    for backend in summary.backends:
        out.print(Text.assemble((plain(backend.name), "bold"), ": ", plain(backend_line(backend))))
    for name, reason in summary.not_run.items():
        out.print(plain(f"{name}: not run: {reason}"), style="dim")
    names = [backend.name for backend in summary.backends]
    for start in range(0, len(names), BACKENDS_ACROSS):
        out.print(_matrix(summary, names[start : start + BACKENDS_ACROSS]), soft_wrap=False)
    for finding in summary.findings:
        out.print(_finding(finding, run))
    for issue in summary.known_not_seen:
        out.print(plain(f"known issue that no case met: {issue.place} ({', '.join(issue.op)}: {issue.when})"))
    for entry in summary.matrix:
        for fault, count in entry.faults.items():
            out.print(plain(f"epconform's own fault cost {count} {entry.op} cases: {fault}"), style="yellow")
    out.print(closing_line(summary, run), style="bold")


def closing_line(summary: Summary, run: Path) -> str:
    totals, known = summary.totals, sum(finding.known for finding in summary.findings)
    unfinished = sum(not entry.finished for entry in summary.matrix)
    state = f"UNFINISHED: {unfinished} of {len(summary.matrix)} searches did not end. " if unfinished else ""
    return (
        f"{state}{totals.cases:,} cases on {totals.graphs:,} graphs in {totals.seconds:.1f} s of search, "
        f"seed {summary.seed}. Findings: {len(summary.findings) - known} new, {known} known. Saved in {run}"
    )


def _matrix(summary: Summary, backends: list[str]) -> Table:
    table = Table("operator", *map(plain, backends), box=box.SIMPLE_HEAD, show_edge=False)
    entries = {(entry.suite, entry.op, entry.backend): entry for entry in summary.matrix}
    for suite, op in dict.fromkeys(key[:2] for key in entries):
        label = Text(plain(op) + (" in graphs" if suite == GRAPHS else ""))
        table.add_row(label, *(_cell(entries.get((suite, op, name))) for name in backends))
    return table


def _cell(entry: Entry | None) -> Text:
    if not entry or not entry.verdicts:
        return Text("not run", "dim")
    parts = [
        Text(f"{count} {verdict}", "red" if verdict.failed else "green" if verdict is Verdict.PASS else "dim")
        for verdict, count in entry.verdicts.items()
    ]
    return Text(", ").join(parts + ([] if entry.finished else [Text("unfinished", "yellow")]))


def headline(finding: Finding) -> str:
    when = "always" if finding.rule == "always" else f"when {finding.rule}"
    flaky = ", flaky" if finding.flaky else ""
    evidence = f"{finding.hits} of {finding.sampled}{flaky}"
    return f"{' + '.join(finding.ops)} on {finding.backend}: {finding.verdict} {when} ({evidence})"


def _finding(finding: Finding, run: Path) -> Text:
    if finding.known:
        return Text(plain(f"known  {headline(finding)}"), "dim")
    details = [finding.description, *finding.message.splitlines()[:3], str(run / finding.case)]
    body = "".join(f"\n       {line}" for line in details)
    return Text.assemble(("NEW    ", "bold red"), (plain(headline(finding)), "bold"), plain(body))
