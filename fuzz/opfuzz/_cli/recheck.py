"""`recheck`: reruns buckets, to see whether they are fixed."""

import contextlib
from collections import Counter
from itertools import pairwise
from pathlib import Path

import click

from opfuzz._cli.against import against_options, check_against
from opfuzz._cli.options import (
    complete_ids,
    db_option,
    json_option,
    load_options,
    rules_option,
    triage_time_option,
)
from opfuzz._cli.output import print_json, say, table
from opfuzz._files.scratch import scratch_folder
from opfuzz._launch.interpreter import find_interpreter
from opfuzz._workflows.lazy_jobs import LazyJobs
from opfuzz._workflows.recheck import Interpreter, ThisPython, recheck_bucket
from opfuzz._workflows.recheck_elsewhere import OtherPython
from opfuzz._workflows.recheck_on_gpu import RealGpu
from optriage.base.errors import CannotFuzz
from optriage.base.text import count, shorten
from optriage.confirm.recheck import Answer
from optriage.environment.loads import Loads
from optriage.evidence.cryptic_rules import Rules
from optriage.store.lifecycle import version_key
from optriage.store.records import Bucket
from optriage.store.writer import Writer

_FAILING = 1
_PROGRESS_BUCKETS = 25


def _labels(places: list[Interpreter]) -> list[str]:
    versions = [place.environment.torch for place in places]
    return [
        version if versions.count(version) == 1 else f"{version} ({place.python})"
        for version, place in zip(versions, places, strict=True)
    ]


def _history(labels: list[str], answers: list[Answer]) -> str:
    known = [
        (label, a.fails)
        for label, a in zip(labels, answers, strict=True)
        if a.result != "could not run"
    ]
    steps = ((label, fails) for (_, failed), (label, fails) in pairwise(known) if fails != failed)
    return ", ".join(f"{'broke' if fails else 'fixed'} by {label}" for label, fails in steps)


def _print_table(labels: list[str], results: list[tuple[Bucket, list[Answer]]]) -> None:
    rows = [("ID", "KIND", "OPERATOR", *labels, "")]
    for bucket, answers in results:
        remark = _history(labels, answers) or next((a.detail for a in answers if a.detail), "")
        cells = (answer.result for answer in answers)
        rows.append((bucket.id, bucket.kind, bucket.operators_text, *cells, shorten(remark, 400)))
    click.echo("\n".join(table(rows)))
    for number, label in enumerate(labels):
        tally = Counter(answers[number].result for _, answers in results)
        say(f"torch {label}: {', '.join(f'{n} {result}' for result, n in tally.most_common())}")


def _entry(bucket: Bucket, places: list[Interpreter], answers: list[Answer]) -> dict[str, object]:
    results = [
        {
            "torch": place.environment.torch,
            "python": place.python,
            "result": a.result,
            "detail": a.detail,
        }
        for place, a in zip(places, answers, strict=True)
    ]
    history = _history(_labels(places), answers) or None
    return {"id": bucket.id, "status": bucket.status, "results": results, "history": history}


def _replay_on_gpu(ids: tuple[str, ...], device: str, loads: Loads, db: Path, as_json: bool) -> int:
    with Writer.open(db) as store, scratch_folder() as scratch:
        chosen = [store.bucket(one) for one in dict.fromkeys(map(store.resolve, ids))]
        chosen = chosen or [b for b in store.buckets() if b.listed_by_default and b.simulated]
        with RealGpu(store, device, loads, scratch, say) as gpu:
            results = [(bucket, gpu.replay(bucket.id)) for bucket in chosen]
    hardware, tally = gpu.environment.hardware, Counter(answer.result for _, answer in results)
    if as_json:
        print_json(
            [
                {
                    "id": b.id,
                    "kind": b.kind,
                    "hardware": hardware,
                    "result": a.result,
                    "detail": a.detail,
                }
                for b, a in results
            ]
        )
    elif results:
        rows = [(b.id, b.kind_text, b.operators_text, a.result, a.detail) for b, a in results]
        click.echo("\n".join(table([("ID", "KIND", "OPERATOR", hardware, ""), *rows])))
    counts = ", ".join(f"{n} {result}" for result, n in tally.most_common())
    say(f"On {hardware}: {counts}" if results else "There is no simulated bucket to replay.")
    if any(answer.fails for _, answer in results):
        return _FAILING
    return CannotFuzz.exit_status if tally["could not run"] else 0


