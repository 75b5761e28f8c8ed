"""However the work is divided, the same cases get the same verdicts."""

import socket
import subprocess
import sys
from contextlib import contextmanager

from support import epconform, write_planted_config

from epconform.reports.nights import load_nights
from epconform.reports.summary import summary_of

OPTIONS = ("--backend", "planted", "--seed", "7", "--cases", "60", "--op=Softmax", "--op=Split", "--op=Transpose")
FAULTS = """
def declines(node, types):
    return node.op_type == "Split" and len(node.output) == 2

def node(node, inputs, outputs):
    wrong = node.op_type == "Transpose" and outputs[0].dtype == np.float32
    return [np.full_like(outputs[0], 77)] if wrong else outputs
"""


@contextmanager
def socket_worker(folder):
    """execnet's server has no authentication, so it listens on loopback alone."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    folder.mkdir()
    command = [sys.executable, "-u", "-m", "execnet.script.socketserver", address]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as server:
        try:
            assert b"Entering Accept loop" in server.stdout.readline()
            yield f"socket={address}"
        finally:
            server.kill()


def judged(path):
    (night,) = load_nights([path])
    summary = summary_of(night)
    assert (summary.finished, summary.missing_shards) == (True, [])
    assert [(backend.name, bool(backend.library_hash)) for backend in summary.backends] == [("planted", True)]
    assert any(path.glob(f"**/{summary.findings[0].case}/model.onnx"))
    batches = {unit: list(part.run.folder.batches(part.unit)) for unit, part in night.parts.items()}
    return {unit: ("".join(b.ids for b in of), "".join(b.verdicts for b in of)) for unit, of in batches.items()}


def test_one_process_two_jobs_three_shards_and_two_sockets_agree(tmp_path):
    def run(out, *arguments):
        done = epconform("run", *OPTIONS, *arguments, "--known", "known.toml", "--out", out, cwd=tmp_path)
        assert done.returncode in (0, 1), done.stderr

    write_planted_config(tmp_path, FAULTS)
    # A known failure is examined only briefly.
    (tmp_path / "known.toml").write_text(
        '[[issue]]\nbackend = "*"\nop = "*"\nverdict = ["wrong", "imprecise"]\nreason = "planted"\n'
    )
    run("one", "-j", "1")
    run("two", "-j", "2")
    for shard in (1, 2, 3):
        run(f"shards/{shard}", "--shard", f"{shard}/3")
    with socket_worker(tmp_path / "a") as first, socket_worker(tmp_path / "b") as second:
        run("sockets", "--tx", first, "--tx", second)
    alone = judged(tmp_path / "one")
    assert set("".join(verdicts for _, verdicts in alone.values())) >= set("puw")
    for name in ("two", "shards", "sockets"):
        assert judged(tmp_path / name) == alone, name
