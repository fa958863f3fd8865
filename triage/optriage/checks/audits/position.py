"""Holds that an element's result does not depend on where it lies."""

from typing import ClassVar

from optriage.case.tree import Path
from optriage.checks.base.audit_check import (
    AuditCheck,
    AuditRule,
    Sides,
    difference_in,
    relation_in,
)
from optriage.checks.base.call_script import CallScript
from optriage.finding.model import Finding

# It leaves the longest tail after any vector loop, up to two registers of 64 bytes.
ROW_LENGTH = 255


class Position(AuditCheck):
    rules: ClassVar = {
        "tail": AuditRule(
            "vector and tail differ",
            "in the body of a long vector",
            "for the same input in its tail",
        ),
        "batch": AuditRule(
            "batch and row differ", "in the last row of a batch", "for that row alone"
        ),
    }

    def both_sides(self, finding: Finding, script: CallScript) -> Sides:
        relation, function = relation_in(finding), script.function(difference_in(finding).product)
        first, *batched = relation.numbers
        if relation.name == "batch":
            paths = [path for number, path in enumerate(script.names) if number in batched]
            row = script.listed(lambda path, name: f"{name}[{first}:]" if path in paths else name)
            return Sides(
                [*script.definitions(), *function],
                [f"actual = call({script.listed()})[{first}:]"],
                [f"expected = call({row})"],
            )
        has_rows = any(script.tensor_at(path).shape for path in script.names)

        def lengthened(path: Path, source: str) -> str:
            tensor = script.tensor_at(path)
            if has_rows and not tensor.shape:
                return source
            one = source if tensor.numel == 1 else f"{source}.flatten()[{first % tensor.numel}]"
            return f"{one}.repeat({'1, ' * (len(tensor.shape) - 1)}{ROW_LENGTH})"

        row = f"row = call({script.listed()}).flatten()"
        setup = [*script.definitions(lengthened), *function, row]
        return Sides(setup, ["actual = row[0]"], ["expected = row[-1]"])
