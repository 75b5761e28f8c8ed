"""What a run stores. docs/formats.md describes the files; a change to these types is a change of format."""

from msgspec import Struct

from .known import KnownIssue
from .verdicts import Verdict

FORMAT = 1
GRAPHS = "graphs"  # the suite of whole graphs; the other is "ops"


class BackendInfo(Struct, frozen=True, kw_only=True):
    name: str
    provider: str
    runtime_version: str
    plugin_version: str | None = None
    library_hash: str = ""
    device: str = ""
    emulation: str = ""  # "simulator" or "software adapter"
    options: dict[str, str] = {}
    latitude: str = ""
    latitude_source: str = ""
    remarks: list[str] = []

    @property
    def version(self) -> str:
        """Of the package that carries the provider."""
        return self.plugin_version or self.runtime_version


class Unit(Struct, frozen=True, order=True):
    """One search, which is one pytest test."""

    backend: str
    op: str
    suite: str = "ops"

    @property
    def test_name(self) -> str:
        return f"test_{'graph' if self.suite == GRAPHS else 'op'}[{self.op}-{self.backend}]"


class Manifest(Struct, kw_only=True):
    """run.json: what was asked for. It is written before any case runs."""

    format: int = FORMAT
    id: str
    epconform: str
    started: str
    seed: int
    shard: tuple[int, int] | None = None
    backends: list[BackendInfo]
    not_run: dict[str, str] = {}  # backend: why it cannot run here
    units: list[Unit]
    known: list[KnownIssue] = []


class Tally(Struct, array_like=True):
    version: int
    dtype: str
    verdict: Verdict
    cases: int
    worst: float  # the largest error, as a multiple of its bound


class Batch(Struct, kw_only=True):
    """A line of cases.jsonl: some cases, written as soon as they are judged."""

    ids: str  # 16 hexadecimal digits for each case
    verdicts: str  # a letter for each case
    graphs: int
    seconds: float
    tallies: list[Tally]
    notes: dict[str, int] = {}


class Rule(Struct, kw_only=True):
    verdict: Verdict
    condition: str | None  # None: the cases that no rule explains
    hits: int  # of the sampled cases that meet the condition, how many got the verdict
    sampled: int
    reason: str = ""


class Finding(Struct, kw_only=True):
    id: str
    backend: str
    ops: list[str]
    verdict: Verdict
    rule: str
    known: bool
    case: str  # a folder, relative to the run
    case_id: str
    message: str
    description: str  # the minimal case in one line
    hits: int
    sampled: int
    pinned: list[str] = []  # the pinned cases that fail for this cause
    flaky: bool = False
    level: str = ""  # of a graph: the lowest optimization level at which it fails
    optimizers: list[str] = []  # of a graph: those whose removal cures it
    issue: str = ""  # the place of the known issue
    reason: str = ""
    link: str = ""


class Conclusion(Struct, kw_only=True):
    """conclusion.json: what a finished search makes of its cases."""

    rules: list[Rule] = []
    findings: list[Finding] = []
    faults: dict[str, int] = {}  # epconform's own exceptions, and how many cases each cost
