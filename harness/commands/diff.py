from pathlib import Path

import click

from .shared import json_option, print_json


@click.command("diff")
@click.argument("old", type=click.Path(path_type=Path))
@click.argument("new", type=click.Path(path_type=Path))
@json_option
def command(old: Path, new: Path, as_json: bool) -> int:
    """Compare two runs. Each may be a folder of shards. Exits with 1 on a regression or lost support."""
    from ...reports import terminal
    from ...reports.errors import BadInput
    from ...reports.nights import load_nights
    from ...reports.summary import summary_of
    from ...reports.wording import cautions

    before, now = load_nights([old])[-1], load_nights([new])[-1]
    summary = summary_of(now, [before])
    for path, side in ((old, summary_of(before)), (new, summary)):
        if side.why_empty:
            raise BadInput(f"{path}: {side.why_empty}")
        for line in cautions(side):
            click.echo(terminal.plain(f"{path}: {line}"), err=True)
    assert summary.changes
    if as_json:
        print_json(summary.changes)
    else:
        terminal.show_changes(summary.changes, terminal.console())
    return int(summary.changes.worse)
