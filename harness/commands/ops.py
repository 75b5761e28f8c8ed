import click

from .shared import json_option, print_json


@click.command("ops")
@json_option
def command(as_json: bool) -> None:
    """List the operators and versions that can be generated."""
    from ...cases import STRATEGIES
    from ...cases.generation import cells

    listed = [{"op": op, "versions": sorted({s.version for s, _ in cells(op)})} for op in sorted(STRATEGIES)]
    if as_json:
        return print_json(listed)
    for row in listed:
        click.echo(f"{row['op']:<28}{', '.join(map(str, row['versions']))}")
    click.echo(f"{len(listed)} operators, {sum(len(row['versions']) for row in listed)} versions")
