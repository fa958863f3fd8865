"""Lays out a call in Python source."""

import keyword
from collections.abc import Sequence

LINE_WIDTH = 100


def keyword_source(name: str, source: str) -> str:
    return f"**{{{name!r}: {source}}}" if keyword.iskeyword(name) else f"{name}={source}"


def broken_call(start: str, arguments: Sequence[str]) -> list[str]:
    """Writes a call whose arguments fill the lines below its `start`."""
    lines = [f"{start}(", "   "]
    for argument in arguments:
        if lines[-1].strip() and len(lines[-1]) + len(argument) + 2 > LINE_WIDTH:
            lines.append("   ")
        lines[-1] += f" {argument},"
    lines[-1] = lines[-1].removesuffix(",") + ")"
    return lines


def call_lines(start: str, arguments: Sequence[str]) -> list[str]:
    line = f"{start}({', '.join(arguments)})"
    return [line] if len(line) <= LINE_WIDTH else broken_call(start, arguments)
