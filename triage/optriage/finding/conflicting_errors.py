"""Finds where two errors about one call state conflicting facts.

Two true messages can differ in their numbers: a call may have several faults, and each side reports
one. So a number counts only where the call itself bears out the CPU's and not the other.
"""

import math
import re
from typing import NamedTuple

from optriage.case.model import Case, Tensor
from optriage.case.tree import walk
from optriage.evidence.error_messages import gist

_TOKEN = re.compile(r"-?\d+(?![\w.]\w)|[A-Za-z_]\w*")
_SHARED_WORDS = 3


class Conflict(NamedTuple):
    words: str  # that lead up to the number in both messages
    stated: int
    true: int


def _statements(message: str) -> dict[tuple[str, ...], int]:
    """Maps the words before each number to that number, where these occur once."""
    tokens = _TOKEN.findall(gist(message).lower())
    found = [
        (tuple(tokens[max(0, index - _SHARED_WORDS) : index]), int(token))
        for index, token in enumerate(tokens)
        if token.lstrip("-").isdigit() and index >= _SHARED_WORDS
    ]
    leads = [lead for lead, _ in found]
    return {lead: number for lead, number in found if leads.count(lead) == 1}


def _numbers_in(case: Case) -> set[int]:
    """Lists, generously, all that a true message might count, quote or add up."""
    numbers = {0, 1}
    for _, value in walk(case):
        if isinstance(value, Tensor):
            rank = len(value.shape)
            numbers |= {*value.shape, *range(-rank - 1, rank + 2), *(value.strides or ())}
            numbers |= {math.prod(value.shape[a:b]) for b in range(rank + 1) for a in range(b)}
            numbers |= {element for element in value.values if type(element) is int}
        elif isinstance(value, tuple):
            numbers |= set(range(len(value) + 1))
        elif type(value) is int:
            numbers.add(value)
    return numbers


def _values_of_argument(word: str, case: Case) -> set[int]:
    """Lists what a message may state for an argument, which "dimension" names as `dim`."""
    ranks = {len(value.shape) for _, value in walk(case) if isinstance(value, Tensor)}
    values: set[int] = set()
    for name, value in case.args.items():
        if len(name) > 2 and word.startswith(name) and type(value) is int:
            values |= {value, *(value + rank for rank in ranks if value < 0)}
    return values


def conflict(case: Case, message: str, cpu_message: str) -> Conflict | None:
    if message == cpu_message:
        return None
    stated = _statements(message)
    for lead, true in _statements(cpu_message).items():
        if stated.get(lead, true) == true:
            continue
        allowed = _values_of_argument(lead[-1], case)
        if true not in allowed:
            allowed = _numbers_in(case)
        # Past the first difference, the two may be about different faults.
        wrong = true in allowed and stated[lead] not in allowed
        return Conflict(" ".join(lead), stated[lead], true) if wrong else None
    return None
