"""`epconform run` as a front on pytest: the same tests, with a progress bar in place of pytest's output."""

import io
import os
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

import pytest
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ..reports.errors import BadInput, EpconformError
from ..reports.summary import Summary
from ..reports.terminal import console
from .controller import Controller
from .settings import Settings

UNITS_PER_JOB = 6  # fewer are not worth another process's start


class Interrupted(EpconformError):
    status = 130


class OwnFault(EpconformError):
    status = 70


class _Progress:
    def __init__(self, bar: Progress, total: int) -> None:
        self._bar, self._task = bar, bar.add_task("starting", total=total)
        self._cases = self._new = 0
        self.own_faults: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        attached = getattr(report, "epconform", {})
        self._cases += attached.get("cases", 0)
        self._new += attached.get("new", 0)
        if report.failed and not attached.keys() & {"cases", "error"}:
            self.own_faults.append(f"{report.nodeid}: {report.longreprtext}")
        status = f"{report.nodeid.partition('[')[2][:-1]}: {self._cases:,} cases, {self._new} new findings"
        self._bar.update(self._task, description=status, advance=report.when == "teardown")


def run(settings: Settings, jobs: int | None, tx: Sequence[str]) -> tuple[Summary, Path, EpconformError | None]:
    """The summary of what was finished, its folder, and what cut the run short, if anything did."""
    controller = Controller()
    units = len(controller.prepare(settings).manifest.units)
    assert controller.folder
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    jobs = min(jobs or min(cores, 8, units // UNITS_PER_JOB), units)
    # Nothing of the surrounding project takes part: no conftest.py, no settings, no other plugin.
    empty = controller.folder.path.absolute() / "results"
    arguments = [str(empty), "--rootdir", str(empty), "-c", os.devnull, "--noconftest", "--ignore-glob=*"]
    arguments += ["--disable-plugin-autoload", "-p", "epconform.harness.plugin", "-p", "no:cacheprovider"]
    arguments += [
        "-p",
        "no:logging",
        "-p",
        "no:faulthandler",
        "--capture=no",
        "--assert=plain",
        "--tb=short",
        "-q",
    ]
    if tx or jobs > 1:
        workers = [part for spec in tx for part in ("--tx", spec)] or ["-n", str(jobs)]
        arguments += ["-p", "xdist.plugin", "--dist", "load", "--maxschedchunk", "1", *workers]
    for name in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS"):
        os.environ.pop(name, None)
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    out = console(stderr=True)
    bar = Progress(*columns, console=out, transient=True, disable=not out.is_terminal, redirect_stdout=False)
    with bar, redirect_stdout(said := io.StringIO()):
        progress = _Progress(bar, units)
        status = pytest.main(arguments, plugins=[controller, progress])
    if controller.summary is None or status in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR):
        raise OwnFault(f"pytest could not run the tests: {said.getvalue().strip().splitlines()[-1:]}")
    error = controller.error
    if status == pytest.ExitCode.INTERRUPTED:
        error = Interrupted("interrupted; what was finished is saved")
    elif progress.own_faults:
        error = error or OwnFault("a fault in epconform itself, or a lost process:\n" + progress.own_faults[0])
    elif not controller.summary.totals.cases:
        error = error or BadInput("no case ran")
    return controller.summary, controller.folder.path, error
