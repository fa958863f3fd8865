"""Holds that an operator's forms agree: out=, in-place, foreach, and each layout."""

from typing import ClassVar

from optriage.case.call_text import keyword_source
from optriage.case.model import Mkldnn, Nested, Sparse
from optriage.case.source import operator_source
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

_FUNCTIONAL = "from {operator}"
_DENSIFIERS: dict[type, str] = {
    Sparse: ".to_dense()",
    Mkldnn: ".to_dense()",
    Nested: ".to_padded_tensor(0.0)",
}


class Forms(AuditCheck):
    rules: ClassVar = {
        "out": AuditRule("out= differs", "with out=", _FUNCTIONAL),
        "in-place": AuditRule("the in-place form differs", "in place", _FUNCTIONAL),
        "foreach": AuditRule("the foreach form differs", "in a list", _FUNCTIONAL),
        "same-tensor": AuditRule(
            "a tensor given twice is overwritten",
            "where a tensor that is written is also another argument",
            _FUNCTIONAL,
        ),
        **{
            layout: AuditRule(
                f"{layout} and dense differ", f"for {layout} tensors", "for dense ones"
            )
            for layout in ("sparse", "nested", "mkldnn")
        },
    }

    def both_sides(self, finding: Finding, script: CallScript) -> Sides:
        if relation_in(finding).operator:
            return self._against_functional(finding, script)

        def dense(path: Path, name: str) -> str:
            return name + _DENSIFIERS.get(type(script.values[path]), "")

        return Sides(
            [*script.definitions(), *script.function(difference_in(finding).product)],
            [f"actual = call({script.listed()})"],
            [f"expected = call({script.listed(dense)})"],
        )

    def _against_functional(self, finding: Finding, script: CallScript) -> Sides:
        relation, product = relation_in(finding), difference_in(finding).product
        operator, item = script.operator, relation.numbers
        read = [one for one in operator.parameters if not one.is_out]
        arguments = []
        for parameter, name in zip(read, relation.names, strict=False):
            if parameter.name in finding.case.args:
                is_listed = item and parameter.type.required.kind == "list"
                source = script.argument(parameter.name) + (f"[{item[0]}]" if is_listed else "")
                arguments.append(keyword_source(name, source))
        place = "".join(f"[{number}]" for number in product.path)
        functional = f"{operator_source(relation.operator)}({', '.join(arguments)}){place}"
        written = [name for path, name in script.names.items() if path[0] in operator.written]
        number = int((*item, *product.path, 0)[0])
        if written:
            actual = [*script.call(), f"actual = {written[number]}"]
        else:
            actual = [*script.call("result = "), f"actual = result[{number}]"]
        # A functional form may return its input, or a view of it.
        return Sides(script.on_device(), actual, [f"expected = {functional}.clone()"])
