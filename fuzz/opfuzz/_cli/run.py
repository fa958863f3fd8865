"""`run`: a campaign."""

import os
from collections import Counter
from functools import partial
from pathlib import Path

import click
from msgspec.structs import replace

from opfuzz._campaign.settings import Settings
from opfuzz._campaign.status import Status
from opfuzz._campaign.supervisor import Campaign
from opfuzz._cli.against import comparison_text
from opfuzz._cli.campaign_options import CampaignOptions, campaign_options
from opfuzz._cli.display import Display, kinds_text
from opfuzz._cli.listing import narrow_table
from opfuzz._cli.options import Duration, db_flag
from opfuzz._cli.output import say, shares_text
from opfuzz._jobs.job import Job
from opfuzz._protocol.device_traits import DeviceTraits
from optriage.base.errors import CannotFuzz, InputError
from optriage.base.text import count, indented
from optriage.case.schema import base_name
from optriage.explain.mending_checks import rejections_of_fixes
from optriage.export.bucket_view import BucketView
from optriage.finding.visibility import AGAINST
from optriage.store.records import Bucket
from optriage.store.writer import Writer

_DEFAULT_SECONDS = 600
# Each worker holds torch and its caps; more than this should be the user's choice.
_MOST_DEFAULT_JOBS = 4
_TOP_BUCKETS = 5
_NOTABLE_SHARE_OF_WAITS = 0.1


def _default_jobs(settings: Settings, traits: DeviceTraits) -> int:
    devices = len(settings.devices)
    if settings.large:
        return 1
    if traits.default_jobs:
        return traits.default_jobs * devices
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(min(cores or 1, _MOST_DEFAULT_JOBS), devices)


@click.command("run")
@campaign_options
@click.option("--time", "seconds", type=Duration(), help="How long to fuzz. [default: 10m]")
@click.option("--calls", type=click.IntRange(1), metavar="N", help="Stop fuzzing after N calls.")
@click.option(
    "--jobs",
    type=click.IntRange(1),
    metavar="N",
    help="Workers. [default: one per core, up to 4; two for each CUDA device; one on MPS; "
    "with --cluster, one on each of its workers]",
)
@click.option("--seed", type=int, metavar="N", help="Seed for every choice. [default: random]")
@click.option(
    "--large",
    is_flag=True,
    help="Grow tensors past 2^31 elements, with one worker and most of the machine's memory.",
)
def run_command(options: CampaignOptions) -> None:
    """Fuzz operators, then confirm and minimize what was found.

    Ctrl-C ends the run with everything saved. The next run on its database carries on from there.

    Example: opfuzz run --ops '*pool*' --time 1m --jobs 2
    """
    asked, db = options.settings, options.db
    if asked.large and (asked.jobs or len(asked.devices)) > 1 and not options.cluster:
        raise InputError("--large needs all the memory for one worker on one device")
    if not (asked.seconds or asked.calls):
        asked = replace(asked, seconds=_DEFAULT_SECONDS)
    with options.started(asked, partial(_default_jobs, asked)) as (store, scope, settings, pool):

        def check_references(job: Job) -> None:
            for complaint in scope.useless_references(store, job):
                say(f"Warning: {complaint}")

        with Display(settings) as display:
            status = Campaign(store, scope, settings, pool, display).run(check_references)
        if not status.tally.calls and status.tally.own_faults:
            raise CannotFuzz(f"no call could be made; `opfuzz stats --db {db}` says why")
        buckets = [bucket for bucket in store.buckets() if bucket.listed_by_default]
        if settings.against:  # the database may hold other campaigns' buckets
            buckets = [bucket for bucket in buckets if bucket.change]
        _show_the_best(store, buckets)
        _summarize(store, status, buckets, db)
        if settings.against:
            say(comparison_text(status.tally, buckets, rejections_of_fixes(store, scope.seeds)))
    for line in status.reach.summary() if status.reach else ():
        say(line)
    if settings.checks_off and not status.tally.checks.ran.total():
        say("None of the chosen checks could judge a call, so nothing was tested: opfuzz stats")
    if settings.large:
        say(f"{count(status.tally.large_calls, 'call')} had a tensor past 2^31 elements.")
        if not status.tally.large_calls:
            say("So nothing is known of such sizes: that takes a valid call and enough --memory.")


