"""The main pytest process's part in a run: it owns the run's folder and writes the summary."""

import io
import shutil
import zipfile
from collections.abc import Sequence
from typing import Any

import msgspec
import pytest

from ..reports.errors import BadInput, EpconformError, Unavailable
from ..reports.run import RunFolder
from ..reports.summary import Summary, summarize, write_summary
from ..reports.terminal import closing_line, plain
from .plan import Plan, claim_folder, make_plan
from .settings import Settings
from .testing import COLLECTOR, Tests


class Controller:
    """After the session, `summary` has the results and `error` whatever kept the run from giving them."""

    def __init__(self) -> None:
        self.summary: Summary | None = None
        self.error: EpconformError | None = None
        self.folder: RunFolder | None = None

    def prepare(self, settings: Settings, collect_only: bool = False) -> Plan:
        self.plan, self._runners = make_plan(settings)
        if not collect_only:
            self.folder = claim_folder(settings.out, self.plan.manifest)
            self.plan.out = str(self.folder.path.absolute())
        return self.plan

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        if session.config.pluginmanager.has_plugin("dsession"):
            for runner in self._runners.values():
                runner.close()
        else:
            session.config.pluginmanager.register(Tests(self.plan, self._runners))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["epconform"] = msgspec.json.encode(self.plan).decode()

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._keep_selected(ids)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._keep_selected([item.nodeid for item in session.items])

    def _keep_selected(self, ids: Sequence[str]) -> None:
        manifest, selected = self.plan.manifest, set(ids)
        if self.folder:
            units = [unit for unit in manifest.units if f"{COLLECTOR}::{unit.test_name}" in selected]
            self.folder.write_manifest(msgspec.structs.replace(manifest, units=units))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        attached = getattr(report, "epconform", {})
        if self.folder and "files" in attached:
            zipfile.ZipFile(io.BytesIO(attached.pop("files"))).extractall(self.folder.path)
        if "error" in attached:
            kind = Unavailable if attached["status"] == Unavailable.status else BadInput
            self.error = self.error or kind(attached["error"])

    def pytest_sessionfinish(self) -> None:
        if not self.folder:
            return
        try:
            self.summary = write_summary(self.folder)
        except OSError as error:
            self.error = self.error or Unavailable(f"cannot write to {self.folder.path}: {error.strerror}")
            self.summary = summarize(self.folder)


class PytestController(Controller):
    """For `pytest --epconform`: problems end the session, and the summary joins pytest's own."""

    def __init__(self, typed: dict[str, Any]) -> None:
        super().__init__()
        self._typed = typed

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        try:
            self.prepare(Settings.parse(self._typed, "--epconform-"), bool(session.config.getoption("collectonly")))
        except EpconformError as error:
            pytest.exit(f"epconform: {error}", error.status)
        super().pytest_sessionstart(session)

    def pytest_sessionfinish(self) -> None:
        super().pytest_sessionfinish()
        if not self.folder or not self.summary:
            return
        if not self.summary.matrix:  # every conformance test was deselected
            shutil.rmtree(self.folder.path)
            self.summary = None
        elif not self.summary.totals.cases and self._session.exitstatus == pytest.ExitCode.OK:
            self.error = BadInput("no case ran")
        if self.error:
            self._session.exitstatus = self.error.status

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self.folder or not self.summary:
            return
        terminalreporter.section("epconform")
        lines = [f"{name}: not run: {reason}" for name, reason in self.summary.not_run.items()]
        lines += [f"known issue that no case met: {issue.place}" for issue in self.summary.known_not_seen]
        lines += [
            closing_line(self.summary, self.folder.path),
            *([f"epconform: {self.error}"] if self.error else []),
        ]
        for line in lines:
            terminalreporter.line(plain(line))
