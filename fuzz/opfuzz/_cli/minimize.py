"""minimize."""

import contextlib
import shlex
import tempfile
from pathlib import Path

import click

from opfuzz._build import describe_build, resolve_loads
from opfuzz._campaign.backlog import Backlog
from opfuzz._campaign.equipment import equip
from opfuzz._campaign.job import Job
from opfuzz._catalog import Catalog
from opfuzz._cli.buckets import print_bucket
from opfuzz._cli.options import bucket_argument, db_option, load_option, say
from opfuzz._protocol import OwnError
from optriage._errors import InputError
from optriage._store.writer import Writer


def complain(error: OwnError) -> None:
    say(f"opfuzz failed: {error.summary}")


@click.command("minimize")
@bucket_argument
@load_option
@db_option
def minimize_command(bucket_id: str, loads: tuple[str, ...], db: Path) -> None:
    """Confirm and minimize every case of a bucket, and keep the best reproducer.

    A campaign does this for one case of a bucket. Operators from a library need its --load again.

    Example: opfuzz minimize 3f9a
    """
    with Writer.open(db) as store, tempfile.TemporaryDirectory(prefix="opfuzz-") as scratch:
        bucket = store.resolve(bucket_id)
        lead = store.lead(bucket)
        catalog = Catalog(describe_build(resolve_loads(loads), lead.finding.device))
        if lead.finding.case.operator not in catalog.operators:
            # A database is data: what it names is never loaded unasked.
            used = store.environment(lead.environment).loads
            hint = "".join(f" --load {shlex.quote(load)}" for load in used)
            missing = f"this torch has no operator {lead.finding.case.operator}"
            raise InputError(f"{missing}; it was found with{hint}" if hint else missing)
        equipment = equip(
            catalog.build, lead.finding.device, Path(scratch), ("coverage", "atheris")
        )
        job = Job(catalog, equipment, Path(scratch), complain)
        with contextlib.closing(job):
            job.wait_until_ready()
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
