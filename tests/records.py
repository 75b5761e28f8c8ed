"""Writes run folders from plain descriptions, for the tests of what reads them."""

import itertools
from collections import Counter

from epconform.reports.records import BackendInfo, Batch, Conclusion, Finding, Manifest, Tally, Unit
from epconform.reports.run import RunFolder
from epconform.reports.verdicts import BY_LETTER, Verdict

_ids = itertools.count()


def ids(*numbers):
    return "".join(f"{number:016x}" for number in numbers)


def finding(name="f", **changes):
    given = {"backend": "cpu", "ops": ["Add"], "verdict": Verdict.WRONG, "rule": "rank == 3", "known": False}
    given |= {"case_id": ids(999), "message": "output 0 differs", "description": "Add-14()", "hits": 1, "sampled": 1}
    return Finding(id=name, case=f"findings/{name}", **given | changes)


def write_run(path, searches, day=1, shard=None, device="box", version="1.0", **backend):
    """`searches` maps (backend, op[, suite]) to verdict letters for the cases 0, 1, ... and a conclusion or None."""
    names = dict.fromkeys(key[0] for key in searches)
    manifest = Manifest(
        id=str(next(_ids)),
        epconform="0.1.0",
        started=f"2030-01-{day:02}T02:00:00+00:00",
        seed=0,
        shard=shard,
        backends=[BackendInfo(name=n, provider="P", runtime_version=version, device=device, **backend) for n in names],
        units=[Unit(*key) for key in searches],
    )
    (run := RunFolder(path)).claim(manifest)
    for key, search in searches.items():
        letters, conclusion = (search, Conclusion()) if isinstance(search, str) else search
        tallies = [Tally(14, "float32", BY_LETTER[letter], n, 0.25) for letter, n in Counter(letters).items()]
        run.append(
            Unit(*key), Batch(ids=ids(*range(len(letters))), verdicts=letters, graphs=1, seconds=1, tallies=tallies)
        )
        if conclusion:
            conclusion.cases = len(letters)
            run.conclude(Unit(*key), conclusion)
            for found in conclusion.findings:
                (path / found.case).mkdir(parents=True)
                (path / found.case / "model.onnx").touch()
    return path
