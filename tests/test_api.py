import numpy as np
import onnx
import pytest
from bug_reports import ADD, HEADER, OFF_BY_ONE, A, B, write_case
from support import ROOT, write_planted_config

from epconform.cases.pinned import single_node
from epconform.harness.api import Backend, BadInput, Unavailable, Verdict, judge

MODEL = onnx.parser.parse_model(ADD)


def test_every_kind_of_case(tmp_path):
    folder = write_case(tmp_path)
    sources = [(MODEL, {"b": B, "a": A}), (MODEL, [A, B]), (folder,), (str(folder / "model.onnx"), [A, B])]
    with Backend() as cpu:
        for source in [*sources, (single_node("Add", 14, A, B),)]:
            result = cpu.judge(*source)
            assert result.verdict is Verdict.PASS
            assert result.actual[0].tolist() == (A + B).tolist()


def test_a_configured_backend_with_a_fault(tmp_path, monkeypatch):
    write_planted_config(tmp_path, OFF_BY_ONE)
    monkeypatch.chdir(tmp_path)
    result = judge(MODEL, [A, B], backend="planted")
    assert result.verdict is Verdict.WRONG
    assert "6 of 6 elements differ" in result.message


def test_the_projects_plugins_are_loaded(tmp_path, monkeypatch):
    (tmp_path / "epconform.toml").write_text('plugins = ["own.py"]')
    (tmp_path / "own.py").write_text("open('loaded', 'w').close()")
    monkeypatch.chdir(tmp_path)
    Backend().close()
    assert (tmp_path / "loaded").exists()


def test_errors():
    unfit = onnx.parser.parse_model(HEADER + "add (float[N] a, float[M] b) => (float[N] y) { y = Add(a, b) }")
    with Backend() as cpu:
        for model, inputs in [(MODEL, [A]), (MODEL, {"a": A, "c": B}), (MODEL, [A, np.ones(3)]), (unfit, [B, B[:2]])]:
            with pytest.raises(BadInput):
                cpu.judge(model, inputs)
    with pytest.raises(BadInput, match="nearest is 'cpu'"):
        Backend("cpuu")
    with pytest.raises(Unavailable):
        Backend("cpu@1.0.0", offline=True)


def test_the_documented_example(capsys):
    exec((ROOT / "docs" / "api.md").read_text().split("```")[1].removeprefix("python"), {})
    assert "-16777217" in capsys.readouterr().out
