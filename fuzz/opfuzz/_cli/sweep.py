"""sweep."""

import re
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
from opfuzz._workflows.sweep import Break, Sweep, break_of, related
from optriage.base.errors import CannotFuzz, InputError
from optriage.base.text import count, printable, type_of_device
from optriage.case.dtypes import DTYPES
from optriage.case.schema import kin
from optriage.case.tree import tensors
from optriage.evidence.cryptic_rules import Rules
from optriage.explain.breaks import BREAKABLE
from optriage.finding.cause import cause_class
from optriage.finding.model import KINDS
from optriage.oracle.judging import excuse_for
from optriage.store.records import Bucket
from optriage.store.writer import Writer

_DTYPES = ("float32", "float64", "bfloat16", "int64")
_CELL_WIDTH = max(map(len, KINDS))


def _dtypes(ctx: click.Context, param: click.Parameter, names: tuple[str, ...]) -> object:
    names = tuple(name.removeprefix("torch.") for name in names)
    for name in set(names).difference(DTYPES):
        raise click.BadParameter(f"{name!r} is not a dtype such as float16 or int32")
    return names


def _scope(target: str, jobs: LazyJobs) -> tuple[list[Bucket], Break]:
    """The buckets to start from, and the break for operators that are kin to none of them."""
    store = jobs.store
    if not re.fullmatch("[0-9a-fA-F]+", target):
        if (cause := cause_class(target)) not in BREAKABLE:
            raise InputError(f"the cause {cause!r} names no break to try; sweep a bucket by its id")
        listed = [bucket for bucket in store.buckets() if bucket.listed_by_default]
        return [bucket for bucket in listed if bucket.cause == cause], Break(cause)
    bucket = store.resolve(target)
    lead = store.lead(bucket)
    if lead.finding.log:
        raise InputError(f"{bucket} was read from a log, so there is no call to vary")
    _, job, triage_queue = jobs.for_finding(lead)
    if store.cause(lead.id) is None:
        triage = triage_queue.triage(job)
        if (lead.confirmed or triage.confirm(lead)) and triage.minimize(store.lead(bucket)):
            triage.explain(bucket)
    bucket = store.resolve(bucket)
    return [store.bucket(bucket)], break_of(store, bucket)


def _devices_at_hand(jobs: LazyJobs, buckets: list[Bucket]) -> list[str]:
    own = (type_of_device(device) for bucket in buckets for device in bucket.devices)
    devices = []
    for device in dict.fromkeys(["cpu", *own, *jobs.on_device("cpu").catalog.build.gpus, "meta"]):
        try:
            jobs.on_device(device)
            devices.append(device)
        except CannotFuzz as error:
            say(f"Leaving out {device}: {error}")
    return devices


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
    loads: tuple[str, ...],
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
        buckets, general = _scope(target, jobs)
        if not (buckets or patterns):
            raise InputError(f"no bucket has the cause {general.cause}; --ops says what to try")
        devices = tuple(dict.fromkeys(devices or _devices_at_hand(jobs, buckets)))
        started = {device: jobs.on_device(device) for device in devices}
        first = started[devices[0]]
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
        sweeps, entries = {device: Sweep(on_device) for device, on_device in started.items()}, []
        ways = [({*map(kin, b.operators)}, break_of(store, b.id)) for b in buckets]
        for operator in operators:
            near = [way for kins, way in ways if kin(operator.name) in kins] or [general]
            for device, on_device in started.items():
                results, ids = {}, []
                for dtype in dtypes:
                    result, finding = sweeps[device].cell(near, operator, dtype)
                    results[dtype] = "expected" if finding and excuse_for(finding) else result
                    ids += [on_device.triage_queue.record(finding).bucket] if finding else []
                ids = list(dict.fromkeys(ids))
                entries.append((operator.name, device, results, ids))
                print_row(operator.name, device, *results.values(), " ".join(ids))
        tally = Counter(result for *_, results, _ in entries for result in results.values())
        failing = {name for name, _, results, _ in entries if {*results.values()} & {*KINDS}}
        cells = ", ".join(
            f"{number} {result}" for result, number in tally.most_common() if result != "-"
        )
        say(
            f"{len(failing)} of {count(len(operators), 'overload')} fail. Cells: {cells or 'none'}."
        )
        jobs.finish_triage(triage_time)
        if as_json:
            print_json(
                [
                    {
                        "operator": name,
                        "device": device,
                        "results": results,
                        "buckets": sorted({*map(store.resolve, ids)}),
                    }
                    for name, device, results, ids in entries
                ]
            )
