"""`ops`: lists the operators."""

import contextlib
from pathlib import Path
from typing import Any

import click

from opfuzz._catalog.build import describe_build
from opfuzz._catalog.operators import Catalog
from opfuzz._catalog.target_schemas import stored_examples, with_examples
from opfuzz._cli.options import db_option, device_option, json_option, load_options
from opfuzz._cli.output import print_json, say
from optriage.base.text import count, printable, type_of_device
from optriage.environment.loads import Loads
from optriage.store.file import check_file
from optriage.store.reader import Reader


@click.command("ops")
@click.argument("globs", nargs=-1, metavar="[GLOB]...")
@click.option("--ops", "patterns", multiple=True, metavar="GLOB", help="The same as a GLOB.")
@click.option("--excluded", is_flag=True, help="Only those that are never called.")
@click.option("--unaccepted", is_flag=True, help="Only those that were called, and always raised.")
@click.option(
    "--gaps", is_flag=True, help="Only those that a device refused, or could not simulate."
)
@device_option
@load_options
@db_option
@json_option
def ops_command(
    globs: tuple[str, ...],
    patterns: tuple[str, ...],
    excluded: bool,
    unaccepted: bool,
    gaps: bool,
    device: str,
    loads: Loads,
    db: Path,
    as_json: bool,
) -> None:
    """List the operators of the installed torch, and why some are never called.

    With --load and no pattern, it lists those that were loaded. Where there is a database, each
    comes with its count of calls and its support gaps.

    Example: opfuzz ops '*pad*'
    """
    counts, refusals, voided = {}, {}, {}
    has_store = check_file(db) or unaccepted or gaps
    with Reader.open(db) if has_store else contextlib.nullcontext() as store:
        build = describe_build(loads, device, say=say)
        if store:
            counts, refusals = store.calls_by_operator(), store.support_gaps()
            voided = store.unjudged_calls("voided")
            build = with_examples(build, stored_examples(store, build))
    catalog = Catalog(build)
    entries: list[dict[str, Any]] = []
    loaded = [catalog.operators[name] for name in build.loaded_operators]
    wanted = (*globs, *patterns)
    for operator in catalog.matching(wanted or ("*::*",)) if wanted or not loaded else loaded:
        reason, (calls, accepted) = (
            catalog.why_not_called(operator),
            counts.get(operator.name, (0, 0)),
        )
        if (excluded and not reason) or (unaccepted and (accepted or not calls)):
            continue
        refused = [
            g
            for g in refusals.get(operator.name, ())
            if type_of_device(device) in ("cpu", g.device)
        ]
        is_shown = device == "cpu" or build.traits.profile.simulated
        voids = voided.get(operator.name, []) if is_shown else []
        if gaps and not (refused or voids):
            continue
        entry = {"name": operator.name, "schema": operator.schema, "excluded": reason}
        entries.append(
            entry | {"calls": calls, "accepted": accepted, "support_gaps": refused, "voided": voids}
        )
    if as_json:
        print_json(entries)
        return
    for row in entries:
        if row["excluded"]:
            click.echo(printable(f"{row['name']}  # never called: {row['excluded']}"))
        else:
            tally = (
                f"  # {row['calls']:,} calls, {row['accepted']:,} accepted" if row["calls"] else ""
            )
            click.echo(printable(f"{row['schema']}{tally}"))
        for gap in row["support_gaps"]:
            click.echo(printable(f"    not supported on {gap.device}: {gap.message}"))
        for void in row["voided"]:
            click.echo(printable(f"    {count(void.calls, 'call')} not simulated: {void.reason}"))
    never = sum(bool(row["excluded"]) for row in entries)
    say(f"{count(len(entries), 'overload')}, {never:,} of them never called.")
