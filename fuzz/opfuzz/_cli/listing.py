"""`list`: prints the buckets."""

import datetime
import time
from pathlib import Path
from typing import get_args

import click

from opfuzz._cli.options import Duration, db_flag, db_option, json_option
from opfuzz._cli.output import line_width, print_json, say, table
from optriage.base.errors import InputError
from optriage.base.text import count, printable
from optriage.export.csv_text import csv_text
from optriage.export.fix_classes import by_cause, class_summary
from optriage.finding.cause import CAUSE_CLASSES, cause_class
from optriage.finding.model import KINDS
from optriage.store.filters import BucketFilter
from optriage.store.reader import Reader
from optriage.store.records import Bucket, Decided, Observed

_STATUSES = (*get_args(Observed), *get_args(Decided), "expected")
_LEAST_BUCKETS_TO_SUM_UP = 30
_LEAST_WIDTH_FOR_ALL_COLUMNS = 150


def _causes(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> object:
    try:
        return tuple(map(cause_class, texts))
    except InputError as error:
        raise click.BadParameter(str(error)) from None


def _since(ctx: click.Context, param: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        return datetime.datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        pass
    try:
        return time.time() - Duration().convert(text, param, ctx)
    except click.BadParameter:
        raise click.BadParameter(f"{text!r} is no date (2026-03-14) or age (90m, 2d)") from None


def narrow_table(buckets: list[Bucket]) -> list[str]:
    header = "ID", "KIND", "STATUS", "CALL", "TITLE"
    rows = (
        (b.id, b.kind, b.status_text, b.public_text or b.operators_text, b.title) for b in buckets
    )
    return table([header, *rows], line_width())


def _table(buckets: list[Bucket]) -> list[str]:
    header = "ID", "KIND", "STATUS", "OPERATOR", "PUBLIC", "CAUSE", "TITLE"
    rows = (
        (
            b.id,
            b.kind_text,
            b.status_text,
            b.operators_text,
            b.public_text or "-",
            b.cause or "-",
            b.title,
        )
        for b in buckets
    )
    lines, width = table([header, *rows], line_width()), line_width()
    is_cramped = width < _LEAST_WIDTH_FOR_ALL_COLUMNS and max(map(len, lines)) >= width
    return narrow_table(buckets) if is_cramped else lines


def _grouped(groups: dict[str, list[Bucket]]) -> list[str]:
    lines = []
    for name, members in groups.items():
        public = sum(bucket.public is not None for bucket in members)
        rows = [
            (b.id, b.kind_text, b.public_text or b.operators_text, b.cause_text or b.title)
            for b in members
        ]
        lines += ["", printable(f"{name}: {count(len(members), 'bucket')}, {public} public")]
        lines += [f"  {line}" for line in table(rows, line_width() - 2)]
    return lines[1:]


@click.command("list")
@click.option("--kind", "kinds", type=click.Choice(KINDS), multiple=True, help="Of this kind.")
@click.option(
    "--status", "statuses", type=click.Choice(_STATUSES), multiple=True, help="With this status."
)
@click.option("--device", "devices", multiple=True, metavar="DEV", help="On cuda, cuda:1, ...")
@click.option(
    "--ops", "--operator", "operators", multiple=True, metavar="GLOB", help="In these operators."
)
@click.option(
    "--cause",
    "causes",
    multiple=True,
    callback=_causes,
    metavar="CLASS",
    shell_complete=lambda ctx, param, start: [
        name.replace(" ", "-") for name in CAUSE_CLASSES if name.replace(" ", "-").startswith(start)
    ],
    help=f"With this class of cause, or the start of one: {', '.join(CAUSE_CLASSES)}.",
)
@click.option(
    "--since", callback=_since, metavar="WHEN", help="First seen since a date, or within 90m or 2d."
)
@click.option("--text", default="", help="With these words in its message, frames, cause or notes.")
@click.option("--public", is_flag=True, help="Reached by a documented call.")
@click.option(
    "--ordinary", is_flag=True, help="Reached by a documented call with ordinary arguments."
)
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help="Include expected and ignored buckets, and any that no rerun showed.",
)
@click.option("--by", type=click.Choice(["cause"]), help="Group them.")
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@db_option
def list_command(
    db: Path, everything: bool, by: str | None, as_json: bool, as_csv: bool, **filters: object
) -> None:
    """List the buckets, best first: by harm, a documented call and ordinary arguments.

    A filter that is repeated matches any of its values.

    Example: opfuzz list --kind memory --public --by cause
    """
    if as_json and as_csv:
        raise InputError("give --json or --csv, not both")
    selection = BucketFilter(**filters)  # type: ignore[arg-type]
    with Reader.open(db) as store:
        stored = store.buckets()
    matching = selection.of(stored)
    asked_for = {"expected", "ignored", "flaky"}.intersection(selection.statuses)
    buckets = [
        bucket
        for bucket in matching
        if everything or bucket.listed_by_default or asked_for.intersection(bucket.statuses)
    ]
    groups = by_cause(buckets) if by else {"": buckets}
    ordered = [bucket for members in groups.values() for bucket in members]
    if as_json:
        print_json(ordered)
    elif as_csv:
        click.echo(csv_text(ordered), nl=False)
    else:
        if buckets:
            click.echo("\n".join(_grouped(groups) if by else _table(buckets)))
        if len(buckets) >= _LEAST_BUCKETS_TO_SUM_UP and (summary := class_summary(buckets)):
            hint = f"One issue for a class: opfuzz repro --cause CLASS --format issue{db_flag(db)}"
            for line in ("", *summary, hint, ""):
                say(line)
        hidden, filtered = len(matching) - len(buckets), len(stored) - len(matching)
        say(
            f"{count(len(buckets), 'bucket')}."
            + (f" The filters leave out {filtered:,}." if filtered else "")
            + (f" --all adds {hidden:,} expected, ignored or never reproduced." if hidden else "")
        )
