"""For tests of what a killed run leaves behind."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)


def running(processes):
    def runs(process):
        with suppress(psutil.Error):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(runs, processes))


@contextmanager
def endless_run(folder, *arguments, env=None):
    """A real run in `folder`, with its results in `folder/run`."""
    command = [sys.executable, "-m", "epconform.harness", "run", "-j", "1", "--time", "10m", "--out", "run", *arguments]
    with subprocess.Popen(command, cwd=folder, env=os.environ | (env or {}), stderr=subprocess.PIPE, text=True) as run:
        try:
            yield run
        finally:
            run.kill()


def batches_in(folder):
    return sum(file.read_bytes().count(b"\n") for file in folder.glob("run/results/*/*/cases.jsonl"))


def kill_and_outlive(run):
    """Kills the run outright, and waits for all that it started to end. Returns the names of those."""
    started = psutil.Process(run.pid).children(recursive=True)
    names = [process.name() for process in running(started)]
    run.kill()
    try:
        wait_until(lambda: not running(started), 60)
    finally:
        for process in running(started):
            process.kill()
    return names
