"""`stats`: prints what the campaigns have done."""

import time
from collections import Counter
from pathlib import Path

import click
from msgspec.structs import astuple

from opfuzz._cli.options import db_option, json_option
from opfuzz._cli.output import print_json, shares_text, table
from optriage.base.text import count, printable
from optriage.finding.cause import CAUSE_CLASSES
from optriage.finding.model import KINDS
from optriage.store.reader import Reader

_SHOWN_CAMPAIGNS = 10


def _counts(counts: dict[str, int], order: tuple[str, ...]) -> str:
    tally = Counter(counts)
    parts = ", ".join(f"{tally[name]} {name}" for name in order if tally[name])
    return f"{tally.total()}" + (f": {parts}" if parts else "")


@click.command("stats")
@db_option
@json_option
def stats_command(db: Path, as_json: bool) -> None:
    """Show the totals of a database's campaigns, and any failures of opfuzz itself.

    Example: opfuzz stats --json
    """
    with Reader.open(db) as store:
        stats = store.stats()
    if as_json:
        print_json(stats)
        return
    median = stats.median_minimize_seconds
    rows = [
        ("calls", f"{stats.calls:,} ({stats.calls_per_second:,.0f}/s per worker)"),
        ("accepted", f"{stats.accepted:,} ({stats.accepted / max(stats.calls, 1):.0%})"),
        *(("voided", f"{calls:,}: {reason}") for reason, calls in stats.voided.items()),
        *(("uncompared", f"{calls:,}: {reason}") for reason, calls in stats.uncompared.items()),
        ("overloads", f"{stats.overloads_called:,} called, {stats.overloads_accepted:,} accepted"),
        ("blocks", f"{stats.blocks:,}"),
        ("corpus", count(stats.corpus, "case")),
        ("restarts", f"{stats.restarts:,}"),
        ("time", shares_text(stats.time_spent)),
        ("buckets", _counts(stats.buckets, KINDS)),
        (
            "confirmed crashes",
            f"in {count(stats.crashing_operators, 'operator')}, "
            f"at {count(stats.faulting_functions, 'faulting function')}",
        ),
        ("public", f"{count(stats.public_buckets, 'bucket')} that a documented call reaches"),
        ("causes", _counts(stats.causes, CAUSE_CLASSES)),
        ("scripts", _counts(stats.scripts, ("plain", "guarded", "opfuzz", "unverified"))),
        ("minimizing", "none yet" if median is None else f"{median:.2f} s (median)"),
    ]
    checks = [(name, *(f"{n:,}" for n in astuple(one))) for name, one in stats.checks.items()]
    header = "CHECK", "RAN", "SKIPPED", "COULD NOT JUDGE"
    lines = [*table(rows), *(["", *table([header, *checks])] if checks else []), "", "Campaigns:"]
    for campaign in stats.campaigns[-_SHOWN_CAMPAIGNS:]:
        started = time.strftime("%Y-%m-%d %H:%M", time.localtime(campaign["started"]))
        settings = campaign["settings"]
        lines.append(
            f"  {started}  {','.join(settings['devices'])}, {campaign['seconds']:.0f} s, "
            f"{count(settings['jobs'], 'job')}, seed "
            f"{settings['seed']}, torch {campaign['environment']['torch']}, {campaign['ending']}"
        )
        lines += [f"    without {note}" for note in settings["missing"]]
    if stats.own_faults:
        lines += ["", "Failures of opfuzz itself (--json has the details):"]
        lines += [f"  {fault.hits} x {fault.summary}" for fault in stats.own_faults]
    click.echo("\n".join(map(printable, lines)))
