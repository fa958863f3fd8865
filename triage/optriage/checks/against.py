"""Holds that the build under test does what another build does with the same call.

A finding holds the outcome of the build that its script fails on, and a `Contrast` with the rest.
"""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from optriage.base.errors import InputError
from optriage.base.text import shorten
from optriage.case import guarantees
from optriage.case.model import Complex
from optriage.case.schema import Operator, namespace_of
from optriage.case.source import LEAVES, CallWriter, number_source
from optriage.checks.base.check import Check, Evidence, Failing, Site, message_site, quoted, titled
from optriage.checks.base.comparison_check import product_name, product_source
from optriage.evidence.error_messages import error_site, gist
from optriage.evidence.outcome import Contrast, Difference
from optriage.finding.expected import Excuse
from optriage.finding.model import Finding, Kind
from optriage.finding.runner import ScriptRun
from optriage.finding.visibility import AGAINST, Needs

_TITLE_WIDTH = 90
# A difference's numbers are stored with seven digits.
_STORED_PRECISION = 1e-6


def _contrast_in(finding: Finding) -> Contrast:
    if finding.outcome.contrast is None:
        raise InputError(f"a finding of the check {AGAINST} names no other build")
    return finding.outcome.contrast


def _builds(contrast: Contrast) -> tuple[str, str]:
    """Names the build that the script fails on, and then the one that it passes on."""
    tested = f"the build under test (torch {contrast.tested})"
    other = f"the other build (torch {contrast.other})"
    return (other, tested) if contrast.is_fix else (tested, other)


def _difference_in(finding: Finding) -> Difference | None:
    """Returns the difference between the builds. That of another check is not one."""
    return None if _contrast_in(finding).fault else finding.outcome.difference


def _check_behind(message: str, operator: str) -> str:
    """Identifies a check without the name of its caller, or sizes such as 16x8."""
    said = re.sub(r"^[\w.:]+(?:\(\):?|:) ", "", gist(message))
    said = re.sub(r"(?<=\d)(?:x-?\d+)+\b", "", said)
    return error_site(said or message, operator)


