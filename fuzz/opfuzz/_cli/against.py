"""The options and the words of --against."""

from collections.abc import Callable, Container, Sequence
from typing import Any

import click

from opfuzz._campaign.tally import Tally
from opfuzz._catalog.loads import resolve_loads
from optriage.base.errors import InputError
from optriage.base.text import count
from optriage.finding.visibility import AGAINST
from optriage.store.records import Bucket

# The others hold one build's results against each other, or judge the words of an error.
USUAL_CHECKS = (
    "crash", "device-fault", "storage", "uninitialized", "margins", "inputs", "reference", "hang",
    "internal-assert",
)  # fmt: skip


def _python(ctx: click.Context, param: click.Parameter, text: str | None) -> str:
    if text is not None and not text.strip():  # as from a variable that is not set
        raise click.BadParameter("give an interpreter or an environment's folder")
    return text or ""


def against_options(command: Callable[..., Any]) -> Callable[..., Any]:
    python = click.option(
        "--against",
        metavar="PYTHON",
        callback=_python,
        help="Run the same cases in this interpreter or environment too, and report only what "
        "differs. It needs only torch.",
    )
    loads = click.option(
        "--against-load",
        "against_loads",
        multiple=True,
        callback=lambda ctx, param, given: resolve_loads(given).code,
        metavar="MODULE_OR_LIBRARY",
        help="What the other build loads in place of every --load. Repeatable.",
    )
    return python(loads(command))


def check_against(python: str, loads: Sequence[str], cluster: str | None = None) -> None:
    if loads and not python:
        raise InputError("--against-load needs --against, which may name this same Python")
    if python and cluster:
        raise InputError("--against runs both builds on this machine, so it takes no --cluster")


def comparison_text(tally: Tally, buckets: Sequence[Bucket], with_fixes: Container[str]) -> str:
    """Sums a run up. `with_fixes` are the rejections that come of a fix's check."""
    calls = tally.checks.by_check().get(AGAINST)
    if calls is None or not calls.ran:
        return "No call could be compared with the other build."
    fixes = sum(bucket.change == "fix" for bucket in buckets)
    mending = [bucket.id for bucket in buckets if bucket.id in with_fixes]
    said = (
        f"Compared {count(calls.ran, 'call')} with the other build, and could not judge "
        f"{calls.unjudged:,} more: {count(len(buckets) - fixes, 'regression')} of the build under "
        f"test, and {fixes:,} {'fix' if fixes == 1 else 'fixes'}."
    )
    if mending:
        said += f" These regressions come of a check that also mends a crash: {', '.join(mending)}."
    return said
