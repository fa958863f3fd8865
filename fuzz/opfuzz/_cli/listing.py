"""list."""

from pathlib import Path

import click

from opfuzz._cli.options import db_option, json_option, print_json, say, table
from optriage._schema import base_name
from optriage._store.reader import Reader
from optriage._store.records import Bucket
from optriage._text import count, shorten


def kind_text(bucket: Bucket) -> str:
    return f"{bucket.kind} ({bucket.detail})" if bucket.detail else bucket.kind


def _operators_text(bucket: Bucket) -> str:
    first, *others = dict.fromkeys(map(base_name, bucket.operators))
    return shorten(first, 48) + (f" +{len(others)}" if others else "")


@click.command("list")
@db_option
@click.option(
    "--all", "everything", is_flag=True, help="Include expected buckets, and any no rerun showed."
)
@json_option
def list_command(db: Path, everything: bool, as_json: bool) -> None:
    """List the buckets, worst first.

    Example: opfuzz list --json
    """
    with Reader.open(db) as store:
        stored = store.buckets()
    buckets = [bucket for bucket in stored if everything or bucket.listed_by_default]
    if as_json:
        print_json(buckets)
        return
    rows = [
        (b.id, kind_text(b), "expected" if b.expected else b.status, _operators_text(b), b.title)
        for b in buckets
    ]
    if rows:
        click.echo("\n".join(table([("ID", "KIND", "STATUS", "OPERATOR", "TITLE"), *rows])))
    hidden = len(stored) - len(buckets)
    more = f" --all adds {hidden} expected or never reproduced." if hidden else ""
    say(f"{count(len(buckets), 'bucket')}.{more}")
