"""Handles text that came from an operator or a user."""

import re
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Makes text one line with control characters spelled out, safe for a terminal or comment."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def printable_lines(text: str) -> str:
    """Does as `printable`, but keeps the line breaks."""
    return "\n".join(map(printable, text.split("\n")))


def shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int = 8) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def is_web_address(text: str) -> bool:
    return text.isprintable() and re.fullmatch(r"(?i)https?://[^\s/]+\S*", text) is not None


def type_of_device(device: str) -> str:
    """Gives `cuda` for `cuda:1`."""
    return device.partition(":")[0]


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def indented(lines: Iterable[str]) -> list[str]:
    return [line and f"    {line}" for line in lines]
