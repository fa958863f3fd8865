"""ops."""

from pathlib import Path

import click

from opfuzz._build import describe_build, resolve_loads
from opfuzz._catalog import Catalog
from opfuzz._cli.options import db_option, json_option, load_option, print_json, say
from opfuzz._exclusions import why_not_called
from optriage._store.file import check_file
from optriage._store.reader import Reader
from optriage._text import count, printable


@click.command("ops")
@click.argument("globs", nargs=-1, metavar="[GLOB]...")
@click.option("--ops", "patterns", multiple=True, metavar="GLOB", help="The same as a GLOB.")
@click.option("--excluded", is_flag=True, help="Only those that are never called.")
@click.option("--unaccepted", is_flag=True, help="Only those that were called, and always raised.")
@load_option
@db_option
@json_option
def ops_command(
    globs: tuple[str, ...],
    patterns: tuple[str, ...],
    excluded: bool,
    unaccepted: bool,
    loads: tuple[str, ...],
    db: Path,
    as_json: bool,
) -> None:
    """List the operators of the installed torch, and why some are never called.

    Where there is a database, each comes with its count of calls.

    Example: opfuzz ops '*pad*'
    """
    counts = {}
    if check_file(db) or unaccepted:
        with Reader.open(db) as store:
            counts = store.calls_by_operator()
    catalog = Catalog(describe_build(resolve_loads(loads)))
    entries = []
    for operator in catalog.matching((*globs, *patterns) or ("*",)):
        reason, (calls, accepted) = why_not_called(operator), counts.get(operator.name, (0, 0))
        if (excluded and not reason) or (unaccepted and (accepted or not calls)):
            continue
        entry = {"name": operator.name, "schema": operator.schema, "excluded": reason}
        entries.append(entry | {"calls": calls, "accepted": accepted})
    if as_json:
        print_json(entries)
        return
    for row in entries:
        if row["excluded"]:
            click.echo(printable(f"{row['name']}  # never called: {row['excluded']}"))
        else:
            tally = f"  # {row['calls']:,} calls, {row['accepted']:,} accepted" * bool(row["calls"])
            click.echo(printable(f"{row['schema']}{tally}"))
    never = sum(bool(row["excluded"]) for row in entries)
    say(f"{count(len(entries), 'overload')}, {never:,} of them never called.")
