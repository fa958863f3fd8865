"""`show` and `repro`: print one bucket, or its reproducer."""

from collections.abc import Callable
from pathlib import Path

import click
import msgspec

from opfuzz._cli.options import bucket_argument, complete_ids, db_option, json_option
from opfuzz._cli.output import print_json, say
from optriage.base.errors import InputError
from optriage.base.text import count, printable_lines
from optriage.export.bucket_view import BucketView
from optriage.export.class_issue import class_issue_text, class_script, stands_alone
from optriage.export.issue import issue_text
from optriage.export.plain_text import plain_text
from optriage.export.regression_tests import pytest_text, unittest_text
from optriage.finding.cause import cause_class
from optriage.finding.codec import finding_to_plain
from optriage.oracle.judging import sentence
from optriage.store.ranking import merits, score
from optriage.store.reader import Reader

_MOST_ISSUE_CHARACTERS = 65_536
_FORMATS: dict[str, Callable[[BucketView], str]] = {
    "script": lambda view: view.script.rstrip("\n"),
    "pytest": pytest_text,
    "unittest": unittest_text,
    "issue": issue_text,
}


def view_of(store: Reader, bucket_id: str) -> BucketView:
    return BucketView(store, store.bucket(store.resolve(bucket_id)))


def _details(view: BucketView) -> dict[str, object]:
    store, bucket, reproducer = view.store, view.bucket, view.reproducer
    return msgspec.structs.asdict(bucket) | {
        "score": score(bucket),
        "merits": [merit._asdict() for merit in merits(bucket)],
        "reproducer": None if view.finding.log else view.script,
        "changes": view.cause.changes if view.cause else [],
        "minimize_seconds": reproducer and reproducer.minimize_seconds,
        "shows_when_aligned": reproducer and reproducer.shows_when_aligned,
        "signatures": store.signatures(bucket.id),
        "environment": view.environment,
        "decisions": store.decisions(bucket.id),
        "rechecks": [recheck._asdict() for recheck in store.rechecks(bucket.id)],
        "lead": view.lead.id,
        "findings": [
            stored._asdict()
            | {"finding": finding_to_plain(stored.finding), "description": sentence(stored.finding)}
            for stored in store.findings(bucket.id)
        ],
    }


@click.command("show")
@bucket_argument
@db_option
@json_option
def show_command(bucket_id: str, db: Path, as_json: bool) -> None:
    """Show one bucket: the fault, its cause, reproducer, frames and cases.

    ID is a bucket's id, or the start of one. Example: opfuzz show 3f9a
    """
    with Reader.open(db) as store:
        view = view_of(store, bucket_id)
        if as_json:
            print_json(_details(view))
        else:
            click.echo(plain_text(view))


def _class_text(store: Reader, cause: str, format_: str) -> str:
    name = cause_class(cause)
    wanted = (b for b in store.buckets() if b.cause == name and b.listed_by_default)
    views = [BucketView(store, bucket) for bucket in wanted if not bucket.is_settled]
    if not views:
        raise InputError(f"no open bucket has the cause {name!r}; see `opfuzz list --by cause`")
    if format_ == "issue":
        text = class_issue_text(name, views)
        if len(text) > _MOST_ISSUE_CHARACTERS:
            say(f"Note: GitHub takes {_MOST_ISSUE_CHARACTERS:,} characters, so attach the script.")
        return text
    if format_ != "script":
        raise InputError("a class of buckets is written as --format script or issue")
    scripted = [view for view in views if stands_alone(view)]
    if not scripted:
        raise InputError(f"no bucket with the cause {name!r} has a script that stands alone")
    if left_out := len(views) - len(scripted):
        say(f"Note: this leaves out {count(left_out, 'bucket')} with no script that stands alone.")
    return class_script(scripted).rstrip("\n")


@click.command("repro")
@click.argument("bucket_id", metavar="[ID]", required=False, shell_complete=complete_ids)
@click.option("--cause", metavar="CLASS", help="In place of ID: every bucket with such a cause.")
@db_option
@click.option(
    "--format",
    "format_",
    type=click.Choice(list(_FORMATS)),
    default="script",
    help="script (the default). pytest: a test file that fails until the bug is fixed. "
    "unittest: a method to add with the fix. issue: Markdown to paste.",
)
def repro_command(bucket_id: str | None, cause: str | None, db: Path, format_: str) -> None:
    """Print a script that shows a bucket's fault, a test for it, or an issue.

    Nothing is sent anywhere.

    Example: opfuzz repro 3f9a > repro.py && python repro.py
    """
    if (bucket_id is None) == (cause is None):
        raise click.UsageError("give a bucket's ID or --cause, and not both")
    with Reader.open(db) as store:
        if bucket_id is None:
            click.echo(printable_lines(_class_text(store, str(cause), format_)))
            return
        view = view_of(store, bucket_id)
        text = _FORMATS[format_](view)
    if not (view.bucket.verified or view.finding.log):
        say(f"Note: this script is {view.script_state}.")
    click.echo(printable_lines(text))
