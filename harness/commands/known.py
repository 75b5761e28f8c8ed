from pathlib import Path

import click

from ...reports.errors import BadInput


@click.command("known")
@click.argument("run", type=click.Path(path_type=Path))
@click.argument("ids", nargs=-1, metavar="[FINDING]...")
@click.option("--all", "every", is_flag=True, help="Every finding that is not known yet.")
@click.option("--reason", default="", help="Why it is accepted. Default: the failure's message.")
@click.option("--link", default="", metavar="URL", help="Where it is tracked.")
@click.option("--to", type=click.Path(path_type=Path), metavar="FILE", help="Append to this. Default: print.")
def command(run: Path, ids: tuple[str, ...], every: bool, reason: str, link: str, to: Path | None) -> int:
    """Turn findings, named by their ids or folders, into known-issues entries."""
    from ...reports.accepting import append, entries
    from ...reports.nights import load_nights

    if bool(ids) == every:
        raise BadInput("name the findings by their ids, or give --all")
    made = entries(load_nights([run])[-1], [Path(name).name for name in ids], reason, link)
    if not made:
        raise BadInput(f"{run} has no finding that is not known")
    if to:
        path, count = append(to, made)
        click.echo(f"Added {count} of {len(made)} entries to {path}")
    else:
        click.echo("\n".join(made), nl=False)
    return 0
