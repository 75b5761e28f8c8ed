"""The conformance tests as pytest collects and runs them, in the main process or in an xdist worker."""

import io
import shutil
import tempfile
import time
import zipfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn, Self

import msgspec
import pytest
from filelock import FileLock, Timeout

from ..reports.errors import EpconformError, Unavailable
from ..reports.files import slug
from ..reports.records import Conclusion, Finding, Unit
from ..reports.run import RunFolder
from ..reports.terminal import headline, plain
from ..reports.verdicts import Verdict
from .backends.cache import cache_folder
from .backends.starting import start
from .extensions import load_extensions
from .plan import Plan
from .runner import Runner
from .search import Budget, Search

COLLECTOR = "epconform"


class Tests:
    """Adds a test for each unit of the plan, and holds the backends that they share."""

    def __init__(self, plan: Plan, runners: dict[str, Runner]) -> None:
        self.plan, self._runners = plan, runners
        self._share = self._credit = 0.0

    @classmethod
    def from_json(cls, text: str) -> Self:
        plan = msgspec.json.decode(text, type=Plan)
        load_extensions(plan.plugins)
        return cls(plan, {})

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        report = yield
        if isinstance(collector, pytest.Session):
            report.result.append(_Suite.from_parent(collector, name=COLLECTOR, nodeid=COLLECTOR, tests=self))
        return report

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        selected = sum(isinstance(item, _Test) for item in session.items)
        workers = getattr(session.config, "workerinput", {}).get("workercount", 1)
        self._share = (self.plan.time or 0) / max(1, -(-selected // workers))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: Any) -> Generator[None, Any, Any]:
        report = yield
        if isinstance(item, _Test) and call.when == "call":
            report.epconform = item.attached
        return report

    def pytest_sessionfinish(self) -> None:
        for runner in self._runners.values():
            runner.close()

    def search(self, unit: Unit, run: RunFolder) -> Conclusion:
        plan = self.plan
        shutil.rmtree(run.of(unit), ignore_errors=True)  # another plugin may run a test twice
        with self._runner(unit.backend) as runner:
            search = Search(unit, runner, run, plan.manifest.seed, plan.manifest.known)
            # What one search leaves of its share of the time, or overdraws, passes to the next.
            self._credit += self._share
            search.explore(Budget(plan.cases, plan.time and self._credit), plan.pinned)
            self._credit -= search.seconds
            return search.conclude()

    @contextmanager
    def _runner(self, name: str) -> Iterator[Runner]:
        for other, runner in self._runners.items():
            if other != name:
                runner.close()
        backend = self.plan.backends[name]
        with _turn(f"{self.plan.manifest.id}-{slug(name)}", backend.jobs):
            if name not in self._runners:
                self._runners[name] = start(backend, self.plan.install)
            try:
                yield self._runners[name]
            finally:
                if backend.jobs:  # the next holder of this turn needs the device
                    self._runners[name].close()


@contextmanager
def _turn(name: str, jobs: int | None) -> Iterator[None]:
    """Waits until fewer than `jobs` processes of this machine are using the backend."""
    locks = [FileLock(cache_folder("scratch") / f"{name}-{slot}.lock") for slot in range(jobs or 0)]
    while locks:
        for lock in locks:
            try:
                lock.acquire(blocking=False)
            except Timeout:
                continue
            try:
                yield
            finally:
                lock.release()
            return
        time.sleep(0.05)
    yield


class _Suite(pytest.Collector):
    def __init__(self, *, tests: Tests, **named: Any) -> None:
        super().__init__(**named)
        self.tests = tests

    def collect(self) -> list[pytest.Item]:
        units = self.tests.plan.manifest.units
        return [_Test.from_parent(self, name=unit.test_name, unit=unit, tests=self.tests) for unit in units]


class _Test(pytest.Item):
    def __init__(self, *, unit: Unit, tests: Tests, **named: Any) -> None:
        super().__init__(**named)
        self.unit, self.tests = unit, tests
        self.add_marker("epconform")
        self.attached: dict[str, Any] = {}  # travels to the controller on the test's report

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.config.rootpath / COLLECTOR, 0, self.name

    def runtest(self) -> None:
        try:
            with self._run_folder() as run:
                conclusion = self.tests.search(self.unit, run)
                counts = run.result(self.unit).counts
                new = [self._failure(finding, run) for finding in conclusion.findings if not finding.known]
        except OSError as error:
            self._give_up(Unavailable(f"cannot write {error.filename or 'the results'}: {error.strerror}"))
        except EpconformError as error:
            self._give_up(error)
        self.attached |= {"cases": counts.total(), "new": len(new)}
        if new:
            pytest.fail("\n\n".join(new), pytrace=False)
        if conclusion.findings:
            pytest.xfail("; ".join(dict.fromkeys(finding.reason for finding in conclusion.findings)))
        if not counts[Verdict.PASS]:
            reasons = [rule.reason for rule in conclusion.rules] or ["nothing could be checked"]
            pytest.skip(plain(f"unsupported: {reasons[0]}" if counts[Verdict.UNSUPPORTED] else reasons[0]))

    def _give_up(self, error: EpconformError) -> NoReturn:
        self.attached |= {"error": str(error), "status": error.status}
        pytest.fail(str(error), pytrace=False)

    @contextmanager
    def _run_folder(self) -> Iterator[RunFolder]:
        """The run's own folder or, on another machine, one whose content is sent back."""
        shared = RunFolder(Path(self.tests.plan.out))
        if (shared.path / "run.json").is_file() and shared.manifest().id == self.tests.plan.manifest.id:
            yield shared
            return
        with tempfile.TemporaryDirectory(dir=cache_folder("scratch")) as folder:
            try:
                yield RunFolder(Path(folder))
            finally:
                with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
                    for path in Path(folder).rglob("*"):
                        archive.write(path, path.relative_to(folder))
                self.attached["files"] = content.getvalue()

    def _failure(self, finding: Finding, run: RunFolder) -> str:
        report = (run.path / finding.case / "report.md").read_text("utf-8")
        case = report.partition("The model:")[2].partition("### Environment")[0]
        shown = "\n".join(line for line in case.splitlines() if not line.startswith("```")).strip()
        replay = f"epconform replay {Path(self.tests.plan.out, finding.case)} --backend {finding.backend}"
        return plain(f"{headline(finding)}\n{finding.message}\n\n{shown}\n\nReplay: {replay}")
