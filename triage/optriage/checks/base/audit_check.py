"""The base of the audits: checks that compare a valid call with another way to compute it."""

import abc
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from optriage.base.errors import InputError
from optriage.base.text import indented
from optriage.case import guarantees
from optriage.case.schema import Operator, base_name, is_torchs, namespace_of
from optriage.case.tree import path_text
from optriage.checks.base.call_script import CallScript
from optriage.checks.base.check import Check, Evidence, Failing, Site, quoted
from optriage.checks.base.comparison_check import product_name
from optriage.evidence.outcome import Difference, Relation
from optriage.finding.expected import Excuse
from optriage.finding.model import Finding, Kind
from optriage.finding.visibility import Needs

_INHERITED = Excuse(
    "passed-on",
    "The fault is torch's own: this operator passes its arguments on to one that breaks the rule.",
)


class AuditRule(NamedTuple):
    """How a rule's two sides are worded. Each may use {operator} and {dtype}."""

    title: str
    actual: str  # as in "is 3 with 4 threads"
    expected: str


class Sides(NamedTuple):
    """Statements of a script. `expected` runs first, and each sets the variable of its name."""

    setup: list[str]
    actual: list[str]
    expected: list[str]
    imports: tuple[str, ...] = ()


def difference_in(finding: Finding) -> Difference:
    difference = finding.outcome.difference
    if difference is None or difference.relation is None:
        raise InputError(f"a finding of the check {finding.check} has no difference")
    return difference


def relation_in(finding: Finding) -> Relation:
    relation = difference_in(finding).relation
    assert relation
    return relation


class AuditCheck(Check):
    """A subclass gives its `rules` by their names, and writes `both_sides` for the script."""

    is_audit = True
    rules: ClassVar[Mapping[str, AuditRule]]

    def judge(self, evidence: Evidence) -> Kind | None:
        if (difference := evidence.outcome.difference) is None:
            return None
        return "wrong-result" if difference.rule in ("value", "nan") else "mismatch"

    def excuse(self, finding: Finding) -> Excuse | None:
        origin = relation_in(finding).origin
        is_inherited = origin and is_torchs(origin) and not is_torchs(finding.case.operator)
        return super().excuse(finding) or (_INHERITED if is_inherited else None)

    def rule(self, finding: Finding) -> str:
        name, aspect = relation_in(finding).name, difference_in(finding).rule
        return name if aspect in ("value", "nan", "memory") else f"{name}-{aspect}"

    def site(self, finding: Finding) -> Site:
        operator = relation_in(finding).origin or finding.case.operator
        return Site(guarantees.code_family(operator), namespace_of(operator))

    def needs(self, finding: Finding) -> Needs:
        return super().needs(finding)._replace(values=True)

    def _wording(self, finding: Finding) -> AuditRule:
        relation = relation_in(finding)
        if relation.name not in self.rules:
            raise InputError(f"the rule {relation.name!r} is from a newer opfuzz; upgrade")
        words = {"operator": relation.operator, "dtype": relation.dtype}
        return AuditRule(*(text.format(**words) for text in self.rules[relation.name]))

    def arguments(self, finding: Finding) -> str:
        return " and ".join(f"`{path_text(path)}`" for path in relation_in(finding).arguments)

    def title(self, finding: Finding) -> str:
        aspect, title = difference_in(finding).rule, self._wording(finding).title
        aspect_words = {"value": "", "nan": "", "memory": "", "accepts": " (rejection)"}
        aspect_words["rejects"] = aspect_words["accepts"]
        operator = base_name(relation_in(finding).origin or finding.case.operator)
        return f"{title}{aspect_words.get(aspect, f' ({aspect})')} in {operator}"

    def sentence(self, finding: Finding) -> str:
        relation = relation_in(finding)
        origin = f" It comes from {relation.origin}." if relation.origin else ""
        is_own = relation.origin == finding.case.operator
        return self.what_differs(finding) + ("" if is_own else origin)

    def subject(self, finding: Finding) -> str:
        difference = difference_in(finding)
        at = f" at {list(difference.index)}" if difference.index else ""
        return f"{product_name(difference.product)}{at}"

    def what_differs(self, finding: Finding) -> str:
        difference, relation = difference_in(finding), relation_in(finding)
        _, ours, theirs = self._wording(finding)
        aspect, actual, expected = difference.rule, difference.actual, difference.expected
        if aspect == "rejects":
            return f"The call returns {theirs}, but {ours} it raises {quoted(actual)}."
        if aspect == "accepts":
            return f"The call returns {ours}, but {theirs} it raises {quoted(expected)}."
        if aspect == "count":
            return f"The call gives {actual} results {ours}, and {expected} {theirs}."
        verb = "is" if aspect in ("value", "nan") else f"has {aspect}"
        said = f"{self.subject(finding)} {verb} {actual} {ours}, and {expected} {theirs}."
        if relation.wrong:
            side = "first" if relation.wrong == "actual" else "second"
            said += f" Double precision gives {relation.opinion}, so the {side} is wrong."
        return said

    def complaint(self, finding: Finding) -> str:
        return ""

    @abc.abstractmethod
    def both_sides(self, finding: Finding, script: CallScript) -> Sides:
        """Writes the two ways to compute the product that differs."""

    def script(self, finding: Finding, operator: Operator, call: list[str]) -> Failing:
        difference = difference_in(finding)
        sides = self.both_sides(finding, CallScript(finding.case, operator, finding.torch_device))
        if difference.rule == "rejects":
            compared = [*sides.expected, *must_return(sides.actual)]
        elif difference.rule == "accepts":
            compared = [*sides.actual, *must_return(sides.expected)]
        else:
            compared = [*sides.expected, *sides.actual, *assertion(difference)]
        return Failing([*finding.profile.exact_math, *sides.setup, *compared], sides.imports)


def must_return(statements: list[str]) -> list[str]:
    complaint = '    raise AssertionError(f"only this way raises: {error}") from None'
    return ["try:", *indented(statements), "except Exception as error:", complaint]


def assertion(difference: Difference) -> list[str]:
    """Writes statements that fail, and show both sides, unless `actual` and `expected` agree."""
    lines = []
    if difference.made_dense:
        padding = "0.0" if difference.made_dense == "to_padded_tensor" else ""
        lines.append(f"actual = actual.{difference.made_dense}({padding})")
        lines.append("expected = expected.to_dense()")
    if attribute := {"shape": ".shape", "dtype": ".dtype", "stride": ".stride()"}.get(
        difference.rule
    ):
        actual, expected = f"actual{attribute}", f"expected{attribute}"
        return [*lines, f"assert {actual} == {expected}, ({actual}, {expected})"]
    if difference.rule == "count":
        return ["assert len(actual) == len(expected), (len(actual), len(expected))"]
    if difference.index:
        at = str(list(difference.index))
        lines.append(f"actual, expected = actual{at}, expected{at}")
    if "j" in difference.actual:  # a complex NaN equals any other
        lines.append(
            "actual, expected = (torch.stack([t.real, t.imag]) for t in (actual, expected))"
        )
    options = f"rtol=0, atol={difference.tolerance:.2g}, equal_nan=True, check_dtype=False"
    shown = 'msg=f"{actual.tolist()} is not {expected.tolist()}"'
    return [
        *lines,
        "torch.testing.assert_close(",
        f"    actual, expected, {options},",
        f"    {shown})",
    ]
