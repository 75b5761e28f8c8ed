"""What several commands have in common."""

from collections.abc import Callable
from typing import Any

import click

from ..settings import BackendChoice

Command = Callable[..., Any]

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON value, and nothing else.")


def options_of(kind: type[BackendChoice], *only: str) -> Callable[[Command], Command]:
    """Adds the options that `kind` declares, or `only` those named."""

    def add(command: Command) -> Command:
        for name, option in reversed(kind.options().items()):
            if name in only or not only:
                how: dict[str, Any] = (
                    {"multiple": option.repeats, "metavar": option.metavar} if option.metavar else {"is_flag": True}
                )
                command = click.option(f"--{option.flag}", name, help=option.help, **how)(command)
        return command

    return add


def print_json(value: Any) -> None:
    import msgspec

    click.echo(msgspec.json.format(msgspec.json.encode(value)))
