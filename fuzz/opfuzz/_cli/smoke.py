"""`smoke`: a short campaign that passes or fails."""

import importlib.metadata
import os
import time
from collections.abc import Callable
from pathlib import Path

import click
from msgspec.structs import replace

from opfuzz._catalog.operators import NothingToFuzz
from opfuzz._cli.campaign_options import CampaignOptions, campaign_options
from opfuzz._cli.display import Display
from opfuzz._cli.options import Duration, json_option
from opfuzz._cli.output import print_json, say, table
from opfuzz._cli.settings_file import folders_to_checkout_top
from opfuzz._workflows.smoke.run import Smoke
from optriage.base.errors import CannotFuzz, InputError
from optriage.base.text import printable
from optriage.export.job_summary import job_summary_text
from optriage.export.junit import junit_text
from optriage.export.sarif import sarif_text
from optriage.finding.model import KINDS, Kind
from optriage.smoke.baseline import read_baseline, write_baseline
from optriage.smoke.result import SmokeResult

_DEFAULT_CALLS, _DEFAULT_SECONDS = 20_000, 60
_FILE = click.Path(path_type=Path, dir_okay=False)


def _kinds(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> tuple[Kind, ...]:
    named = {name.strip() for value in values for name in value.split(",")}
    for name in sorted(named.difference(KINDS)):
        raise click.BadParameter(f"{name!r} is not a kind; there are {', '.join(KINDS)}")
    return tuple(kind for kind in KINDS if kind in named or not named)


def _check_outputs(outputs: list[Path], db: Path, baseline: Path, updates: bool) -> None:
    """Refuses output paths that cannot be used, before the budget is spent."""
    files = [path.resolve() for path in (*outputs, db, baseline)]
    for path in (path for path in (*outputs, baseline) if files.count(path.resolve()) > 1):
        raise InputError(f"{path} is named for two different files")
    for path in outputs + ([baseline] if updates else []):
        nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
        if not os.access(nearest, os.W_OK) or (nearest != path and not nearest.is_dir()):
            raise InputError(f"cannot write to {path}")


def _write(path: Path | None, text: Callable[[], str], mode: str = "w") -> None:
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode, encoding="utf-8") as file:
            file.write(text())


def _print(result: SmokeResult, updates: bool) -> None:
    new = result.with_standing("new")
    for bucket in new:
        click.echo(f"{bucket.text}\n")
    for bucket in result.with_standing("added"):
        click.echo(
            printable(f"Added {bucket.id}  {bucket.kind}  {bucket.operator}  {bucket.title}")
        )
    rows = [(one.name, one.sentence, one.checks_text) for one in result.overloads]
    for line in table(rows):
        click.echo(line)
    if any(checks for _, _, checks in rows):
        click.echo("For each check, the numbers are the calls: ran/skipped/could not judge.")
    for remark in result.remarks:
        click.echo(printable(remark))
    if new or not result.error:  # an error gets its own line
        click.echo(printable(f"{result.headline}. {result.totals}"))
    if new and updates:
        say("The baseline is left as it was, since the smoke could not finish.")
    elif new:
        say(f"Fix {'it' if len(new) == 1 else 'them'}, or pass --update-baseline to accept.")


@click.command("smoke")
@campaign_options
@click.option("--time", "seconds", type=Duration(), help="Fuzz for at most this long.")
@click.option(
    "--calls",
    type=click.IntRange(1),
    metavar="N",
    help=f"Stop fuzzing after N calls. [default: {_DEFAULT_CALLS} within a minute, or --time]",
)
@click.option(
    "--jobs", type=click.IntRange(1), metavar="N", help="Workers. [default: one for each device]"
)
@click.option("--seed", default=0, show_default=True, metavar="N", help="Seed for every choice.")
@click.option(
    "--baseline",
    "baseline_path",
    type=_FILE,
    default="opfuzz-baseline.txt",
    show_default=True,
    help="The failures to accept.",
)
@click.option(
    "--update-baseline", is_flag=True, help="Add what would fail, and remove what no longer does."
)
@click.option(
    "--fail-on",
    multiple=True,
    callback=_kinds,
    metavar="KIND",
    help=f"Fail only for these: {', '.join(KINDS)}. Repeatable, or with commas. [default: all]",
)
@click.option(
    "--require-tested", is_flag=True, help="Exit with 3 unless every operator accepts a call."
)
@click.option("--junit", type=_FILE, help="Write a JUnit report.")
@click.option("--sarif", type=_FILE, help="Write a SARIF report.")
@click.option(
    "--summary",
    type=_FILE,
    help="Write a Markdown summary. [default: add it to $GITHUB_STEP_SUMMARY]",
)
@json_option
def smoke_command(
    options: CampaignOptions,
    baseline_path: Path,
    update_baseline: bool,
    fail_on: tuple[Kind, ...],
    require_tested: bool,
    junit: Path | None,
    sarif: Path | None,
    summary: Path | None,
    as_json: bool,
) -> int:
    """Replay known failures and the corpus, fuzz briefly, and pass or fail. For CI.

    Exits with 1 for a bucket that reproduces and is not in the baseline, and with 3 if it could
    not fuzz or no call returned. With one job and a budget of calls, the same corpus and seed give
    the same cases.

    Example: opfuzz smoke --load build/libmine.so --junit smoke.xml
    """
    started = time.monotonic()
    outputs = [path for path in (junit, sarif, summary) if path]
    _check_outputs(outputs, options.db, baseline_path, update_baseline)
    asked = replace(options.settings, is_smoke=True)
    if not (asked.seconds or asked.calls):
        asked = replace(asked, seconds=_DEFAULT_SECONDS, calls=_DEFAULT_CALLS)
    result = SmokeResult(
        str(baseline_path), asked.seed, opfuzz=importlib.metadata.version("opfuzz")
    )
    failure: BaseException | None = None
    try:
        baseline = read_baseline(baseline_path)
        started_campaign = options.started(asked, lambda traits: len(asked.devices))
        with started_campaign as (store, scope, settings, pool), Display(settings) as display:
            smoke = Smoke(store, scope, settings, baseline, fail_on, result)
            smoke.run(pool, display)
        untested = smoke.complaint_of_untested(require_tested)
        # An operator that always crashes is untested too, and its bucket can be accepted.
        if update_baseline and (not untested or result.with_standing("new")):
            baseline_path.parent.mkdir(parents=True, exist_ok=True)
            write_baseline(baseline_path, smoke.updated_baseline())
            result.updated = True
            for bucket in result.with_standing("new"):
                bucket.standing = "added"
        if untested:
            raise CannotFuzz(untested)
    except (InputError, CannotFuzz, KeyboardInterrupt) as error:
        failure = CannotFuzz(error) if isinstance(error, NothingToFuzz) else error
        result.error = str(error) or "it was interrupted"
    result.seconds = round(time.monotonic() - started, 3)
    _write(junit, lambda: junit_text(result))
    _write(sarif, lambda: sarif_text(result, folders_to_checkout_top()[-1]))
    page = os.environ.get("GITHUB_STEP_SUMMARY")
    shared = Path(page) if page else None  # with the step's other commands
    _write(summary or shared, lambda: job_summary_text(result), "w" if summary else "a")
    if as_json:
        print_json(result)
    else:
        _print(result, update_baseline)
    is_red = bool(result.with_standing("new"))
    if isinstance(failure, KeyboardInterrupt):
        say("Interrupted. What was found is saved, and the next smoke replays it.")
    if failure and not (is_red and isinstance(failure, CannotFuzz) and not update_baseline):
        raise failure
    if failure:
        say(f"Error: {failure}")
    return int(is_red)
