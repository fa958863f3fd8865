"""Reads the message of a failed TORCH_INTERNAL_ASSERT."""

import re
from typing import NamedTuple

MARKER = "INTERNAL ASSERT FAILED"

_PATTERN = re.compile(
    rf'(?:\w+(?:Error|Exception): )?(?P<condition>.*?) ?{MARKER} at "?(?P<file>[^"\n]*?)"?'
    r":(?P<line>\d+),(?: please report a bug to PyTorch\.)? ?(?P<explanation>[^\n]*)"
)


class Assertion(NamedTuple):
    condition: str
    file: str
    line: int
    explanation: str

    @property
    def check(self) -> str:
        """The failed condition, or for `false` the explanation up to where it quotes values."""
        if self.condition not in ("false", "0", ""):
            return self.condition
        return self.explanation.lstrip(": ").partition(":")[0]


def read_assertion(message: str) -> Assertion | None:
    found = _PATTERN.search(message) if MARKER in message else None  # the search is quadratic
    if not found:
        return None
    file = found["file"].replace("\\", "/").rpartition("/")[2]
    return Assertion(found["condition"], file, int(found["line"]), found["explanation"].strip())
