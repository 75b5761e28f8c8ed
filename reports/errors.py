"""The errors that are the user's to mend. Each becomes one line and an exit status."""

from collections.abc import Iterable
from difflib import get_close_matches


class EpconformError(Exception):
    status: int


class BadInput(EpconformError):
    status = 2


class Unavailable(EpconformError):
    """A backend, or the disk, cannot be used here."""

    status = 125


def find_name(kind: str, typed: str, names: Iterable[str]) -> str:
    """The name that was meant, whatever its letter case."""
    by_folded = {name.casefold(): name for name in names}
    folded = typed.strip().casefold()
    if folded in by_folded:
        return by_folded[folded]
    nearest = get_close_matches(folded[:100], by_folded, n=1, cutoff=0)
    hint = f"; the nearest is {by_folded[nearest[0]]!r}" if nearest else ""
    raise BadInput(f"unknown {kind} {typed!r}{hint}")
