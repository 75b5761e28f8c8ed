"""Temporary folders that the next run removes if a kill left them behind."""

import shutil
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from ...reports.errors import Unavailable

PREFIX = "epconform-worker-"
GRACE = 10  # seconds; a younger folder's owner may not have locked it yet


class Scratch:
    """In the system's temporary folder: Chromium puts a socket here, whose path must be short."""

    def __init__(self) -> None:
        try:
            _sweep(Path(tempfile.gettempdir()))
            self.path = Path(tempfile.mkdtemp(prefix=PREFIX))
            self._lock = _locked(self.path)
        except OSError as error:
            raise Unavailable(f"cannot create a temporary folder: {error.strerror}; set TMPDIR") from None

    def remove(self) -> None:
        self._lock.release()
        shutil.rmtree(self.path, ignore_errors=True)


def _locked(folder: Path) -> FileLock:
    lock = FileLock(folder / "lock", thread_local=False)
    lock.acquire(blocking=False)
    return lock


@cache
def _sweep(parent: Path) -> None:
    for folder in parent.glob(f"{PREFIX}*"):
        with suppress(OSError, Timeout):
            if not folder.is_symlink() and time.time() - folder.stat().st_mtime > GRACE:
                _locked(folder).release()
                shutil.rmtree(folder, ignore_errors=True)
