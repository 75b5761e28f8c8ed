from pathlib import Path

import click


@click.command("report")
@click.argument("run", type=click.Path(path_type=Path))
def command(run: Path) -> int:
    """Show the results of a run, finished or not."""
    from ...reports import terminal
    from ...reports.run import RunFolder
    from ...reports.summary import summarize

    summary = summarize(RunFolder(run))
    terminal.show(summary, run, terminal.console())
    return int(summary.anything_new)
