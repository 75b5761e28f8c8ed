import json

import pytest
from support import ROOT, epconform, write_planted_config

from epconform.reports.errors import BadInput
from epconform.reports.known import load_known

ENTRY = """
[[issue]]
backend = "plant*"
op = "Transpose"
verdict = "wrong"
when = "dtype == int32"
versions = ">=1.0"
reason = "planted"
link = "https://example.org/1"
"""
TWO_FAULTS = """
    def node(node, x, y):
        return [y[0] + y[0].dtype.type(1)] if y[0].dtype == "int32" or (y[0].dtype == "float32" and y[0].ndim == 2) else y
"""


def run(folder, known, name="run"):
    (folder / "known.toml").write_text(known)
    arguments = ["--backend", "planted", "--op", "Transpose", "--cases", 600, "--known", "known.toml", "--out", name]
    done = epconform("run", *arguments, "--json", cwd=folder)
    return done.returncode, json.loads(done.stdout)


def test_a_known_issue_hides_no_other_failure_and_stale_entries_are_listed(tmp_path):
    write_planted_config(tmp_path, TWO_FAULTS)
    stale = ENTRY.replace("int32", "uint8")
    status, summary = run(tmp_path, ENTRY + stale)
    assert status == 1
    assert [finding["known"] for finding in summary["findings"]] == [False, True]
    assert "rank == 2" in summary["findings"][0]["rule"]
    assert summary["findings"][1]["link"] == "https://example.org/1"
    assert [issue["when"] for issue in summary["known_not_seen"]] == ["dtype == uint8"]

    other = ENTRY.replace("dtype == int32", "dtype == float32 and rank == 2")
    assert run(tmp_path, ENTRY + other, "again")[0] == 0


def issue(tmp_path, text=ENTRY):
    (tmp_path / "known.toml").write_bytes(text.encode())
    (only,) = load_known(tmp_path / "known.toml")
    return only


@pytest.mark.parametrize(
    ("versions", "backend", "version", "applies"),
    [
        (">=1.20,<1.25", "planted@1.24.4", "1.24.4", True),
        (">=1.20,<1.25", "planted", "1.25.0", False),
        ("<=1.31.1", "planted", "1.31.1-dev.20261201-abc", True),
        ("", "cpu", "1.0", False),
    ],
)
def test_backend_and_version_range(tmp_path, versions, backend, version, applies):
    assert issue(tmp_path, ENTRY.replace(">=1.0", versions)).applies_to(backend, version) is applies


def test_an_issue_of_one_node_does_not_explain_a_graph(tmp_path):
    features = {"dtype": "int32", "nodes": 2, "Transpose.feeds.MatMul": True}
    assert not issue(tmp_path).explains(["Transpose", "MatMul"], "wrong", "", features)
    of_graphs = issue(tmp_path, ENTRY.replace("dtype == int32", "Transpose.feeds.MatMul"))
    assert of_graphs.explains(["Transpose", "MatMul"], "wrong", "", features)


def test_a_file_as_people_save_it_means_the_same(tmp_path):
    typed = "\ufeff" + ENTRY.replace("[[issue]]", "[[Issue]]").replace('verdict = "wrong"', 'Verdict = " Wrong"')
    assert issue(tmp_path, typed.replace("\n", "\r\n")) == issue(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"wrong"', '"pass"', "known.toml:2: a verdict must be one of"),
        ("dtype == int32", "dtype = int32", "known.toml:2: cannot read the condition"),
        (">=1.0", "newest", "known.toml:2: Invalid specifier"),
        ("reason", "raeson", "known.toml:2: .*raeson"),
        ('"plant*"', '"cpu@1.20.1"', "versions ="),
        ('"planted"', "planted", "line 8"),
        ("[[issue]]", "[[issues]]", "expected only"),
        ("[[issue]]", "format = 2\n[[issue]]", "upgrade"),
    ],
)
def test_a_broken_file_is_named_with_its_line(tmp_path, old, new, said):
    with pytest.raises(BadInput, match=said):
        issue(tmp_path, ENTRY.replace(old, new))


def test_each_committed_issue_is_bound_to_releases_and_says_why():
    committed = load_known(ROOT / "known-issues")
    assert committed
    assert [
        entry.place for entry in committed if (not entry.versions and entry.backend != ("*",)) or len(entry.reason) < 20
    ] == []


def test_a_misspelt_feature_is_refused(tmp_path):
    (tmp_path / "known.toml").write_text(ENTRY.replace("dtype ==", "dtpye !="))
    done = epconform("run", "--backend", "cpu", "--op", "Add", "--known", "known.toml", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (
        2,
        "epconform: known.toml:2: no case of Transpose has the feature 'dtpye'\n",
    )
