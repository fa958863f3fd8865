"""minimize."""

import shlex
from pathlib import Path

import click

from opfuzz._build import describe_build, resolve_loads
from opfuzz._campaign.backlog import Backlog
from opfuzz._campaign.job import lone_job
from opfuzz._catalog import Catalog
from opfuzz._cli.buckets import print_bucket
from opfuzz._cli.options import bucket_argument, db_option, load_option, rules_option, say
from opfuzz._protocol import OwnError
from optriage._cryptic import Rules
from optriage._errors import InputError
from optriage._store.writer import Writer
from optriage._tree import total_elements

_LARGE_ELEMENTS = 1 << 22  # only a run with --large makes more


def complain(error: OwnError) -> None:
    say(f"opfuzz failed: {error.summary}")


@click.command("minimize")
@bucket_argument
@load_option
@rules_option
@db_option
def minimize_command(bucket_id: str, loads: tuple[str, ...], rules: Rules | None, db: Path) -> None:
    """Confirm and minimize every case of a bucket, and keep the best reproducer.

    A campaign does this for one case of a bucket. Operators from a library need its --load again.

    Example: opfuzz minimize 3f9a
    """
    with Writer.open(db) as store:
        bucket = store.resolve(bucket_id)
        lead = store.lead(bucket)
        device = lead.finding.device_type
        catalog = Catalog(describe_build(resolve_loads(loads), device, on_slow_step=say))
        if lead.finding.case.operator not in catalog.operators:
            # A database is data: what it names is never loaded unasked.
            used = store.environment(lead.environment).loads
            hint = "".join(f" --load {shlex.quote(load)}" for load in used)
            missing = f"this torch has no operator {lead.finding.case.operator}"
            raise InputError(f"{missing}; it was found with{hint}" if hint else missing)
        large = total_elements(lead.finding.case) > _LARGE_ELEMENTS
        with lone_job(catalog, device, complain, rules=rules, large=large) as (job, _):
            triage = Backlog(store, catalog, complain).triage(job)
            for stored in store.findings(bucket):
                if job.can_run(stored.finding.case) and not stored.tries:
                    triage.confirm(stored)
            failing = 0
            for stored in triage.candidates(bucket) or [lead]:
                if job.can_run(stored.finding.case):
                    say(f"Minimizing a case of {stored.finding.case.operator}")
                    failing += triage.minimize(stored)
        if not failing:
            say(f"No case of {bucket} fails on torch {catalog.build.environment.torch}.")
        print_bucket(store, store.resolve(bucket))
