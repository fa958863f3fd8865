"""Holds that the schema and the fake kernel are true, and that an error spoils no argument."""

from typing import ClassVar

from optriage.base.text import indented
from optriage.case.schema import Operator
from optriage.case.tree import path_text
from optriage.checks.base.audit_check import (
    AuditCheck,
    AuditRule,
    Sides,
    difference_in,
    relation_in,
)
from optriage.checks.base.call_script import CallScript
from optriage.checks.base.check import Failing
from optriage.checks.base.comparison_check import product_name
from optriage.finding.model import Finding


class Contract(AuditCheck):
    rules: ClassVar = {
        "alias": AuditRule("undeclared alias", "", ""),
        "write": AuditRule("undeclared write", "", ""),
        "after-error": AuditRule("an error spoils an argument", "", ""),
        "fake": AuditRule("the fake kernel differs", "from the fake kernel", "from the real one"),
    }

    def what_differs(self, finding: Finding) -> str:
        difference, relation = difference_in(finding), relation_in(finding)
        product = difference.product
        match relation.name:
            case "alias":
                shared = f"shares its memory with `{path_text(relation.arguments[0])}`"
                return f"{product_name(product)} {shared}, which the schema does not say."
            case "write":
                return f"Changes `{path_text(product.path)}`, which the schema does not say."
            case "after-error":
                return (
                    f"The call raises, and leaves `{path_text(product.path)}` with shape "
                    f"{difference.actual} on a storage of {difference.expected} bytes."
                )
        return super().what_differs(finding)

    def both_sides(self, finding: Finding, script: CallScript) -> Sides:
        difference = difference_in(finding)
        is_one = difference.rule not in ("count", "rejects")
        picked = script.picked(difference.product) if is_one else "result"
        function = [f"def call({script.listed()}):"]
        function += indented([*script.call("result = "), f"return {picked}"])
        fakes = script.listed(lambda path, name: f"mode.from_tensor({name})")
        setup = ["from torch._subclasses import FakeTensorMode", *script.on_device(), *function]
        actual = ["with FakeTensorMode() as mode:", f"    actual = call({fakes})"]
        return Sides(setup, actual, [f"expected = call({script.listed()})"])

    def script(self, finding: Finding, operator: Operator, call: list[str]) -> Failing:
        product, relation = difference_in(finding).product, relation_in(finding)
        if relation.name == "fake":
            return super().script(finding, operator, call)
        script = CallScript(finding.case, operator, finding.torch_device)
        tensor = script.picked(product)
        if relation.name == "alias":
            places = (
                f"{one}.untyped_storage().data_ptr()"
                for one in (tensor, script.names[relation.arguments[0]])
            )
            lines = [*script.call("result = "), f"ours, theirs = {', '.join(places)}"]
            lines.append("assert ours != theirs, f'the result and the input are both at {ours:#x}'")
        elif relation.name == "write":
            state = f"repr({tensor}.tolist())"
            lines = [f"before = {state}", *script.call(), f"after = {state}"]
            lines.append("assert after == before, f'{before} has become {after}'")
        else:
            lines = ["try:", *indented(script.call()), "except Exception:", "    pass"]
            lines += [
                f"t = {tensor}",
                "last = t.storage_offset() + sum((n - 1) * s for n, s in zip(t.shape, t.stride()))",
                "held = t.untyped_storage().nbytes() // t.element_size()",
                "assert 0 in t.shape or last < held, f'it reaches element {last} of {held}'",
            ]
        return Failing([*script.on_device(), *lines])
