"""`merge`: adds other databases to one."""

import contextlib
from pathlib import Path

import click

from opfuzz._cli.options import db_flag, db_option
from opfuzz._cli.output import say
from optriage.base.text import count
from optriage.store.file import check_writable
from optriage.store.merging import checked_copy, merge
from optriage.store.writer import Writer


@click.command("merge")
@click.argument("others", metavar="DB...", nargs=-1, required=True, type=click.Path(path_type=Path))
@db_option
def merge_command(others: tuple[Path, ...], db: Path) -> None:
    """Add other databases to this one: findings, decisions, corpus and coverage.

    The order does not matter, nor does merging one again. The others stay as they are, and nothing
    in them is run. If one cannot be read, none is merged.

    Example: opfuzz merge gpu1.db gpu2.db --db all.db
    """
    check_writable(db)
    with contextlib.ExitStack() as cleanup:
        sources = [cleanup.enter_context(checked_copy(path)) for path in others]
        store = cleanup.enter_context(Writer.open(db, create=True))
        before = [bucket.id for bucket in store.buckets()]
        merge(store, sources)
        known = set(map(store.resolve, before))
        listed = [bucket for bucket in store.buckets() if bucket.listed_by_default]
    new = sum(bucket.id not in known for bucket in listed)
    say(
        f"Merged {count(len(others), 'database')} into {db}, which has "
        f"{count(len(listed), 'bucket')} ({new} new). Next: opfuzz list{db_flag(db)}"
    )
