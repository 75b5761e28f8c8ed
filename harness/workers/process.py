"""A child process that cannot stop a run: it is watched for time and memory, and its output is kept."""

import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from ...reports.verdicts import Verdict
from .wire import END_OF_STEP, read_frame

MAX_LOG = 2**20


class Died(Exception):
    def __init__(self, verdict: Verdict, how: str, status: int) -> None:
        super().__init__(how)
        self.verdict, self.status = verdict, status


def kill_tree(pid: int) -> None:
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (*root.children(recursive=True), root):
            with suppress(psutil.Error):
                process.kill()


class WatchedProcess:
    def __init__(self, command: Sequence[str], env: Mapping[str, str], memory_limit: int, folder: Path) -> None:
        self._log = tempfile.TemporaryFile("a+b", buffering=0, dir=folder)  # noqa: SIM115
        # Its own session keeps Ctrl-C from reaching it and looking like a crash.
        self._child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=env,
            start_new_session=True,
        )
        self._deadline: float | None = None
        self._timeout = 0.0
        self._killed_for: tuple[Verdict, str] | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._watch, args=(memory_limit,), daemon=True).start()

    @property
    def alive(self) -> bool:
        return self._child.poll() is None

    def _watch(self, memory_limit: int) -> None:
        with suppress(psutil.Error):
            process = psutil.Process(self._child.pid)
            while not self._closed.wait(0.1) and not self._killed_for:
                if (deadline := self._deadline) is None:
                    continue
                if time.monotonic() > deadline:
                    self._killed_for = Verdict.TIMEOUT, f"no answer in {self._timeout:g} s"
                elif process.memory_info().rss > memory_limit:
                    self._killed_for = Verdict.CRASH, f"used more than {memory_limit / 2**30:g} GiB of memory"
            if self._killed_for:
                kill_tree(process.pid)

    def exchange(self, request: bytes, timeout: float) -> tuple[dict[str, Any], bytes]:
        """Sends `request`, which may be empty, and returns the next reply. Raises Died."""
        assert self._child.stdin and self._child.stdout
        self._timeout, self._deadline = timeout, time.monotonic() + timeout
        try:
            if request:
                self._child.stdin.write(request)
                self._child.stdin.flush()
            return read_frame(self._child.stdout)
        except (EOFError, OSError):
            status = self._child.wait()  # the watcher ends one that lingers
            raise Died(*(self._killed_for or (Verdict.CRASH, _how_it_ended(status))), status) from None
        except (ValueError, MemoryError, OverflowError):
            kill_tree(self._child.pid)
            raise Died(Verdict.CRASH, "wrote something other than a reply", self._child.wait()) from None
        finally:
            self._deadline = None

    def logs(self, steps: int) -> list[str]:
        """Takes the output of each of the last `steps` finished steps, and then whatever followed."""
        content = b""
        for _ in range(200):  # over ssh, output can arrive after the reply
            self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - MAX_LOG))
            content = self._log.read()
            if content.count(END_OF_STEP) >= steps or len(content) >= MAX_LOG or not self.alive:
                break
            time.sleep(0.005)
        self._log.truncate(0)
        self._log.seek(0)
        parts = [part.decode(errors="replace").strip() for part in content.split(END_OF_STEP)]
        return [""] * (steps + 1 - len(parts)) + parts[-steps - 1 :]

    def close(self) -> None:
        self._closed.set()
        if self.alive:
            kill_tree(self._child.pid)
        self._child.wait()
        for stream in (self._child.stdin, self._child.stdout, self._log):
            with suppress(OSError):
                assert stream
                stream.close()


def _how_it_ended(status: int) -> str:
    with suppress(ValueError):
        if status < 0:
            return f"killed by {signal.Signals(-status).name}"
    return f"exited with status {status:#x}" if status > 255 else f"exited with status {status}"
