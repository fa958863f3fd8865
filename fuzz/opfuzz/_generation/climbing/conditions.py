"""Makes a condition true that a message quotes, such as `a.numel() == b.size(0) - 1`.

The text is parsed and never run. A variable that is no argument gets a small number at random.
"""

import ast
import functools
import operator as op
import re
import warnings
from collections.abc import Callable
from typing import Any, Literal

from opfuzz._generation.climbing.measures import Measure, with_argument
from opfuzz._generation.climbing.names import meant_by
from opfuzz._generation.rng import Rng
from optriage.case.model import Case

_QUOTES = re.compile(
    r"Expected (.+?) to be true|Check failed: (.+?)(?: \(-?\d+ vs|\.? *$)|^(.+?) ?INTERNAL ASSERT"
    r"|[Aa]ssert(?:ion)?(?: failed:)? [`']?(.+?)['`]?(?: failed|$)|^(.+?) must be true"
)
_FROM_CPP = (
    (r"static_cast<[^>]*>|\((?:u?int\d*(?:_t)?|size_t|long)\)|\w+::|\.value\(\)", ""),
    (r"->", "."), (r"&&", " and "), (r"\|\|", " or "), (r"!(?!=)", " not "),
    (r"\btrue\b", "1"), (r"\bfalse\b", "0"), (r"(?<=\d)[uUlL]+\b", ""),
)  # fmt: skip
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: op.add, ast.Sub: op.sub, ast.Mult: op.mul, ast.Div: op.floordiv,
    ast.FloorDiv: op.floordiv, ast.Mod: op.mod, ast.BitAnd: op.and_, ast.Eq: op.eq,
    ast.NotEq: op.ne, ast.Lt: op.lt, ast.LtE: op.le, ast.Gt: op.gt, ast.GtE: op.ge,
}  # fmt: skip
_METHODS: dict[str, Literal["rank", "numel", "items"]] = {
    "dim": "rank", "ndim": "rank", "ndimension": "rank", "numel": "numel", "size": "items",
}  # fmt: skip
_PRESENCE = ("has_value", "defined")
_NUMBERS = (*range(1, 34), 48, 64, 128, 256, 512, 0, -1)


class _Unreadable(Exception):
    pass


@functools.lru_cache(maxsize=1024)
def condition_in(message: str) -> ast.expr | None:
    quoted = _QUOTES.search(message)
    text = "".join(filter(None, quoted.groups())) if quoted else ""
    for cpp, python in _FROM_CPP:
        text = re.sub(cpp, python, text)
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        return None


class _Reading:
    """One guess at what the condition's variables stand for."""

    def __init__(self, rng: Rng, case: Case) -> None:
        self._rng, self._case = rng, case
        self._arguments: dict[str, str] = {}
        self._guesses: dict[str, int] = {}
        self.measures: dict[Measure, None] = {}
        self.optionals: list[str] = []  # whose presence it asks about

    def _argument(self, node: ast.expr) -> str:
        while isinstance(node, ast.Subscript):
            node = node.value
        if not isinstance(node, ast.Name):
            return ""
        if node.id not in self._arguments:
            self._arguments[node.id] = self._rng.pick(meant_by(node.id, self._case.args) or [""])
        return self._arguments[node.id]

    def _measure(self, node: ast.expr, case: Case) -> Measure:
        match node:
            case (
                ast.Call(ast.Attribute(of, "size"), [dim])
                | ast.Subscript(ast.Attribute(of, "shape"), dim)
                | ast.Subscript(ast.Call(ast.Attribute(of, "sizes" | "size")), dim)
            ):
                return Measure(self._argument(of), "size", self.value(dim, case))
            case ast.Call(ast.Attribute(ast.Call(ast.Attribute(of, "sizes")), "size")):
                return Measure(self._argument(of), "rank")
            case ast.Call(ast.Attribute(of, method)) | ast.Attribute(of, method):
                if method not in _METHODS:
                    raise _Unreadable
                return Measure(self._argument(of), _METHODS[method])
            case ast.Call(ast.Name("len"), [of]):
                return Measure(self._argument(of), "items")
        return Measure(self._argument(node), "value")

    def value(self, node: ast.expr, case: Case) -> int:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.UnaryOp(ast.Not(), operand):
                return not self.value(operand, case)
            case ast.UnaryOp(ast.USub(), operand):
                return -self.value(operand, case)
            case ast.BoolOp(joint, parts):
                truths = [self._truth(part, case) for part in parts]
                return all(truths) if isinstance(joint, ast.And) else any(truths)
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
                if type(sign) not in _OPERATORS:
                    raise _Unreadable
                return _OPERATORS[type(sign)](self.value(left, case), self.value(right, case))
            case ast.Call(ast.Attribute(of, method)) if method in _PRESENCE:
                self.optionals.append(name := self._argument(of))
                return case.args.get(name) is not None
        measure = self._measure(node, case)
        if (measured := measure.read(case)) is None:
            return self._guesses.setdefault(ast.dump(node), self._rng.pick((1, 1, 2, 2, 3, 4)))
        self.measures[measure] = None
        return measured

    def _truth(self, node: ast.expr, case: Case) -> bool:
        try:
            return bool(self.value(node, case))
        except (_Unreadable, ZeroDivisionError):
            return False

    def parts_true(self, node: ast.expr, case: Case) -> int:
        """Counts the true parts of a conjunction, so that they can be met one at a time."""
        is_joint = isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And)
        return sum(self._truth(part, case) for part in (node.values if is_joint else [node]))  # type: ignore[attr-defined]


def satisfy(rng: Rng, case: Case, message: str, defaults: dict[str, Any]) -> Case | None:
    """Changes one number, or leaves an argument out, so that more of the condition holds."""
    if (condition := condition_in(message)) is None:
        return None
    whole = Case(case.operator, defaults | case.args)
    reading = _Reading(rng, whole)
    before = reading.parts_true(condition, whole)
    measures = [*reading.measures]
    for name in filter(None, reading.optionals[:]):
        without = with_argument(whole, name, None)
        if name in defaults and reading.parts_true(condition, without) > before:
            return with_argument(case, name, None)
    for index in rng.sample(len(measures), len(measures)):
        measure = measures[index]
        known = [one.read(whole) or 0 for one in measures]
        for number in (*_NUMBERS, *(n + step for n in known for step in (0, 1, -1))):
            changed = measure.put(whole, number)
            if reading.parts_true(condition, changed) > before:
                return with_argument(case, measure.argument, changed.args[measure.argument])
    return None
