"""Routes by their operator. They stay text until they are asked for, as most never are."""

import re
from collections import defaultdict
from collections.abc import Iterable

from optriage.base.errors import InputError
from optriage.base.log import suppressed
from optriage.case.codec import case_from_json
from optriage.case.model import Case
from optriage.case.routes import is_route
from optriage.case.schema import family

MOST_ROUTES = 4
_OPERATOR, _FUNCTION = re.compile(r'"operator":"([^"]*)"'), re.compile(r'"function":"([^"]*)"')


class RouteBook:
    def __init__(self, lines: Iterable[str]) -> None:
        """Takes routes as `to_json` writes them."""
        self._lines: dict[str, dict[str, str]] = defaultdict(dict)  # by family, with the overload
        self._read: dict[str, list[Case]] = {}
        self.functions: set[str] = set()
        self.add(lines)

    def add(self, lines: Iterable[str]) -> None:
        for line in lines:
            if operator := _OPERATOR.search(line):
                self._lines[family(operator[1])][line] = operator[1]
                self.functions.update(_FUNCTION.findall(line))
        self._read = {}

    def leading_to(self, operator: str) -> list[Case]:
        """Lists the routes to it, and then to the most similar variants, which share its code."""
        if operator not in self._read:
            lines, routes = self._lines.get(family(operator), {}), list[Case]()
            for line in sorted(lines, key=lambda line: _distance(lines[line], operator)):
                with suppressed(InputError):
                    routes += filter(is_route, [case_from_json(line)])
                if len(routes) == MOST_ROUTES:
                    break
            self._read[operator] = routes
        return self._read[operator]


def _distance(first: str, second: str) -> tuple[bool, int, bool]:
    ours, theirs = (set(name.partition(".")[0].split("_")) for name in (first, second))
    return ("backward" in first) != ("backward" in second), len(ours ^ theirs), first != second
