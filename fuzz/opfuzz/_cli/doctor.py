"""doctor."""

import click

from opfuzz._build import describe_build, resolve_loads
from opfuzz._cli.options import device_option, json_option, load_option, print_json, say, table
from opfuzz._doctor import examine


@click.command("doctor")
@device_option
@load_option
@json_option
def doctor_command(device: str, loads: tuple[str, ...], as_json: bool) -> None:
    """Try the engine and each detector on this machine, and say what is missing.

    Example: opfuzz doctor
    """
    build = describe_build(resolve_loads(loads), device)
    checks = examine(build, device, say)
    if as_json:
        print_json({"environment": build.environment, "checks": [c._asdict() for c in checks]})
        return
    environment = build.environment
    click.echo(
        f"opfuzz {environment.opfuzz}, torch {environment.torch}, Python {environment.python}"
    )
    rows = [("ok" if check.ok else "missing", check.name, check.detail) for check in checks]
    click.echo("\n".join(table(rows)))
