"""`doctor`: says which parts work on this machine."""

from pathlib import Path

import click

from opfuzz._cli.options import db_option, device_option, json_option, load_options
from opfuzz._cli.output import print_json, say, table
from opfuzz._workflows.doctor.host import Examination
from opfuzz._workflows.doctor.report import Report
from optriage.base.text import printable
from optriage.environment.loads import Loads


def _print(examination: Examination, as_json: bool) -> None:
    environment, checks = examination.environment, examination.checks
    assert environment
    if as_json:
        print_json({"environment": environment, "checks": [c._asdict() for c in checks]})
        return
    click.echo(
        f"opfuzz {environment.opfuzz}, torch {environment.torch}, Python {environment.python}"
        + (f", {printable(environment.hardware)}" if environment.hardware else "")
    )
    click.echo("\n".join(table([check.row for check in checks])))


def _write(report: Report | None, examination: Examination, db: Path) -> None:
    if report:
        report.write(examination, db)
        say(f"Wrote {report.path}. Read it before you send it.")


@click.command("doctor")
@device_option
@load_options
@click.option(
    "--checker",
    default="",
    metavar="NAME",
    help="Also try this checker of the device's, if it is too costly to try unasked: gmalloc.",
)
@click.option(
    "--report",
    "report_path",
    type=click.Path(path_type=Path, dir_okay=False),
    help="Write what a bug report about opfuzz needs to this file, with no personal paths.",
)
@db_option
@json_option
def doctor_command(
    device: str, loads: Loads, checker: str, report_path: Path | None, db: Path, as_json: bool
) -> None:
    """Try the engine and each detector on this machine, and say what is missing.

    On a device it also runs kernels with planted faults. Example: opfuzz doctor --device cuda
    """
    report, examination = Report(report_path) if report_path else None, Examination(loads, device)
    try:
        examination.carry_out(checker, say)
        _print(examination, as_json)
    except BaseException:
        try:
            _write(report, examination, db)
        except OSError as error:  # which must not hide the first
            say(f"The report could not be written: {error.strerror}")
        raise
    _write(report, examination, db)