@click.command("recheck")
@click.argument("ids", nargs=-1, metavar="[ID]...", shell_complete=complete_ids)
@click.option(
    "--python",
    "pythons",
    multiple=True,
    metavar="PATH",
    help="An interpreter or environment to use in place of this one. It needs only torch. "
    "Repeat it for a table by version.",
)
@click.option(
    "--device",
    type=click.Choice(["cuda"]),
    help="Run simulated buckets' scripts on a real GPU, and store whether it agrees.",
)
@triage_time_option
@load_options
@against_options
@rules_option
@db_option
@json_option
def recheck_command(
    ids: tuple[str, ...],
    pythons: tuple[str, ...],
    device: str | None,
    triage_time: float,
    loads: Loads,
    against: str,
    against_loads: tuple[str, ...],
    rules: Rules,
    db: Path,
    as_json: bool,
) -> int:
    """Run buckets' cases again: same fault, different fault, passes, or could not run.

    Without an ID it takes all that `list` shows. It exits with 1 if any fails, or else with 3 if
    one cannot be checked. Operators from a library need its --load again.

    Example: opfuzz recheck 3f9a --python old/bin/python --python nightly/bin/python
    """
    check_against(against, against_loads)
    if device:
        if pythons:
            raise click.UsageError("--device runs in this Python, so it cannot go with --python")
        return _replay_on_gpu(ids, device, loads, db, as_json)
    interpreters = list(dict.fromkeys(map(find_interpreter, pythons)))
    with contextlib.ExitStack() as cleanup:
        store = cleanup.enter_context(Writer.open(db))
        chosen = list(dict.fromkeys(map(store.resolve, ids)))
        chosen = chosen or [bucket.id for bucket in store.buckets() if bucket.listed_by_default]
        jobs = cleanup.enter_context(LazyJobs(store, loads, rules, say, against, against_loads))
        scratch = cleanup.enter_context(scratch_folder())
        places: list[Interpreter] = []
        for python in interpreters:
            other = OtherPython(python, scratch, store, jobs.loads, jobs.rules)
            places.append(cleanup.enter_context(contextlib.closing(other)))
        places = sorted(
            places or [ThisPython(jobs)], key=lambda p: version_key(p.environment.torch)
        )
        answers = []
        for number, bucket in enumerate(chosen):
            if number and number % _PROGRESS_BUCKETS == 0:
                say(f"{number} of {count(len(chosen), 'bucket')} rechecked")
            answers.append([recheck_bucket(store, bucket, place) for place in places])
        jobs.finish_triage(triage_time)
        buckets = [store.bucket(store.resolve(bucket)) for bucket in chosen]
        results = list(zip(buckets, answers, strict=True))
    if as_json:
        print_json([_entry(bucket, places, row) for bucket, row in results])
    elif results:
        _print_table(_labels(places), results)
    else:
        say("There is no bucket to recheck.")
    if any(answer.fails for row in answers for answer in row):
        return _FAILING
    unchecked = [b for b, row in results if all(a.result == "could not run" for a in row)]
    # One from a log names no operator and never has a call, so it holds no other's pass up.
    if unchecked and (len(unchecked) == len(results) or any(b.operators for b in unchecked)):
        say(f"{count(len(unchecked), 'bucket')} cannot be checked here.")
        return CannotFuzz.exit_status
    return 0
