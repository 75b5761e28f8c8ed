from pathlib import Path

import click


@click.command("support")
@click.argument("runs", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="RUN...")
@click.option("--to", required=True, type=click.Path(path_type=Path), metavar="FILE", help="The file to update.")
def command(runs: tuple[Path, ...], to: Path) -> int:
    """Record what passed in a file to commit. With it, `run --support` and pytest fail when support is lost."""
    from ...reports.nights import load_nights
    from ...reports.support import update_support

    click.echo(f"Recorded {update_support(to, load_nights(runs)[-1])} searches in {to}")
    return 0
