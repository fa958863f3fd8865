"""Holds that the kernel agrees with its decomposition, or its function in torch._refs."""

from typing import ClassVar

from optriage.case.source import function_source, operator_source
from optriage.checks.base.audit_check import (
    AuditCheck,
    AuditRule,
    Sides,
    difference_in,
    relation_in,
)
from optriage.checks.base.call_script import CallScript
from optriage.finding.model import Finding


class Decompositions(AuditCheck):
    rules: ClassVar = {
        "decomposition": AuditRule(
            "the decomposition differs", "from the kernel", "from its decomposition"
        )
    }

    def both_sides(self, finding: Finding, script: CallScript) -> Sides:
        kernel, named = operator_source(finding.case.operator), relation_in(finding).function
        other = function_source(named) if named else f"torch._decomp.decomposition_table[{kernel}]"
        difference = difference_in(finding)
        product = None if difference.rule == "accepts" else difference.product
        function = script.of(finding.case, callee="function").function(product)
        return Sides(
            [*script.definitions(), *function],
            [f"actual = call({kernel}, {script.listed()})"],
            [f"expected = call({other}, {script.listed()})"],
        )
