"""Holds that a narrow dtype agrees with a wide one, wherever the true result fits the narrow."""

from typing import ClassVar

from optriage.case.tree import Path
from optriage.case.widths import WIDENINGS, with_wider_constants
from optriage.checks.base.audit_check import (
    AuditCheck,
    AuditRule,
    Sides,
    difference_in,
    relation_in,
)
from optriage.checks.base.call_script import CallScript
from optriage.finding.model import Finding


class Width(AuditCheck):
    rules: ClassVar = {
        "wider": AuditRule("narrow and wide dtype differ", "in the call's own dtype", "in {dtype}")
    }

    def both_sides(self, finding: Finding, script: CallScript) -> Sides:
        relation, product = relation_in(finding), difference_in(finding).product
        wider, kept = WIDENINGS[relation.dtype], {path[0] for path in relation.arguments}

        def widened(path: Path, name: str) -> str:
            dtype = wider.get(script.tensor_at(path).dtype)
            return f"{name}.to(torch.{dtype})" if dtype and path[0] not in kept else name

        setup, function = [*script.definitions(), *script.function(product)], "call"
        if (wide := with_wider_constants(finding.case, wider)) != finding.case:
            function = "wide_call"
            setup += script.of(wide).function(product, function)
        expected = f"expected = {function}({script.listed(widened)})"
        return Sides(setup, [f"actual = call({script.listed()})"], [expected])
