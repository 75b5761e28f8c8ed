"""The project's settings: `[tool.epconform]` in pyproject.toml, or epconform.toml."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from ..reports.errors import BadInput, find_name
from ..reports.files import lines_of, plain_keys, read_toml
from .backends.backend import Backend
from .backends.catalog import BUILT_IN
from .backends.latitudes import latitude_of


@dataclass
class Config:
    backends: dict[str, Backend] = field(default_factory=dict)
    known: Path | None = None
    support: Path | None = None
    plugins: list[str] = field(default_factory=list)


class _File(msgspec.Struct, forbid_unknown_fields=True):
    backends: dict[str, dict[str, Any]] = {}
    known: str | None = None
    support: str | None = None
    plugins: list[str] = []


def load_config(path: Path | None = None) -> Config:
    """From `path`, or else from the nearest folder, upwards, that has either file."""
    if path:
        return _read(path) or Config()
    for folder in (Path.cwd(), *Path.cwd().parents):
        files = [file for name in ("epconform.toml", "pyproject.toml") if (file := folder / name).is_file()]
        found = [config for file in files if (config := _read(file))]
        if len(found) > 1:
            raise BadInput(f"both {files[0]} and {files[1]} have settings for epconform; keep one")
        if files or (folder / ".git").exists():
            return found[0] if found else Config()
    return Config()


def _read(path: Path) -> Config | None:
    content, text = read_toml(path)
    tool = content.get("tool")
    table = plain_keys(tool).get("epconform") if isinstance(tool, dict) else None
    if table is None and path.name == "pyproject.toml":
        return None
    line = next(iter(lines_of(r"\[tool\.epconform", text)), 1)
    try:
        table = content if table is None else table
        file = msgspec.convert(plain_keys(table) if isinstance(table, dict) else table, _File)
        config = Config()
        config.known, config.support = (path.parent / name if name else None for name in (file.known, file.support))
        config.plugins = [located(p, path.parent.absolute()) if p.endswith(".py") else p for p in file.plugins]
        for name, entry in file.backends.items():
            line = next(iter(lines_of(rf".*backends\.[\"']?{re.escape(name)}\b", text)), line)
            config.backends[name] = _backend(name, plain_keys(entry), config, path.parent.absolute())
        return config
    except (BadInput, msgspec.ValidationError) as error:
        raise BadInput(f"{path}:{line}: {error}") from None


def _backend(name: str, entry: dict[str, Any], config: Config, folder: Path) -> Backend:
    """An entry that `extends` another backend, or has a built-in one's name, starts from that."""
    if "@" in name or not name.strip():
        raise BadInput(f"{name!r} cannot name a backend: @ stands before a version")
    defined = BUILT_IN | config.backends
    parent = entry.pop("extends", name if name.casefold() in BUILT_IN else None)
    base = msgspec.to_builtins(defined[find_name("backend", str(parent), defined)]) if parent else {}
    for key in entry.keys() & {"options", "env"}:
        if isinstance(entry[key], dict):
            entry[key] = base.get(key, {}) | {option: _as_text(value) for option, value in entry[key].items()}
    for key in entry.keys() & {"python", "library", "dist", "browser"}:
        if isinstance(entry[key], str) and not (base | entry).get("ssh"):
            entry[key] = located(entry[key], folder, on_path=key in ("python", "browser"))
    if isinstance(entry.get("latitude"), dict):
        entry["latitude"] = plain_keys(entry["latitude"])
    backend = msgspec.convert(base | entry | {"name": name}, Backend)
    latitude_of(backend)
    return backend


def located(path: str, folder: Path, on_path: bool = False) -> str:
    """An absolute path, links unresolved: a virtual environment's interpreter is one."""
    if on_path and not re.search(r"[/\\]", path):
        return path
    return os.path.normpath(folder / Path(path).expanduser())


def _as_text(value: Any) -> Any:
    """Providers take their options as text, with 1 and 0 for true and false."""
    return str(int(value) if isinstance(value, bool) else value) if isinstance(value, int | float) else value
