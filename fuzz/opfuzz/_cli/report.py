"""`report`: writes the HTML report."""

from pathlib import Path

import click

from opfuzz._cli.options import db_option
from opfuzz._cli.output import say
from optriage.base.text import count
from optriage.export.report import write_report
from optriage.store.reader import Reader


@click.command("report")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    default="opfuzz-report",
    show_default=True,
    metavar="DIR",
    help="The folder to write. An earlier report in it is replaced.",
)
@db_option
def report_command(out: Path, db: Path) -> None:
    """Write the buckets as static HTML pages, which need no network.

    Example: opfuzz report --out report
    """
    with Reader.open(db) as store:
        buckets = write_report(store, out)
    say(f"Wrote {count(buckets, 'bucket')}. Open {out / 'index.html'}")
