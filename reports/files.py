"""Reading the files that users write, and writing ours so that a kill cannot leave half of one."""

import re
import tomllib
from hashlib import blake2b
from pathlib import Path
from typing import Any

from .errors import BadInput

MAX_BYTES = 8 * 2**20


def read_toml(path: Path) -> tuple[dict[str, Any], str]:
    """The file's content and its text."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise BadInput(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB")
        text = path.read_text("utf-8-sig")
        return tomllib.loads(text), text
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise BadInput(f"{path}: nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{path}: {error}") from None


def plain_keys(table: dict[str, Any]) -> dict[str, Any]:
    """Keys as people type them: any letter case, and hyphens for underscores."""
    plain = {key.lower().replace("-", "_"): value for key, value in table.items()}
    if len(plain) < len(table):
        raise BadInput("a key is given twice, in different spellings")
    return plain


def lines_of(pattern: str, text: str) -> list[int]:
    """The numbers of the lines that start with `pattern`."""
    start = re.compile(rf"\s*{pattern}", re.IGNORECASE)
    return [number for number, line in enumerate(text.split("\n"), 1) if start.match(line)]


def write_whole(path: Path, content: bytes) -> None:
    partial = path.with_name(f"{path.name}.partial")
    partial.write_bytes(content)
    partial.replace(path)


def slug(name: str) -> str:
    """A name that is safe as one part of a path, and differs for different names."""
    safe = re.sub(r"[^A-Za-z0-9@._-]|^\.", "_", name)[:80]
    return safe if safe == name else f"{safe}-{short_hash(name)}"


def short_hash(text: str) -> str:
    return blake2b(text.encode(errors="replace"), digest_size=3).hexdigest()
