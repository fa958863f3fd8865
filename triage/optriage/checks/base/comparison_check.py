"""The base of checks whose observer compares a call with another that has to give the same."""

import abc

from optriage.base.errors import InputError
from optriage.case.schema import Operator
from optriage.case.source import LEAVES, variable_at
from optriage.case.tree import Path, path_text
from optriage.checks.base.check import Check, Evidence, Failing, titled
from optriage.evidence.outcome import Difference, Product
from optriage.finding.model import Finding, Kind
from optriage.finding.visibility import Needs


class ComparisonCheck(Check):
    """A subclass names the `other` call, and writes `both_calls` for the script."""

    def judge(self, evidence: Evidence) -> Kind | None:
        if (difference := evidence.outcome.difference) is None:
            return None
        if difference.rule in ("value", "nan"):
            return "wrong-result"
        return None if evidence.outcome.device.borrowed else "mismatch"

    @abc.abstractmethod
    def other(self, finding: Finding) -> str:
        """Names the other call, with its verb: "the CPU gives"."""

    @abc.abstractmethod
    def both_calls(
        self, finding: Finding, operator: Operator, named: Path, returned: str
    ) -> list[str]:
        """Writes statements that set `actual` and `expected` to each call's `returned`.

        That expression may use `result`, and the arguments that a CallWriter has `named`.
        """

    def rule(self, finding: Finding) -> str:
        rule = _difference_in(finding).rule
        return "value" if rule == "nan" else rule  # a wrong kernel gives a wrong NaN too

    def needs(self, finding: Finding) -> Needs:
        return super().needs(finding)._replace(values=finding.outcome.difference is not None)

    def title(self, finding: Finding) -> str:
        difference = _difference_in(finding)
        what = "gradient" if difference.product.of == "gradient" else difference.rule
        return titled(f"wrong {what}", finding)

    def sentence(self, finding: Finding) -> str:
        difference = _difference_in(finding)
        actual, other = difference.actual, f"{self.other(finding)} {difference.expected}"
        if difference.rule == "count":
            return f"Gives {actual} results where {other}."
        if difference.rule in ("shape", "dtype"):
            actual = f"{difference.rule} {actual}"
        elif difference.index:
            actual += f" at {list(difference.index)}"
        return f"{product_name(difference.product)} has {actual} where {other}."

    def complaint(self, finding: Finding) -> str | None:
        return ""

    def script(self, finding: Finding, operator: Operator, call: list[str]) -> Failing:
        difference = _difference_in(finding)
        product, rule = difference.product, difference.rule
        named = () if product.of == "result" else product.path[:1]
        returned = f"len({LEAVES})" if rule == "count" else product_source(product)
        lines = self.both_calls(finding, operator, named, returned)
        if rule == "count":
            return Failing([*lines, "assert actual == expected, (actual, expected)"])
        if rule in ("shape", "dtype"):
            actual, expected = f"actual.{rule}", f"expected.{rule}"
            return Failing([*lines, f"assert {actual} == {expected}, ({actual}, {expected})"])
        if method := difference.made_dense:
            dense = f"{method}({'0.0' if method == 'to_padded_tensor' else ''})"
            lines.append(f"actual, expected = actual.{dense}, expected.{dense}")
        options = f"rtol=0, atol={difference.tolerance:.2g}, equal_nan=True, check_device=False"
        if self.needs(finding).reference:  # which may give a plain number
            options += ", check_dtype=False"
        at = str(list(difference.index)) if difference.index else ""
        return Failing([*lines, f"torch.testing.assert_close(actual{at}, expected{at}, {options})"])


def _difference_in(finding: Finding) -> Difference:
    if finding.outcome.difference is None:
        raise InputError(f"a finding of the check {finding.check} has no difference")
    return finding.outcome.difference


def product_name(product: Product) -> str:
    if product.of == "result":
        return f"Result {product.path[0]}" if product.path else "The result"
    name = f"`{path_text(product.path)}`"
    return f"The gradient of {name}" if product.of == "gradient" else f"Afterwards {name}"


def product_source(product: Product) -> str:
    if product.of == "result":
        return f"{LEAVES}[{product.path[0]}]" if product.path else "result"
    return variable_at(product.path) + (".grad" if product.of == "gradient" else "")
