"""What commands print with."""

import json
import math
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence

import click

from opfuzz._cli.log_options import is_verbose
from optriage.base.log import log
from optriage.base.text import printable, shorten
from optriage.case.codec import to_plain

_GAP = "  "
_LEAST_CUT_WIDTH = 15  # ids and kinds stay whole


def print_json(data: object) -> None:
    click.echo(json.dumps(to_plain(data), indent=2))


def say(text: str) -> None:
    """Progress and hints, which go to standard error."""
    if not is_verbose():
        log.info("%s", text)
    click.echo(printable(text), err=True)


def shares_text(seconds: Mapping[str, float]) -> str:
    total, largest_first = sum(seconds.values()), sorted(seconds, key=lambda name: -seconds[name])
    shown = (name for name in largest_first if seconds[name] > total / 200)
    return ", ".join(f"{seconds[name] / total:.0%} {name}" for name in shown) or "none yet"


def line_width() -> float:
    """Says how much of a line of data is seen unwrapped. A pipe or a file takes any length."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else math.inf


def table(rows: Iterable[Sequence[object]], most_width: float = math.inf) -> list[str]:
    """Cuts the widest columns to keep within `most_width`."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    room = most_width - len(_GAP) * (len(widths) - 1)
    while sum(widths) > room and max(widths, default=0) > _LEAST_CUT_WIDTH:
        widths[widths.index(max(widths))] -= 1
    return [_GAP.join(map(_fitted, row, widths)).rstrip() for row in cells]


def _fitted(cell: str, width: int) -> str:
    return shorten(cell, width).ljust(width)
