"""How the time, memory and page size of `epconform report` grow with the number of cases.

The runs are synthetic, and as wide as real ones: 210 operators on five backends, with rules, findings and a baseline.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from epconform.reports.records import (
    Attempt,
    BackendInfo,
    Batch,
    Conclusion,
    Finding,
    Manifest,
    Picture,
    Rule,
    Tally,
    Trace,
    Unit,
    Vertex,
    Witness,
)
from epconform.reports.run import RunFolder
from epconform.reports.verdicts import LETTERS, Verdict

BACKENDS, OPS, BATCH = [f"backend-{at}" for at in range(5)], [f"Operator{at}" for at in range(210)], 384
CELLS = [(version, f"dtype{at}") for version in (7, 13, 19, 23) for at in range(16)]


def write_search(run: RunFolder, unit: Unit, cases: int) -> None:
    rng, failing = random.Random(unit.test_name), list[str]()
    fates = [*rng.choices([Verdict.PASS, Verdict.UNSUPPORTED], k=len(CELLS) - 1), Verdict.WRONG]
    for start in range(0, cases, BATCH):
        drawn = rng.choices(range(len(CELLS)), k=min(BATCH, cases - start))
        ids = rng.randbytes(8 * len(drawn)).hex()
        failing += [ids[16 * at : 16 * at + 16] for at, cell in enumerate(drawn) if fates[cell].failed]
        tallies = [Tally(*CELLS[cell], fates[cell], count, rng.random()) for cell, count in Counter(drawn).items()]
        letters = "".join(LETTERS[fates[cell]] for cell in drawn)
        run.append(unit, Batch(ids=ids, verdicts=letters, graphs=len(drawn) // 4, seconds=0.1, tallies=tallies))
    name, rule = f"{unit.backend}-{unit.op}-wrong", "dtype == dtype15 and version >= 23"
    finding = Finding(
        id=name,
        backend=unit.backend,
        ops=[unit.op],
        verdict=Verdict.WRONG,
        rule=rule,
        known=False,
        case=f"findings/{name}",
        case_id=rng.randbytes(8).hex(),
        message="output 0[0, 4] is 0.333333343, expected 0.111111111 (8 of 48 elements differ)",
        description=f"{unit.op}-23(float32[4, 12], const float32[12], axis=1)",
        hits=len(failing),
        sampled=len(failing),
        picture=Picture(
            output="y", shape=[4, 12], rows=["..........xx"] * 4, block=(1, 1), examples=[("[0]", "1", "2")] * 6
        ),
        graph=[
            Vertex("input", "x", "float32[4, 12]"),
            Vertex("node", unit.op, "axis=1", [0]),
            Vertex("output", "y", "", [1]),
        ],
        elsewhere={backend: Attempt(Verdict.PASS) for backend in BACKENDS},
    )
    conclusion = Conclusion(
        cases=cases,
        rules=[Rule(verdict=Verdict.UNSUPPORTED, condition=f"rank == {rank}", hits=9, sampled=9) for rank in (0, 5, 6)],
        findings=[finding],
        traces={name: Trace(cases="".join(failing[:400]))},
        witnesses=[Witness(rng.randbytes(8).hex(), fate, *cell) for cell, fate in zip(CELLS, fates, strict=True)],
    )
    run.conclude(unit, conclusion)


def write_run(run: RunFolder, cases: int) -> None:
    units = [Unit(backend, op) for backend in BACKENDS for op in OPS]
    backends = [BackendInfo(name=name, provider=name, runtime_version="1.0") for name in BACKENDS]
    run.claim(Manifest(id="run", epconform="", started="2030-01-01T00:00", seed=0, backends=backends, units=units))
    for unit in units:
        write_search(run, unit, -(-cases // len(units)))


def measure(run: Path, *options: str) -> tuple[float, float, float]:
    """Seconds, seconds of CPU, and the most megabytes of memory that were seen."""
    began, command = time.perf_counter(), [sys.executable, "-m", "epconform.harness", "report", str(run), *options]
    process, cpu, memory = psutil.Popen(command, stdout=subprocess.DEVNULL), 0.0, 0
    while process.poll() is None:
        with suppress(psutil.Error):
            cpu, memory = sum(process.cpu_times()[:2]), max(memory, process.memory_info().rss)
        time.sleep(0.01)
    if process.returncode not in (0, 1):
        raise SystemExit(f"the report failed with status {process.returncode}")
    return time.perf_counter() - began, cpu, memory / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=5_000_000)
    most = parser.parse_args().cases
    print(f"{'cases':>10} {'baseline':>9} {'seconds':>8} {'CPU':>6} {'memory MB':>10} {'page MB':>8}")
    spent = []
    for cases in (most // 10, most):
        with tempfile.TemporaryDirectory() as folder:
            write_run(RunFolder(run := Path(folder)), cases)
            # Against itself, every case has a counterpart, which is the most work that a comparison can be.
            for options in ((), ("--baseline", folder)):
                seconds, cpu, memory = measure(run, *options)
                page = (run / "report.html").stat().st_size / 1e6
                print(f"{cases:>10,} {bool(options)!s:>9} {seconds:>8.1f} {cpu:>6.1f} {memory:>10.0f} {page:>8.1f}")
            spent.append(cpu)
    print(f"ten times the cases cost {spent[1] / spent[0]:.1f} times the CPU time")


if __name__ == "__main__":
    main()
