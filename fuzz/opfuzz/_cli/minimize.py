"""`minimize`: shrinks a bucket's reproducer again."""

from pathlib import Path

import click

from opfuzz._cli.against import against_options, check_against
from opfuzz._cli.buckets import view_of
from opfuzz._cli.options import bucket_argument, db_option, load_options, rules_option
from opfuzz._cli.output import say
from opfuzz._workflows.lazy_jobs import LazyJobs
from optriage.base.errors import InputError
from optriage.environment.loads import Loads
from optriage.evidence.cryptic_rules import Rules
from optriage.export.plain_text import plain_text
from optriage.store.writer import Writer


@click.command("minimize")
@bucket_argument
@load_options
@against_options
@rules_option
@db_option
def minimize_command(
    bucket_id: str,
    loads: Loads,
    against: str,
    against_loads: tuple[str, ...],
    rules: Rules,
    db: Path,
) -> None:
    """Minimize every case of a bucket, keep the best, and find its cause and public call.

    A campaign does this for up to three cases. Operators from a library need its --load again.

    Example: opfuzz minimize 3f9a
    """
    check_against(against, against_loads)
    with (
        Writer.open(db) as store,
        LazyJobs(store, loads, rules, say, against, against_loads) as jobs,
    ):
        bucket = store.resolve(bucket_id)
        lead = store.lead(bucket)
        if lead.finding.log:
            raise InputError(f"{bucket} was read from a log, so there is no call to minimize")
        _, job, queue = jobs.for_finding(lead)
        triage = queue.triage(job)
        for stored in store.findings(bucket):
            if job.can_run(stored.finding.case) and not (stored.tries or stored.finding.log):
                triage.confirm(stored)
        failing = 0
        for stored in triage.candidates(bucket) or [lead]:
            if job.can_run(stored.finding.case):
                say(f"Minimizing a case of {stored.finding.case.operator}")
                failing += triage.minimize(stored)
        if failing:
            triage.explain(bucket)
        else:
            say(f"No case of {bucket} fails on torch {job.environment.torch}.")
        click.echo(plain_text(view_of(store, bucket)))
