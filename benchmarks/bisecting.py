"""Bisects a folder of cases over every release of onnxruntime, with a cold cache and then a warm one.

python benchmarks/bisecting.py CASES [--warm-only] [-j N]

If CASES has an index.json that lists each case's `slug` and `transitions`, the answers are compared with it.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from commands import measured


def regressions_and_fixes(transitions: list[dict[str, str]]) -> list[tuple[str, str, str]]:
    return [(t["change"], t["before"], t["at"]) for t in transitions if t["change"] in ("regressed", "fixed")]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--warm-only", action="store_true", help="use your own cache, and skip the cold run")
    parser.add_argument("-j", default="2")
    options = parser.parse_args()
    cases = sorted(model.parent for model in options.cases.glob("*/model.onnx"))
    if len(cases) < 2:
        parser.error(f"{options.cases} must hold two or more backend-test folders")
    with tempfile.TemporaryDirectory() as scratch:
        env = {} if options.warm_only else {"EPCONFORM_CACHE": f"{scratch}/own", "UV_CACHE_DIR": f"{scratch}/uv"}
        runs = {"all cases, cold": cases, "all cases, warm": cases, "one case, warm": cases[:1]}
        answers = {}
        for label, chosen in list(runs.items())[options.warm_only :]:
            answers[label], cost = measured(["bisect", *chosen, "--json", "-j", options.j], env)
            print(f"{label:<16} {cost}")
    if not (index := options.cases / "index.json").exists():
        return 0
    expected = {entry["slug"]: regressions_and_fixes(entry["transitions"]) for entry in json.loads(index.read_text())}
    found = {Path(one["case"]).name: regressions_and_fixes(one["transitions"]) for one in answers["all cases, warm"]}
    differing = [slug for slug in expected if found.get(slug) != expected[slug]]
    for slug in differing:
        print(f"{slug}: found {found.get(slug)}, expected {expected[slug]}")
    print(f"{len(expected) - len(differing)} of {len(expected)} cases have exactly the transitions of index.json")
    return int(bool(differing))


if __name__ == "__main__":
    sys.exit(main())
