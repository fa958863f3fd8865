"""Turns a log's bytes into the lines that the failing program printed."""

import json
import re

from optriage.base.errors import InputError

# Long enough for a C++ frame. Some patterns are quadratic in a line's length.
_MOST_LINE_CHARACTERS = 3000
_SAMPLE_BYTES = 4096
_COLOURS = re.compile(
    r"(?:\x1b|\^\[|\u241b)(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n^\u241b]*(?:\x07|\x1b\\))"
)
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
_DATE = r"(?:\d{4}[-/]\d\d[-/]\d\d[T ]|(?:\w{3},? )?\w{3} +\d\d? )"
_STAMP = rf"{_DATE}?{_CLOCK}(?:Z|[+-]\d\d:?\d\d| UTC| GMT)?"
# What others put before each line.
_PREFIXES = (
    rf"[^\t]*\t[^\t]*\t\ufeff?{_STAMP}",  # gh run view --log
    rf"\[{_STAMP}\]:?|{_STAMP}(?: \d\d[OE]\+?| std(?:out|err) [FP])?(?= |$)",  # CI services
    r"\[ *\d+\.\d+s?\]|#\d+ \d+\.\d+(?= )",  # seconds since the start
    r"\[(?:rank|default|gw)\d+\]:?|##\[\w+\]|[\w.-]+[-_]\d+ +\|(?= )",  # launchers
    r">(?= |>|$)|E(?= {2})",  # a quotation; pytest
)
_PREFIX = re.compile(rf"^(?:\ufeff|(?:{'|'.join(_PREFIXES)}) ?)+")
_FENCE = re.compile(r"^\s*(?:`{3,}|~{3,})(?:[\w+-]*\s*$)?|`{3,}\s*$|</?(?:pre|code|details)>")


def decode(data: bytes) -> str:
    text = data.decode(json.detect_encoding(data), errors="replace")
    sample = text[:_SAMPLE_BYTES]
    # A dying process may print a few bytes that are no text.
    odd = len(re.findall(r"[\x00-\x06\x0e-\x1a\ufffd]", sample))
    if odd > max(2, len(sample) // 10) or (odd and not re.search("[ -~]", sample)):
        raise InputError("it is a binary file, and neither a log nor an opfuzz crash file")
    if not text.strip():
        raise InputError("it is empty")
    return text


def _cleaned(line: str) -> str:
    if len(line) > _MOST_LINE_CHARACTERS:  # a report can be glued to the end of other output
        line = f"{line[: _MOST_LINE_CHARACTERS // 2]} ... {line[-_MOST_LINE_CHARACTERS // 2 :]}"
    line = _FENCE.sub("", _PREFIX.sub("", line.replace("\xa0", " "))).rstrip()
    quoted = re.fullmatch(r"\s*`([^`]+)`", line)
    return quoted[1] if quoted else line


def log_lines(text: str) -> list[str]:
    """Splits a log into lines, without the blank ones that copying tends to add."""
    lines = map(_cleaned, re.split(r"[\r\n]+", _COLOURS.sub("", text)))
    return [line for line in lines if line]