def _show_the_best(store: Writer, listed: list[Bucket]) -> None:
    """Prints the top few buckets, and the best finished reproducer in full."""
    buckets = [bucket for bucket in listed if not bucket.is_settled]
    if not buckets:
        return
    lines = ["", *narrow_table(buckets[:_TOP_BUCKETS]), ""]
    if best := next((bucket for bucket in buckets if bucket.verified), None):
        view = BucketView(store, best)
        script = indented(view.script.rstrip("\n").split("\n"))
        lines += [f"{best.id}  {view.facts[0]}", *view.facts[1:], "", *script, ""]
    for line in lines:
        say(line)


def _tell_of_waits(status: Status) -> None:
    """Says where the time went, if much of it went on waiting for new processes."""
    spent, waited = status.tally.time_spent, sum(waits.seconds for waits in status.waits)
    if waited <= _NOTABLE_SHARE_OF_WAITS * sum(spent.values()):
        return
    each = max(waits.start_seconds for waits in status.waits)
    say(
        f"Time: {shares_text(spent)}. {waited:,.0f} s of it went on waiting for new processes"
        + (f", which take {each:.1f} s to start." if each else ".")
    )
    ended_by: Counter[str] = sum((waits.ended_by for waits in status.waits), Counter())
    if repeated := [f"{name} ({n})" for name, n in ended_by.most_common(3) if n > 1]:
        say(f"The operators that ended most processes: {', '.join(repeated)}.")


def _summarize(store: Writer, status: Status, buckets: list[Bucket], db: Path) -> None:
    tally, interrupted = status.tally, status.interrupted
    new = {bucket.id for bucket in status.triage.new_buckets} & {bucket.id for bucket in buckets}
    flag = db_flag(db)
    blocks = "" if status.blocks is None else f", {status.blocks:,} blocks"
    say(
        f"{'Interrupted, with everything saved' if interrupted else 'Done'}: "
        f"{count(tally.calls, 'call')} ({tally.calls_per_second:,.0f}/s per worker, "
        f"{tally.distinct / max(tally.calls, 1):.0%} distinct){blocks}; "
        f"{status.overloads_accepted:,} of {count(len(status.operators), 'overload')} "
        "accepted a call."
    )
    if not buckets:
        say(f"No {'differences' if AGAINST in tally.checks.ran else 'bugs'} found. Saved to {db}.")
    else:
        kinds = kinds_text(Counter(bucket.kind for bucket in buckets))
        operators = {base_name(name) for bucket in buckets for name in bucket.operators}
        verified = sum(bucket.verified for bucket in buckets)
        public = sum(bucket.public is not None for bucket in buckets)
        reach = f", {public} reached by a public call" if public else ""
        say(
            f"{count(len(buckets), 'bucket')} ({len(new)} new) in "
            f"{count(len(operators), 'operator')}: {kinds}. "
            f"{verified} with a verified script{reach}."
        )
        if simulated := sum(bucket.simulated for bucket in buckets):
            say(f"{simulated} of them are simulated, and not yet seen on a real GPU.")
        say(f"Next: opfuzz list{flag}, then opfuzz show {buckets[0].id}{flag}")
    if gaps := store.support_gaps():
        say(f"{count(len(gaps), 'overload')} with support gaps, not bugs: opfuzz ops --gaps{flag}")
    if tally.voided:
        voided = count(tally.voided, "call")
        say(f"{voided} could not be simulated, and left no verdict: opfuzz ops --gaps{flag}")
    if tally.uncompared:
        calls = count(tally.uncompared, "call")
        say(f"The values of {calls} could not be compared: opfuzz stats{flag}")
    _tell_of_waits(status)
    if unchecked := status.triage.unchecked:
        say(f"Triage had to leave {count(len(unchecked), 'step')} undone. First, {unchecked[0]}")
    if status.triage.remaining or (interrupted and any(b.cause is None for b in buckets)):
        say(f"Triage is unfinished. The next run takes it up, as does opfuzz minimize ID{flag}")
    if tally.own_faults:
        times = count(tally.own_faults, "time")
        say(f"opfuzz itself failed {times}, which no operator is blamed for: opfuzz stats{flag}")
