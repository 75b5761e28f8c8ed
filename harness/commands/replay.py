import shlex
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ...reports.errors import BadInput
from ..settings import BackendChoice
from .shared import json_option, options_of, print_json

if TYPE_CHECKING:
    from ..runner import Runner
    from ..trials import Result
    from ..workers.protocol import SessionOptions


@click.command("replay")
@click.argument("cases", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="CASE...")
@options_of(BackendChoice)
@click.option("-v", "--verbose", is_flag=True, help="Show the provider's verbose log on standard error.")
@click.option("--debugger", metavar="COMMAND", help="Then run each case under this, such as 'gdb --args'.")
@json_option
def command(cases: tuple[Path, ...], verbose: bool, debugger: str | None, as_json: bool, **typed: Any) -> int:
    """Judge stored cases. Known issues do not apply. The default backend is cpu."""
    choice = BackendChoice.parse(typed | {"backends": typed["backends"] or ("cpu",)})
    from ...reports.terminal import plain
    from ..backends.selection import select
    from ..backends.starting import start
    from ..config import load_config
    from ..replay import replay
    from ..storage import load_case

    loaded, rows, failed = [(path, *load_case(path)) for path in cases], [], False
    for backend in select(choice, load_config(choice.config)):
        with closing(start(backend, not choice.offline, verbose)) as runner:
            for path, case, options in loaded:
                try:
                    result = replay(case, options, runner)
                except BadInput as error:
                    raise BadInput(f"{path}: {error}") from None
                failed |= result.verdict.failed
                row = {"case": str(path), "backend": backend.name, "verdict": result.verdict}
                rows.append(row | {"message": result.message, "notes": result.notes})
                if verbose:
                    click.echo(plain(result.log), err=True)
                if not as_json:
                    lines = [
                        f"{result.verdict:<12} {backend.name}  {path}",
                        *result.message.splitlines(),
                        *result.notes,
                    ]
                    click.echo(plain("\n    ".join(lines)))
                if debugger:
                    _debug(debugger, result, runner, options)
    if as_json:
        print_json(rows)
    return int(failed)


def _debug(debugger: str, result: "Result", runner: "Runner", options: "SessionOptions") -> None:
    """Runs the case in the worker's interpreter and environment, with the terminal left to the debugger."""
    from ..reproducer import write_script
    from ..storage import save_case
    from ..workers.native import environment

    with tempfile.TemporaryDirectory() as scratch:
        save_case(folder := Path(scratch, "case"), result.trial, options)
        script = write_script(folder, result, runner, options)
        runner.close()
        try:
            command = [
                *shlex.split(debugger, posix=sys.platform != "win32"),
                runner.backend.python or sys.executable,
            ]
            subprocess.run([*command, script], env=environment(runner.backend), stdout=sys.stderr, check=False)
        except (OSError, ValueError) as error:
            raise BadInput(f"cannot start the debugger {debugger!r}: {error}") from None
