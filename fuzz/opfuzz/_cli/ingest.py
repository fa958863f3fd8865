"""`ingest`: makes findings from logs, cases and scripts."""

from pathlib import Path

import click

from opfuzz._cli.options import (
    Duration,
    db_option,
    device_option,
    json_option,
    load_options,
    rules_option,
    triage_time_option,
)
from opfuzz._cli.output import print_json, say
from opfuzz._workflows.ingest.files import ingest_file
from opfuzz._workflows.ingest.result import IngestResult
from opfuzz._workflows.lazy_jobs import LazyJobs
from optriage.base.errors import CannotFuzz, InputError
from optriage.base.text import printable
from optriage.environment.loads import Loads
from optriage.evidence.cryptic_rules import Rules
from optriage.store.writer import Writer


def _lines(store: Writer, path: Path, reading: IngestResult) -> list[str]:
    if not reading.recorded:
        return [f"{path}: no bucket: {reading.note}"]
    lines = []
    for recorded in reading.recorded:
        bucket = store.bucket(store.resolve(recorded.bucket))
        age = "new" if recorded.new_bucket and bucket.id == recorded.bucket else "known"
        if bucket.expected:
            age += ", expected"
        lines.append(f"{path}: {bucket.id} ({age})  {bucket.kind_text}  {bucket.title}")
    return lines + ([f"    {reading.note}"] if reading.note else [])


@click.command("ingest")
@click.argument(
    "paths",
    nargs=-1,
    required=True,
    metavar="FILE...",
    type=click.Path(path_type=Path, readable=False),
)
@click.option(
    "--time",
    "seconds",
    type=Duration(),
    default="60s",
    show_default=True,
    help="How long each script may run.",
)
@triage_time_option
@device_option
@load_options
@rules_option
@db_option
@json_option
def ingest_command(
    paths: tuple[Path, ...],
    seconds: float,
    triage_time: float,
    device: str,
    loads: Loads,
    rules: Rules,
    db: Path,
    as_json: bool,
) -> int:
    """Put other people's failures into the buckets: logs, Atheris crash files and scripts.

    A .py file is RUN: its code executes with your permissions, in this folder, so read it first.
    The operator call that fails in it is then minimized. A crash file's call is run on --device.
    With --device cudasim, a script's CUDA calls go to the simulated GPU.
    Any other file, and - for standard input, is read as a log.

    Example: opfuzz ingest ci.log crash-1a2b3c repro.py
    """
    status, entries = 0, []
    with Writer.open(db, create=True) as store, LazyJobs(store, loads, rules, say) as jobs:
        readings: list[tuple[Path, IngestResult, str | None]] = []
        for path in paths:
            try:
                reading = ingest_file(path, jobs, device, seconds)
            except (InputError, CannotFuzz) as error:
                say(f"Error: {path}: {error}")
                status = max(status, error.exit_status)
                readings.append((path, IngestResult(), str(error)))
                continue
            triage_time -= jobs.finish_triage(triage_time)
            readings.append((path, reading, None))
            if not as_json:
                click.echo("\n".join(map(printable, _lines(store, path, reading))))
        for path, reading, problem in readings:
            ids = list(dict.fromkeys(store.resolve(entry.bucket) for entry in reading.recorded))
            note = reading.note or None
            entries.append(
                {"file": printable(str(path)), "buckets": ids, "note": note, "error": problem}
            )
    if as_json:
        print_json(entries)
    return status
