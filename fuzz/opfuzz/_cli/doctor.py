"""`doctor`: says which parts work on this machine."""

import click

from opfuzz._cli.options import device_option, json_option, load_options
from opfuzz._cli.output import print_json, say, table
from opfuzz._workflows.doctor.host import examine
from optriage.environment.loads import Loads


@click.command("doctor")
@device_option
@load_options
@json_option
def doctor_command(device: str, loads: Loads, as_json: bool) -> None:
    """Try the engine and each detector on this machine, and say what is missing.

    On a device it also runs kernels with planted faults. Example: opfuzz doctor --device cuda
    """
    environment, checks = examine(loads, device, say)
    if as_json:
        print_json({"environment": environment, "checks": [c._asdict() for c in checks]})
        return
    click.echo(
        f"opfuzz {environment.opfuzz}, torch {environment.torch}, Python {environment.python}"
        + (f", {environment.hardware}" if environment.hardware else "")
    )
    rows = [("ok" if check.ok else "missing", check.name, check.detail) for check in checks]
    click.echo("\n".join(table(rows)))
