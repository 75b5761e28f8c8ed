"""Stores a check as an ordinary run. Only a reproducer's own files ever hold a value of the user's."""

import uuid
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from msgspec.structs import replace

from ...cases.case import arrays_in
from ...reference.dtypes import NAMES
from ...reports.files import short_hash, slug
from ...reports.nights import load_nights
from ...reports.publishing import publish
from ...reports.records import MODEL, Conclusion, Finding, Manifest, Unit
from ...reports.run import RunFolder
from ...reports.summary import Summary, summary_of
from ...reports.wording import backend_line, headline
from ..files.reproducer import describe, write_finding
from ..judging.runner import Runner
from ..judging.trials import Result
from ..running.plan import claim_folder
from ..searching.pictures import graph_of, picture_of
from ..searching.search import batch_of
from .account import Account, Fault
from .disguise import without_values


def record(out: Path | None, checks: Sequence[tuple[Account, Runner]], seed: int) -> tuple[RunFolder, Summary]:
    results: dict[Unit, list[Result]] = defaultdict(list)
    for account, _ in checks:
        for row in account.rows:
            if row.part:
                results[Unit(account.info.name, row.op, MODEL)].append(row.result)
    manifest = Manifest(
        id=uuid.uuid4().hex,
        epconform=version("epconform"),
        started=datetime.now(UTC).isoformat(timespec="milliseconds"),
        seed=seed,
        backends=[account.info for account, _ in checks],
        units=sorted(results),
    )
    run = claim_folder(out, manifest)
    for account, runner in checks:
        findings = [_finding(run.path, fault, runner) for fault in account.faults]
        for unit in (unit for unit in results if unit.backend == account.info.name):
            share = account.seconds * len(results[unit]) / len(account.rows)
            run.append(unit, batch_of(results[unit], len(results[unit]), share))
            rules = [group.rule for group in account.groups if group.rows[0].op == unit.op]
            own = [finding for finding in findings if finding.ops[0] == unit.op]
            run.conclude(unit, Conclusion(cases=len(results[unit]), rules=rules, findings=own))
    (night,) = load_nights([run.path])
    publish(summary := summary_of(night), night, None)
    return run, summary


def _finding(run: Path, fault: Fault, runner: Runner) -> Finding:
    result, private, backend = fault.disguise.result, fault.disguise.private, runner.backend.name
    flaky = not result.verdict.failed
    verdict = fault.rule.verdict if flaky else result.verdict
    name = slug(f"{backend}-{result.case.ops[0]}-{verdict}-{short_hash(' '.join(fault.nodes))}")
    nodes = ", ".join(fault.nodes[:8]) + f" and {len(fault.nodes) - 8} more" * (len(fault.nodes) > 8)
    picture = picture_of(result)
    finding = Finding(
        id=name,
        backend=backend,
        ops=result.case.ops,
        verdict=verdict,
        rule=fault.rule.condition or "unexplained",
        known=False,
        case=f"findings/{name}",
        case_id=result.id,
        message=without_values(result.judgement) if private else result.message,
        description=f"at {nodes}: {_outline(result) if private else describe(result)}",
        hits=fault.rule.hits,
        sampled=fault.rule.sampled,
        flaky=flaky,
        level=fault.blame.level if fault.blame else "",
        optimizers=fault.blame.optimizers if fault.blame else [],
        picture=replace(picture, examples=[]) if picture and private else picture,
        graph=[replace(v, detail="") if private and v.kind == "node" else v for v in graph_of(result)],
    )
    write_finding(run / finding.case, finding, result, runner, fault.options)
    if private:  # that text is meant to be pasted in public
        lines = [headline(finding), finding.description, finding.message, backend_line(runner.info)]
        text = "\n".join(lines).replace("```", "'''")
        warning = "The other files of this folder hold values of your model or its inputs. Share them with care."
        (run / finding.case / "report.md").write_text(f"```text\n{text}\n```\n\n{warning}\n", "utf-8")
    return finding


def _outline(result: Result) -> str:
    data = result.case.datasets[0].inputs | result.case.graph.constants
    operands = [f"{NAMES[array.dtype]}{list(array.shape)}" for item in data.values() for array in arrays_in(item)]
    return f"{' + '.join(result.case.ops)} of {', '.join(operands[:12])}. PRIVATE: the reproducer holds your values"
