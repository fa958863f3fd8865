"""What commands print with."""

import json
from collections.abc import Iterable, Mapping, Sequence

import click

from optriage._codec import to_plain
from optriage._text import printable


def print_json(data: object) -> None:
    click.echo(json.dumps(to_plain(data), indent=2))


def say(text: str) -> None:
    """Progress and hints, which go to standard error."""
    click.echo(printable(text), err=True)


def shares_text(seconds: Mapping[str, float]) -> str:
    total, largest_first = sum(seconds.values()), sorted(seconds, key=lambda name: -seconds[name])
    shown = (name for name in largest_first if seconds[name] > total / 200)
    return ", ".join(f"{seconds[name] / total:.0%} {name}" for name in shown) or "none yet"


def table(rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
