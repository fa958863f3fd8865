"""`seeds` and `record`: collect valid calls."""

import os
from pathlib import Path

import click

from opfuzz._catalog.seeds import read_seeds, write_seeds
from opfuzz._cli.options import db_option, device_option, load_options
from opfuzz._cli.output import say
from opfuzz._workflows.record import routes_from_samples, seeds_from_command, seeds_from_samples
from optriage.base.errors import InputError
from optriage.base.text import count
from optriage.case.codec import to_json
from optriage.case.model import Case
from optriage.case.routes import is_route
from optriage.environment.loads import Loads
from optriage.store.file import check_writable
from optriage.store.writer import Writer


def _earlier_seeds(out: Path) -> list[Case]:
    """Reads the seeds that `out` has, and makes sure that it is writable and has nothing else."""
    if out.is_dir() or not os.access(out.absolute().parent, os.W_OK):
        raise InputError(f"cannot write seeds to {out}")
    return read_seeds(out) if out.exists() else []


def _summary(cases: list[Case]) -> str:
    seeds, routes = [c for c in cases if not is_route(c)], [c for c in cases if is_route(c)]
    return " and ".join(
        f"{count(len(some), noun)} for {count(len({c.operator for c in some}), 'overload')}"
        for noun, some in (("seed", seeds), ("route", routes))
        if some
    )


@click.command("seeds")
@click.argument("out", metavar="FILE", type=click.Path(path_type=Path))
@click.option(
    "--samples",
    "patterns",
    multiple=True,
    metavar="GLOB",
    help="Only the OpInfos and ModuleInfos with such names. Repeatable.",
)
@click.option(
    "--routes", is_flag=True, help="Make routes, by which triage finds public calls, and no seeds."
)
def seeds_command(out: Path, patterns: tuple[str, ...], routes: bool) -> None:
    """Make seeds for the installed torch from its OpInfo and ModuleInfo samples.

    This is how the seeds that come with opfuzz are made. It needs the extra `seeds`.

    Example: opfuzz seeds mine.jsonl && opfuzz run --seeds mine.jsonl
    """
    _earlier_seeds(out)
    seeds = (routes_from_samples if routes else seeds_from_samples)(patterns, say)
    if not seeds:
        raise InputError(f"no sample matches {', '.join(patterns)}")
    write_seeds(out, seeds)
    say(f"Wrote {_summary(seeds)} to {out}.")


@click.command("record", context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Add the seeds to this file, for `run --seeds`, and not to the database.",
)
@device_option
@load_options
@db_option
def record_command(
    command: tuple[str, ...], out: Path | None, device: str, loads: Loads, db: Path
) -> None:
    """Run a command, and keep the operator calls that its Python processes make as seeds.

    The next `opfuzz run` on the database starts from them. Your own operators need --load,
    and functions that are no operators --target.

    Example: opfuzz record -- pytest tests/
    """
    earlier = _earlier_seeds(out) if out else []
    if not out:
        check_writable(db)
    seeds = seeds_from_command(command, loads, device, say)
    if out:
        write_seeds(out, {to_json(case): case for case in (*earlier, *seeds)}.values())
    else:
        with Writer.open(db, create=True) as store:
            store.learning.add_to_corpus((case, True) for case in seeds)
    say(f"Recorded {_summary(seeds)} in {out or db}.")
