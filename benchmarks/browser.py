"""Cases a second on each browser backend, against one `evaluate` and one InferenceSession per case.

python benchmarks/browser.py [BACKEND ...]
python benchmarks/browser.py --memory [BACKEND ...]
"""

import itertools
import json
import sys
from base64 import b64encode
from contextlib import closing

import numpy as np
import psutil
from measuring import cpu_seconds, rate_on
from msgspec.structs import replace

from epconform.cases.generation import generate
from epconform.harness.backends.catalog import BUILT_IN
from epconform.harness.backends.starting import start
from epconform.harness.judging.judge import compare
from epconform.harness.judging.runner import Runner
from epconform.harness.judging.trials import prepare
from epconform.harness.workers.page import FLAGS, bundle_of, from_page, session_options, to_page
from epconform.harness.workers.protocol import UNOPTIMIZED
from epconform.harness.workers.relay import Browser

RELEASE, OP = "1.31.1", "Add"
WARM_UP, PLAIN_CASES, CASES = 1000, 300, 3000
MEMORY_STEPS, MEMORY_CASES = 10, 2000

ONE_CASE = """async ([model, options, feed]) => {
  let session;
  try {
    session = await ort.InferenceSession.create(fromBase64(model), options);
    const results = await session.run(Object.fromEntries(Object.entries(feed).map(([k, v]) => [k, toTensor(v)])));
    return Object.values(results).map(fromTensor);
  } catch {
    return null;
  } finally {
    await session?.release();
  }
}"""


def plain_rate(runner: Runner) -> float:
    """The same generator, reference and judge. It proves no placement, and keeps no session between cases."""
    backend = runner.backend
    browser = Browser(backend.browser or "", FLAGS, backend.dist or "")
    setup = {"script": bundle_of(backend).name, "folder": browser.open()["address"], "logLevel": "warning"}
    browser.steps(json.dumps([["start", setup]]).encode())
    options = session_options(backend, UNOPTIMIZED, strict=backend.web_provider != "wasm")
    cases = (case.only(at) for case in generate(OP, 1) for at in range(len(case.datasets)))

    def judge(count: int) -> None:
        for case in itertools.islice(cases, count):
            trial = prepare(case, runner.latitude)
            job = runner.job([trial], UNOPTIMIZED)
            if not job.raw_outputs:
                feed = {name: to_page(data) for name, data in job.feeds[0].items()}
                outputs = browser.page.evaluate(ONE_CASE, [b64encode(job.model).decode(), options, feed])
                with np.errstate(all="ignore"):
                    compare(trial.expected[0], [from_page(*output) for output in outputs or []])

    judge(PLAIN_CASES // 3)
    began = cpu_seconds()
    judge(PLAIN_CASES)
    seconds = cpu_seconds() - began
    browser.browser.close()
    browser.playwright.stop()
    return PLAIN_CASES / seconds


def speed(runner: Runner) -> str:
    rate_on(runner, OP, WARM_UP, seed=0)
    ours = rate_on(runner, OP, CASES, seed=1).cases
    runner.close()
    plain = plain_rate(runner)
    return f"plain {plain:4.0f}/s   epconform {ours:5.0f}/s   {ours / plain:4.1f}x"


def memory(runner: Runner) -> str:
    me, sizes = psutil.Process(), []
    for seed in range(MEMORY_STEPS):
        rate_on(runner, OP, MEMORY_CASES, seed)
        sizes.append(sum(process.memory_info().rss for process in (me, *me.children(recursive=True))) >> 20)
    return f"MiB after each {MEMORY_CASES} cases: {' '.join(map(str, sizes))}"


def main(arguments: list[str]) -> None:
    measure = memory if "--memory" in arguments else speed
    names = [name for name in arguments if name != "--memory"] or [n for n, b in BUILT_IN.items() if b.web_provider]
    for name in names:
        with closing(start(replace(BUILT_IN[name], name=f"{name}@{RELEASE}"), install=True)) as runner:
            print(f"{name:<12}{measure(runner)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
