"""show and repro."""

from collections.abc import Callable
from pathlib import Path

import click
import msgspec

from opfuzz._cli.options import bucket_argument, db_option, json_option
from opfuzz._cli.output import print_json, say
from optriage._describe import sentence
from optriage._export.dossier import Dossier
from optriage._export.issue import issue_text
from optriage._export.plain_text import plain_text
from optriage._export.regression_tests import pytest_text, unittest_text
from optriage._store.reader import Reader
from optriage._text import printable_lines

_FORMATS: dict[str, Callable[[Dossier], str]] = {
    "script": lambda dossier: dossier.script.rstrip("\n"),
    "pytest": pytest_text,
    "unittest": unittest_text,
    "issue": issue_text,
}


def dossier_of(store: Reader, bucket_id: str) -> Dossier:
    return Dossier(store, store.bucket(store.resolve(bucket_id)))


def _details(dossier: Dossier) -> dict[str, object]:
    store, bucket, reproducer = dossier.store, dossier.bucket, dossier.reproducer
    return msgspec.structs.asdict(bucket) | {
        "reproducer": None if dossier.finding.log else dossier.script,
        "changes": dossier.cause.changes if dossier.cause else [],
        "minimize_seconds": reproducer and reproducer.minimize_seconds,
        "shows_when_aligned": reproducer and reproducer.shows_when_aligned,
        "signatures": store.signatures(bucket.id),
        "environment": dossier.environment,
        "decisions": store.decisions(bucket.id),
        "rechecks": [recheck._asdict() for recheck in store.rechecks(bucket.id)],
        "lead": dossier.lead.id,
        "findings": [
            stored._asdict() | {"description": sentence(stored.finding)}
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
        dossier = dossier_of(store, bucket_id)
        if as_json:
            print_json(_details(dossier))
        else:
            click.echo(plain_text(dossier))


@click.command("repro")
@bucket_argument
@db_option
@click.option(
    "--format",
    "format_",
    type=click.Choice(list(_FORMATS)),
    default="script",
    help="script (the default). pytest: a test file that fails until the bug is fixed. "
    "unittest: a method to add with the fix. issue: Markdown to paste.",
)
def repro_command(bucket_id: str, db: Path, format_: str) -> None:
    """Print a script that shows a bucket's fault, a test for it, or an issue.

    Nothing is sent anywhere.

    Example: opfuzz repro 3f9a > repro.py && python repro.py
    """
    with Reader.open(db) as store:
        dossier = dossier_of(store, bucket_id)
        text = _FORMATS[format_](dossier)
    if not (dossier.bucket.verified or dossier.finding.log):
        say(f"Note: this script is {dossier.script_state}.")
    click.echo(printable_lines(text))