class Against(Check):
    """Its rules are `fault`, `rejects` and those of any comparison, each as `new-` or `gone-`."""

    def __init__(self, others: Mapping[str, Check]) -> None:
        super().__init__(AGAINST)
        self._others = others

    def _fault(self, finding: Finding) -> tuple[Check, Finding] | None:
        """Returns the check that only one build fails, and the finding as that check made it."""
        if not (name := _contrast_in(finding).fault):
            return None
        if name not in self._others:
            raise InputError(f"the check {name!r} is from a newer opfuzz; upgrade")
        return self._others[name], replace(finding, check=name)

    def judge(self, evidence: Evidence) -> Kind | None:
        """Judges what differs where neither build has a fault of its own."""
        difference = evidence.outcome.difference
        return "wrong-result" if difference and difference.rule in ("value", "nan") else "mismatch"

    def excuse(self, finding: Finding) -> Excuse | None:
        fault = self._fault(finding)
        return fault[0].excuse(fault[1]) if fault else super().excuse(finding)

    def rule(self, finding: Finding) -> str:
        contrast, difference = _contrast_in(finding), _difference_in(finding)
        rule = "fault" if contrast.fault else difference.rule if difference else "rejects"
        return f"{'gone' if contrast.is_fix else 'new'}-{'value' if rule == 'nan' else rule}"

    def site(self, finding: Finding) -> Site:
        """Goes by the check that one build has, if any: it may guard many kernels."""
        operator, fault = finding.case.operator, self._fault(finding)
        if _difference_in(finding):
            return Site(guarantees.code_family(operator), namespace_of(operator))
        message = _contrast_in(finding).instead if fault else finding.outcome.message
        if fault and not message:
            name, namespace = fault[0].site(fault[1])
            return Site(f"{fault[0].name}/{fault[0].rule(fault[1])} {name}", namespace)
        return message_site(finding, _check_behind(message, operator))

    def needs(self, finding: Finding) -> Needs:
        fault = self._fault(finding)
        own = Needs(values=finding.outcome.difference is not None)
        needs = fault[0].needs(fault[1]) if fault else own
        accepts = not _contrast_in(finding).instead
        return needs._replace(checks=(AGAINST, *needs.checks), acceptance=accepts)

    def title(self, finding: Finding) -> str:
        is_fix = _contrast_in(finding).is_fix
        if fault := self._fault(finding):
            return f"{'fixed' if is_fix else 'regression'}: {fault[0].title(fault[1])}"
        if difference := _difference_in(finding):
            what: str = "value" if difference.rule == "nan" else difference.rule
            what = "gradient" if difference.product.of == "gradient" else what
            return titled(f"fixed: wrong {what}" if is_fix else f"changed {what}", finding)
        change = "no longer says" if is_fix else "newly rejects with"
        return shorten(f'{change} "{gist(finding.outcome.message)}"', _TITLE_WIDTH)

    def sentence(self, finding: Finding) -> str:
        contrast = _contrast_in(finding)
        failing, passing = _builds(contrast)
        if fault := self._fault(finding):
            ending = (
                f"rejects it with {quoted(contrast.instead)}" if contrast.instead else "returns"
            )
            said = fault[0].sentence(fault[1]).removesuffix(".")
            return f"Only on {failing}: {said}. On that call, {passing} {ending}."
        if (difference := _difference_in(finding)) is None:
            error = quoted(finding.outcome.message)
            return f"Only {failing} rejects the call, with {error}, and {passing} accepts it."
        if difference.rule == "count":
            subject = "The number of results is"
        elif difference.rule in ("shape", "dtype"):
            subject = f"{product_name(difference.product)} has {difference.rule}"
        else:
            at = f", at {list(difference.index)}," if difference.index else ""
            subject = f"{product_name(difference.product)} has{at}"
        said = (
            f"{subject} {difference.actual} on {failing}, and {difference.expected} on {passing}."
        )
        why = " Only the latter stays so with contiguous arguments in double precision."
        return said + why * contrast.is_fix

    def detail(self, finding: Finding) -> str | None:
        fault = self._fault(finding)
        return fault[0].detail(fault[1]) if fault else None

    def complaint(self, finding: Finding) -> str | None:
        if fault := self._fault(finding):
            return fault[0].complaint(fault[1])
        return "" if finding.outcome.difference else None

    def expected_failure(self, finding: Finding) -> str:
        fault = self._fault(finding)
        failure = (
            fault[0].expected_failure(fault[1]) if fault else super().expected_failure(finding)
        )
        where = "the other build" if _contrast_in(finding).is_fix else "the build under test"
        return f"{failure}, on {where} alone"

    def shows_in(self, finding: Finding, run: ScriptRun) -> bool:
        fault = self._fault(finding)
        return fault[0].shows_in(fault[1], run) if fault else super().shows_in(finding, run)

    def script(self, finding: Finding, operator: Operator, call: list[str]) -> Failing:
        if fault := self._fault(finding):
            return fault[0].script(fault[1], operator, call)
        if (difference := _difference_in(finding)) is None:
            return Failing(call)
        product = difference.product
        named = () if product.of == "result" else product.path[:1]
        writer = CallWriter(finding.case, operator, finding.torch_device, named=named)
        return Failing([*writer.statements("result = "), *_assertion(difference)])


def _assertion(difference: Difference) -> list[str]:
    """Writes statements that hold `result` to what the build without the fault gives."""
    rule, expected = difference.rule, difference.expected
    product = f"torch.as_tensor({product_source(difference.product)})"
    forms = {
        "count": f"str(len({LEAVES}))",
        "shape": f"str(list({product}.shape))",
        "dtype": f"str({product}.dtype).removeprefix('torch.')",
    }
    if rule in forms:
        return [f"actual = {forms[rule]}", f"assert actual == {expected!r}, actual"]
    if method := difference.made_dense:
        product += f".{method}({'0.0' if method == 'to_padded_tensor' else ''})"
    at = str(list(difference.index)) if difference.index else ""
    number = _number_in(expected)
    lines = [f"actual, expected = {product}{at}.item(), {number_source(number)}"]
    is_whole = isinstance(number, int) and not difference.tolerance
    if is_whole:
        return [*lines, "assert actual == expected, actual"]
    options = f"rtol={_STORED_PRECISION}, atol={difference.tolerance:.2g}, equal_nan=True"
    return [*lines, f"torch.testing.assert_close(actual, expected, {options}, check_dtype=False)"]


def _number_in(text: str) -> bool | int | float | Complex:
    """Reads a stored number, since a database's text must not become code."""
    if text in ("True", "False"):
        return text == "True"
    try:
        if text.removeprefix("-").isdecimal():
            return int(text)
        return Complex(complex(text).real, complex(text).imag) if "j" in text else float(text)
    except ValueError:
        raise InputError(f"the database holds a malformed number: {text!r}") from None
