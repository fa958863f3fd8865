"""mark, join, split and rebucket."""

from pathlib import Path

import click

from opfuzz._cli.options import bucket_argument, complete_ids, db_option
from opfuzz._cli.output import say, table
from optriage.base.errors import InputError
from optriage.base.text import count, is_web_address
from optriage.case.schema import catalog_spelling, is_named_by
from optriage.store.records import Action
from optriage.store.writer import Writer

_MARKS: dict[str, Action] = {"reported": "reported", "ignored": "ignored", "open": "open"}


def _print(store: Writer, ids: list[str]) -> None:
    rows = [
        (b.id, b.kind_text, b.status_text, b.operators_text, b.title)
        for b in map(store.bucket, ids)
    ]
    click.echo("\n".join(table(rows)))


@click.command("mark")
@bucket_argument
@click.argument(
    "status",
    required=False,
    metavar="[reported|ignored|open]",
    shell_complete=lambda ctx, param, start: [mark for mark in _MARKS if mark.startswith(start)],
)
@click.argument("url_argument", required=False, metavar="[URL]")
@click.option("--url", metavar="URL", help="Where it was reported.")
@click.option("--note", metavar="TEXT", help="Add a note, with or without a status.")
@db_option
def mark_command(
    bucket_id: str,
    status: str | None,
    url_argument: str | None,
    url: str | None,
    note: str | None,
    db: Path,
) -> None:
    """Record a decision on a bucket, or a note. `open` takes a decision back.

    Example: opfuzz mark 3f9a reported --url https://github.com/pytorch/pytorch/issues/1
    """
    url, note = url or url_argument, note and note.strip()
    if status is not None and status not in _MARKS:
        observed = "; `opfuzz recheck` finds out whether it is fixed" if status == "fixed" else ""
        raise InputError(
            f"a bucket can be marked reported, ignored or open, not {status!r}{observed}"
        )
    if not (status or note or url):
        raise InputError("give a status (reported, ignored or open), or a --note")
    if url is not None and not is_web_address(url):
        raise InputError(f"{url!r} is not an http or https address")
    if url and not status:
        status = "reported"
    with Writer.open(db) as store:
        bucket = store.resolve(bucket_id)
        if note:
            # A shell can pass bytes that are no text.
            store.bucketing.mark(bucket, "note", note.encode(errors="replace").decode())
        if status:
            store.bucketing.mark(bucket, _MARKS[status], *filter(None, [url]))
        _print(store, [bucket])


@click.command("join")
@click.argument("ids", nargs=-1, required=True, metavar="ID ID...", shell_complete=complete_ids)
@db_option
def join_command(ids: tuple[str, ...], db: Path) -> None:
    """Make several buckets one. All their ids keep working, and `split` undoes it.

    Example: opfuzz join 3f9a 71c0
    """
    with Writer.open(db) as store:
        buckets = list(dict.fromkeys(map(store.resolve, ids)))
        if len(buckets) < 2:
            raise InputError(f"give two or more different buckets; that is only {buckets[0]}")
        _print(store, [store.bucketing.join(buckets)])


@click.command("split")
@bucket_argument
@click.option(
    "--ops", "patterns", multiple=True, metavar="GLOB", help="Split off these operators' cases."
)
@click.option(
    "--argument",
    "arguments",
    multiple=True,
    metavar="NAME",
    help="Split off the cases that overrun this argument.",
)
@db_option
def split_command(
    bucket_id: str, patterns: tuple[str, ...], arguments: tuple[str, ...], db: Path
) -> None:
    """Undo a bucket's joins, or move some of its cases to a bucket of their own.

    Each part keeps the decisions and notes of the whole.

    Example: opfuzz split 3f9a --ops avg_pool3d
    """
    if patterns and arguments:
        raise InputError("split by --ops or by --argument, not both at once")
    with Writer.open(db) as store:
        bucket = store.resolve(bucket_id)
        findings = [stored.finding for stored in store.findings(bucket) if stored.id == stored.root]
        operators = sorted({finding.case.operator for finding in findings})
        overrun = sorted({finding.argument for finding in findings} - {""})
        leaving = []
        for pattern in patterns:
            named = [name for name in operators if is_named_by(catalog_spelling(pattern), name)]
            if not named:
                raise InputError(
                    f"{bucket} has no case of {pattern!r}, only {', '.join(operators)}"
                )
            leaving += named
        for name in set(arguments).difference(overrun):
            only = f", only {', '.join(overrun)}" if overrun else ""
            raise InputError(f"no case of {bucket} overruns {name!r}{only}")
        action: Action = (
            "split-operator" if patterns else "split-argument" if arguments else "split"
        )
        _print(store, store.bucketing.split(bucket, action, *leaving, *arguments))


@click.command("rebucket")
@db_option
def rebucket_command(db: Path) -> None:
    """Work the buckets out anew from the stored findings, as after an upgrade of opfuzz.

    Ids, marks, notes, joins and splits all stay.

    Example: opfuzz rebucket
    """
    with Writer.open(db) as store:
        done = store.bucketing.rebucket()
    say(
        f"{count(done.findings, 'finding')}, {done.changed_signatures:,} with a new signature: "
        f"{count(done.buckets_after, 'bucket')}, from {done.buckets_before:,}."
    )
