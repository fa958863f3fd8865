"""Finds the cases in a text: alone, in a Markdown fence, after a comment, in any order of keys."""

import json
import re
from itertools import islice

from optriage.base.errors import InputError
from optriage.base.log import suppressed
from optriage.case.codec import case_from_json
from optriage.case.model import Case

MOST_CASES = 100
# Each try may read all the text, so their number is bounded.
_MOST_TRIES = 2 * MOST_CASES
_START = r'(?=\{\s{0,99}"(?:version|operator|args|backward|via)"\s{0,9}:)'


def cases_in(text: str, anywhere: bool) -> list[Case]:
    """Finds the cases in a text. Unless `anywhere`, only those that start a line count."""
    if '"operator"' not in text or '"args"' not in text:
        return []
    cases, end, decoder = [], 0, json.JSONDecoder()
    first = len(text) - len(text.lstrip())
    starts = re.finditer(_START if anywhere else rf"(?m)^[ \t`]{{0,16}}{_START}", text)
    for start in islice((found.end() for found in starts if found.end() >= end), _MOST_TRIES):
        fields: dict[str, object] = {}
        with suppressed(ValueError, RecursionError):
            fields, end = decoder.raw_decode(text, start)
        if start == first and not fields:
            case_from_json(text)  # which says what is wrong with it
        if {"operator", "args"} <= fields.keys():
            cases.append(case_from_json(text[start:end]))
    if len(cases) > MOST_CASES:
        raise InputError(f"it holds over {MOST_CASES} cases; for so many, use `run --seeds`")
    return cases
