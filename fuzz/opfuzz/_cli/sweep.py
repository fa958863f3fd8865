"""`sweep`: tries a fault on related operators, dtypes and devices."""

from collections import Counter
from pathlib import Path

import click

from opfuzz._cli.options import (
    complete_ids,
    db_option,
    json_option,
    load_options,
    rules_option,
    triage_time_option,
)
from opfuzz._cli.output import print_json, say
from opfuzz._workflows.lazy_jobs import LazyJobs
from opfuzz._workflows.sweep import devices_at_hand, related, sweep_rows, sweep_start
from optriage.base.errors import InputError
from optriage.base.text import count, printable
from optriage.case.dtypes import DTYPES
from optriage.case.tree import tensors
from optriage.environment.loads import Loads
from optriage.evidence.cryptic_rules import Rules
from optriage.finding.model import KINDS
from optriage.store.writer import Writer

_DTYPES = ("float32", "float64", "bfloat16", "int64")
_CELL_WIDTH = max(map(len, KINDS))


def _dtypes(ctx: click.Context, param: click.Parameter, names: tuple[str, ...]) -> object:
    names = tuple(name.removeprefix("torch.") for name in names)
    for name in set(names).difference(DTYPES):
        raise click.BadParameter(f"{name!r} is not a dtype such as float16 or int32")
    return names


@click.command("sweep")
@click.argument("target", metavar="ID|CLASS", shell_complete=complete_ids)
@click.option(
    "--ops",
    "patterns",
    multiple=True,
    metavar="GLOB",
    help="Operators to try. Repeatable. [default: those related to the buckets']",
)
@click.option(
    "--device",
    "devices",
    multiple=True,
    metavar="DEV",
    help="Repeatable. [default: cpu, meta, any GPU, and the buckets' own]",
)
@click.option(
    "--dtype",
    "dtypes",
    multiple=True,
    callback=_dtypes,
    metavar="DTYPE",
    help=f"Repeatable. [default: {', '.join(_DTYPES)}, and the bucket's own]",
)
@triage_time_option
@load_options
@rules_option
@db_option
@json_option
def sweep_command(
    target: str,
    patterns: tuple[str, ...],
    devices: tuple[str, ...],
    dtypes: tuple[str, ...],
    triage_time: float,
    loads: Loads,
    rules: Rules,
    db: Path,
    as_json: bool,
) -> None:
    """Try a bucket's break, or a class of causes, on related operators, dtypes and devices.

    A cell has the kind of fault; "rejects" or "passes" where there was none; or "-" where no
    valid call had such an argument to break. Faults go into the buckets.

    Example: opfuzz sweep empty-tensor --ops '*pad*'
    """
    with Writer.open(db) as store, LazyJobs(store, loads, rules, say) as jobs:
        buckets, general = sweep_start(target, jobs)
        if not (buckets or patterns):
            raise InputError(f"no bucket has the cause {general.cause}; --ops says what to try")
        devices = tuple(dict.fromkeys(devices or devices_at_hand(jobs, buckets, say)))
        first, *_ = [*map(jobs.on, devices)]
        named = (name for bucket in buckets for name in bucket.operators)
        operators = first.catalog.to_fuzz(patterns) if patterns else related(first, named)
        if not operators:
            raise InputError("this torch has none of those operators (is a --load missing?)")
        own = (
            [tensor.dtype for _, tensor in tensors(general.failing)][:1] if general.failing else []
        )
        dtypes = tuple(dict.fromkeys(dtypes or (*_DTYPES, *own)))
        say(f"Sweeping {count(len(operators), 'overload')} for the cause: {general.cause}")
        widths = [max(8, *(len(o.name) for o in operators)), max(6, *map(len, devices))]
        widths += [max(_CELL_WIDTH, len(dtype)) for dtype in dtypes]

        def print_row(*cells: str) -> None:  # as it comes: a class can take minutes
            if not as_json:
                click.echo(printable("  ".join(map(str.ljust, cells, [*widths, 0])).rstrip()))

        print_row("OPERATOR", "DEVICE", *dtypes, "BUCKETS")
        rows = []
        for row in sweep_rows(jobs, buckets, general, operators, devices, dtypes):
            rows.append(row)
            print_row(row.operator, row.device, *row.results.values(), " ".join(row.buckets))
        tally = Counter(result for row in rows for result in row.results.values() if result != "-")
        failing = {row.operator for row in rows if {*row.results.values()} & {*KINDS}}
        cells = ", ".join(f"{number} {result}" for result, number in tally.most_common()) or "none"
        say(f"{len(failing)} of {count(len(operators), 'overload')} fail. Cells: {cells}.")
        jobs.finish_triage(triage_time)
        if as_json:
            joined = (
                row._replace(buckets=sorted({*map(store.resolve, row.buckets)})) for row in rows
            )
            print_json([row._asdict() for row in joined])
