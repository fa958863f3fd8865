"""Holds that each mode of autograd gives the true first and second derivative."""

from typing import ClassVar

from optriage.case import guarantees
from optriage.case.dtypes import is_floating
from optriage.case.schema import is_torchs
from optriage.case.tree import Path
from optriage.case.widths import WIDER_FLOATS, with_wider_constants
from optriage.checks.base.audit_check import (
    AuditCheck,
    AuditRule,
    Sides,
    difference_in,
    relation_in,
)
from optriage.checks.base.call_script import CallScript
from optriage.checks.base.check import Site
from optriage.evidence.outcome import Product
from optriage.finding.model import Finding

COTANGENT_SEED = 100  # an input's direction has the input's number as its seed
STEPS = {"float64": 1e-6, "float32": 2e-3}  # of the finite differences

_BY_DIFFERENCES = "by finite differences"
_SEEDED = [
    "def seeded(like, seed):",
    "    generator = torch.Generator().manual_seed(seed)",
    "    return torch.randn(like.shape, dtype=like.dtype, generator=generator)",
]
_STRUCTURES = {"tril": "torch.tril", "triu": "torch.triu", "hermitian": "hermitian"}
_HERMITIAN = ["def hermitian(matrix):", "    return (matrix + matrix.mH) / 2"]
_BACKWARD = [
    "def backward(f):",
    "    return lambda t: torch.autograd.grad(f(t.requires_grad_()), t, create_graph={})[0]",
]
_FORWARD = [
    "def forward(f):",
    "    return lambda t: torch.func.jvp(f, (t,), (torch.ones_like(t),))[1]",
]
_DUAL = [
    "from torch.autograd import forward_ad",
    "def forward(f, t):",
    "    with forward_ad.dual_level():",
    "        return forward_ad.unpack_dual(f(forward_ad.make_dual(t, torch.ones_like(t)))).tangent",
]
# For each rule: its helpers, the slope under test, and the function whose slope that is.
_MODES = {
    "backward": ([_BACKWARD[0], _BACKWARD[1].format(False)], "backward(f)(t)", "f"),
    "forward": (_DUAL, "forward(f, t)", "f"),
    "double-backward": (
        [_BACKWARD[0], _BACKWARD[1].format(True)],
        "backward(backward(f))(t)",
        "backward(f)",
    ),
    "double-forward": (
        [_BACKWARD[0], _BACKWARD[1].format(False), *_FORWARD],
        "forward(forward(f))(t)",
        "backward(f)",
    ),
}


class Derivatives(AuditCheck):
    rules: ClassVar = {
        "backward": AuditRule("wrong gradient", "by backward", _BY_DIFFERENCES),
        "forward": AuditRule("wrong forward derivative", "in forward mode", _BY_DIFFERENCES),
        "create-graph": AuditRule(
            "create_graph changes the gradient", "with create_graph=True", "without it"
        ),
        "double-backward": AuditRule(
            "wrong second derivative", "by backward over backward", _BY_DIFFERENCES
        ),
        "double-forward": AuditRule(
            "wrong second forward derivative", "by forward mode over forward mode", _BY_DIFFERENCES
        ),
    }

    def site(self, finding: Finding) -> Site:
        site = super().site(finding)
        operator = relation_in(finding).origin or finding.case.operator
        if relation_in(finding).name != "double-forward" or not is_torchs(operator):
            return site
        return site._replace(name=guarantees.by_product_family(site.name))

    def subject(self, finding: Finding) -> str:
        relation = relation_in(finding)
        if relation.name == "create-graph":
            return super().subject(finding)
        order = "second derivative" if relation.name.startswith("double") else "derivative"
        result = super().subject(finding).lower().removeprefix("afterwards ")
        return f"In a seeded direction of {self.arguments(finding)}, the {order} of {result}"

    def both_sides(self, finding: Finding, script: CallScript) -> Sides:
        relation, product = relation_in(finding), difference_in(finding).product
        if relation.name == "create-graph":
            return self._with_and_without_graph(finding, script)
        wider = WIDER_FLOATS if relation.dtype == "float64" else {}
        script = script.of(with_wider_constants(finding.case, wider))

        structure = _STRUCTURES.get(relation.function, "")

        def widened(path: Path, source: str) -> str:
            dtype = wider.get(script.tensor_at(path).dtype)
            return f"{source}.to(torch.{dtype})" if dtype else source

        def moved(path: Path, name: str) -> str:
            direction = f"seeded({name}, {list(script.names).index(path)})"
            point = f"{name} + t * {direction}" if path in relation.arguments else name
            tensor = script.tensor_at(path)
            is_square = len(tensor.shape) > 1 and tensor.shape[-1] == tensor.shape[-2]
            is_kept = relation.function and is_square and is_floating(tensor.dtype)
            return f"{structure}({point})" if is_kept else point

        helpers, slope, below = _MODES[relation.name]
        setup = [*script.definitions(widened), *script.function(product), *_SEEDED]
        setup += _HERMITIAN if structure == "hermitian" else []
        setup += [
            "def f(t):",
            f"    result = call({script.listed(moved)})",
            f"    return (result * seeded(result, {COTANGENT_SEED})).sum().real",
            *helpers,
            f"t, step = torch.zeros((), dtype=torch.{relation.dtype}), {STEPS[relation.dtype]}",
        ]
        expected = f"expected = ({below}(t + step) - {below}(t - step)) / (2 * step)"
        return Sides(setup, [f"actual = {slope}"], [expected])

    def _with_and_without_graph(self, finding: Finding, script: CallScript) -> Sides:
        leaf = script.names[difference_in(finding).product.path]
        setup = [
            *script.definitions(),
            *script.function(Product("result", relation_in(finding).numbers)),
            *_SEEDED,
            "def gradient(create_graph):",
            f"    {leaf}.requires_grad_()",
            f"    result = call({script.listed()})",
            f"    loss = (result * seeded(result, {COTANGENT_SEED})).sum().real",
            f"    return torch.autograd.grad(loss, {leaf}, create_graph=create_graph)[0]",
        ]
        return Sides(setup, ["actual = gradient(True)"], ["expected = gradient(False)"])
