"""run."""

import os
import random
import shlex
from collections import Counter
from pathlib import Path

import click

from opfuzz._build import describe_build, resolve_loads
from opfuzz._campaign.equipment import DEFAULT_MEMORY_BYTES, PARTS, find_checker, memory_for_large
from opfuzz._campaign.supervisor import Campaign, Settings, Status
from opfuzz._catalog import Catalog
from opfuzz._cli.display import Display, kinds_text
from opfuzz._cli.options import (
    Duration,
    checker_option,
    db_option,
    devices_option,
    load_option,
    rules_option,
    say,
    triage_time_option,
)
from opfuzz._device import DeviceTraits
from opfuzz._seeds import read_seeds, shipped_seeds
from optriage._cryptic import Rules
from optriage._errors import CannotFuzz, InputError
from optriage._schema import base_name
from optriage._store.file import check_writable
from optriage._store.writer import Writer
from optriage._text import count

_DEFAULT_SECONDS = 600
# Each worker holds torch and its caps; more than this should be the user's choice.
_MOST_DEFAULT_JOBS = 4


def _default_jobs(traits: DeviceTraits, devices: int) -> int:
    if traits.default_jobs:
        return traits.default_jobs * devices
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(min(cores or 1, _MOST_DEFAULT_JOBS), devices)


@click.command("run")
@click.argument(
    "harness_path", metavar="[HARNESS]", required=False, type=click.Path(path_type=Path)
)
@click.option(
    "--ops",
    "patterns",
    multiple=True,
    metavar="GLOB",
    help="Operators to fuzz: var, aten::var.correction, '*pad*', F.linear. Repeatable. "
    "[default: the harness's, those that --load adds, or all]",
)
@devices_option
@load_option
@click.option("--time", "seconds", type=Duration(), help="How long to fuzz. [default: 10m]")
@click.option("--calls", type=click.IntRange(1), metavar="N", help="Stop fuzzing after N calls.")
@click.option(
    "--jobs",
    type=click.IntRange(1),
    metavar="N",
    help="Workers. [default: one per core, up to 4; two for each CUDA device; one on MPS]",
)
@click.option("--seed", type=int, metavar="N", help="Seed for every choice. [default: random]")
@click.option(
    "--seeds",
    "seed_paths",
    type=click.Path(path_type=Path),
    multiple=True,
    metavar="FILE",
    help="More valid calls to start from, made by `seeds` or `record --out`. Repeatable.",
)
@triage_time_option
@click.option(
    "--memory",
    type=click.IntRange(256, 1 << 30),
    metavar="MIB",
    help="What a worker may allocate on top of torch itself, and on its device. "
    f"[default: {DEFAULT_MEMORY_BYTES >> 20}; with --large, most of the machine's]",
)
@checker_option
@click.option("--large", is_flag=True, help="Grow tensors past 2^31 elements, with one worker.")
@rules_option
@click.option(
    "--without", type=click.Choice(PARTS), multiple=True, help="Switch a part off. Repeatable."
)
@db_option
def run_command(
    harness_path: Path | None,
    patterns: tuple[str, ...],
    devices: tuple[str, ...],
    loads: tuple[str, ...],
    seconds: float | None,
    calls: int | None,
    jobs: int | None,
    seed: int | None,
    seed_paths: tuple[Path, ...],
    triage_time: float,
    memory: int | None,
    checker: str,
    large: bool,
    rules: Rules | None,
    without: tuple[str, ...],
    db: Path,
) -> None:
    """Fuzz operators, then confirm and minimize what was found.

    Ctrl-C ends the run with everything saved. The next run on its database finishes its triage.

    Example: opfuzz run --ops '*pool*' --time 1m --jobs 2
    """
    check_writable(db)
    seeds = [case for path in seed_paths for case in read_seeds(path)]
    if large and (jobs or len(devices)) > 1:
        raise InputError("--large needs all the memory for one worker on one device")
    if jobs and jobs < len(devices):
        raise InputError(f"--jobs {jobs} leaves some of the {len(devices)} devices idle")
    builds = [describe_build(resolve_loads(loads), name, harness_path, say) for name in devices]
    catalog = Catalog(builds[0])
    if checker:
        find_checker(catalog.build.traits, checker)
    seeds += [*catalog.build.harness_seeds, *(() if "seeds" in without else shipped_seeds())]
    settings = Settings(
        patterns=patterns or catalog.build.harness_patterns,
        devices=devices,
        seconds=seconds or (None if calls else _DEFAULT_SECONDS),
        calls=calls,
        jobs=1 if large else jobs or _default_jobs(catalog.build.traits, len(devices)),
        seed=random.randrange(10**6) if seed is None else seed % 2**63,
        triage_seconds=triage_time,
        without=without,
        memory_bytes=memory << 20
        if memory
        else memory_for_large()
        if large
        else DEFAULT_MEMORY_BYTES,
        rules=rules or Rules(),
        checker=checker,
        large=large,
    )
    operators = catalog.to_fuzz(settings.patterns)
    say(
        f"Fuzzing {count(len(operators), 'overload')} of torch {catalog.build.environment.torch} "
        f"on {', '.join(devices)}, with {count(settings.jobs, 'job')} and seed {settings.seed}"
    )
    with Writer.open(db, create=True) as store:
        campaign = Campaign(store, catalog, operators, seeds, settings)
        with Display(settings) as display:
            status = campaign.run(display)
        if not status.calls and status.own_faults:
            raise CannotFuzz(f"no call could be made; `opfuzz stats --db {db}` says why")
        _summarize(store, status, campaign.interrupted, db)


def _summarize(store: Writer, status: Status, interrupted: bool, db: Path) -> None:
    buckets = [bucket for bucket in store.buckets() if bucket.listed_by_default]
    new = {bucket.id for bucket in status.new_buckets} & {bucket.id for bucket in buckets}
    flag = "" if db == Path("opfuzz.db") else f" --db {shlex.quote(str(db))}"
    blocks = "" if status.blocks is None else f", {status.blocks:,} blocks"
    say(
        f"{'Interrupted, with everything saved' if interrupted else 'Done'}: "
        f"{count(status.calls, 'call')} ({status.calls_per_second:,.0f}/s per worker){blocks}; "
        f"{status.overloads_accepted:,} of {count(status.overloads, 'overload')} accepted a call."
    )
    if not buckets:
        say(f"No bugs found. Saved to {db}.")
    else:
        kinds = kinds_text(Counter(bucket.kind for bucket in buckets))
        operators = {base_name(name) for bucket in buckets for name in bucket.operators}
        verified = sum(bucket.verified for bucket in buckets)
        say(
            f"{count(len(buckets), 'bucket')} ({len(new)} new) in "
            f"{count(len(operators), 'operator')}: {kinds}. {verified} with a verified script, "
            f"{sum(bucket.public is not None for bucket in buckets)} of them a public call."
        )
        say(f"Next: opfuzz list{flag}, then opfuzz show {buckets[0].id}{flag}")
    if gaps := store.support_gaps():
        say(f"{count(len(gaps), 'overload')} with support gaps, not bugs: opfuzz ops --gaps{flag}")
    if status.triage_left or (interrupted and any(b.cause is None for b in buckets)):
        say(f"Triage is unfinished. The next run takes it up, as does opfuzz minimize ID{flag}")
    if status.own_faults:
        times = count(status.own_faults, "time")
        say(f"opfuzz itself failed {times}, which no operator is blamed for: opfuzz stats{flag}")
