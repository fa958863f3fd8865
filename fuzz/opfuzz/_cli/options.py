"""Options that several commands share."""

import functools
import math
import re
import shlex
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource
from click.shell_completion import CompletionItem

from opfuzz._catalog.loads import resolve_loads
from optriage.base.errors import InputError
from optriage.base.text import printable, type_of_device

_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


class Duration(click.ParamType):  # type: ignore[type-arg]
    name = "duration"

    def __init__(self, allow_zero: bool = False) -> None:
        self._allow_zero = allow_zero

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        text, part = str(value).strip().lower(), r"(\d+(?:\.\d+)?)([smhd]|$)"
        if re.fullmatch(f"(?:{part})+", text):
            seconds = sum(float(n) * _UNIT_SECONDS[unit] for n, unit in re.findall(part, text))
            if math.isfinite(seconds) and (seconds or self._allow_zero):
                return seconds
        self.fail(f"{value!r} is not a duration such as 90, 90s, 10m or 8h", param, ctx)


def _device(ctx: click.Context, param: click.Parameter, value: str) -> str:
    from opfuzz._native.cudasim import device_meant

    if not re.fullmatch(r"[a-z_][a-z0-9_]*(:[0-9]+)?", value.lower()):
        raise click.BadParameter(f"{value!r} is not a device such as cpu or cuda:0")
    return "cpu" if type_of_device(value.lower()) == "cpu" else device_meant(value.lower())


def _devices(ctx: click.Context, param: click.Parameter, value: str) -> tuple[str, ...]:
    devices = tuple(dict.fromkeys(_device(ctx, param, name.strip()) for name in value.split(",")))
    if len({type_of_device(device) for device in devices}) > 1:
        raise click.BadParameter("devices have to be of one type, such as cuda:0,cuda:1")
    return devices


def _rules(ctx: click.Context, param: click.Parameter, path: Path | None) -> object:
    from opfuzz._cli.rules_file import read_rules
    from optriage.evidence.cryptic_rules import USUAL_RULES

    return read_rules(path) if path else USUAL_RULES


db_option = click.option(
    "--db",
    type=click.Path(path_type=Path, readable=False),
    default="opfuzz.db",
    envvar="OPFUZZ_DB",
    show_default=True,
    show_envvar=True,
    metavar="FILE",
    help="The database.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
device_option = click.option(
    "--device", default="cpu", show_default=True, callback=_device, help="The device to test."
)
devices_option = click.option(
    "--device",
    "devices",
    default="cpu",
    show_default=True,
    callback=_devices,
    metavar="DEV",
    help="cpu, meta, cuda, cudasim (CUDA with no GPU), mps, lab, or one that --load registers. "
    "cuda:0,cuda:1 spreads workers.",
)
rules_option = click.option(
    "--rules",
    type=click.Path(path_type=Path),
    callback=_rules,
    metavar="FILE",
    help="A TOML file that adds and mutes rules for cryptic errors.",
)
checker_option = click.option(
    "--checker",
    default="",
    metavar="NAME",
    help="Run under the device's own checker. cuda: memcheck, initcheck, racecheck, synccheck. "
    "mps: validation, gmalloc.",
)


def load_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds --load, --target and --reference, which the command gets together as `loads`."""

    @click.option(
        "--load",
        "loads",
        multiple=True,
        metavar="MODULE_OR_LIBRARY",
        help="Load a module, .py file or shared library that registers operators. Repeatable.",
    )
    @click.option(
        "--target",
        "targets",
        multiple=True,
        metavar="MODULE:FUNCTION",
        help="Treat this function, which takes tensors, as an operator. Repeatable.",
    )
    @click.option(
        "--reference",
        "references",
        multiple=True,
        metavar="[OPS=]MODULE:FUNCTION",
        help="Compare the results of these operators with this function's. Repeatable.",
    )
    @functools.wraps(command)
    def with_loads(loads: Any, targets: Any, references: Any, **others: Any) -> Any:
        return command(loads=resolve_loads(loads, targets, references), **others)

    return with_loads


def complete_ids(ctx: click.Context, param: click.Parameter, start: str) -> list[CompletionItem]:
    from optriage.store.reader import Reader

    try:
        with Reader.open(ctx.params.get("db") or Path("opfuzz.db")) as store:
            buckets = [bucket for bucket in store.buckets() if bucket.id.startswith(start)]
    except (InputError, sqlite3.Error):
        return []
    return [CompletionItem(bucket.id, help=printable(bucket.title)) for bucket in buckets]


bucket_argument = click.argument("bucket_id", metavar="ID", shell_complete=complete_ids)
triage_time_option = click.option(
    "--triage-time",
    type=Duration(allow_zero=True),
    default="30m",
    show_default=True,
    help="The most time for confirming, minimizing and explaining what was found.",
)


def db_flag(db: Path) -> str:
    """Spells --db for a hint that names another command."""
    source = click.get_current_context().get_parameter_source("db")
    return f" --db {shlex.quote(str(db))}" if source is ParameterSource.COMMANDLINE else ""
