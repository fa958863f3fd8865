"""Holds each mode of autograd, to the first and second order, against finite differences."""

import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch

from opfuzz.worker.audit.agreement import (
    Standard,
    is_promised,
    number_text,
    repeats_an_index,
    value_difference,
)
from opfuzz.worker.audit.answers import Doubt, Lack, Rejected
from opfuzz.worker.audit.auditor import Auditor, Rule
from opfuzz.worker.audit.call import Call, Results, is_inexact, once_per_call
from opfuzz.worker.audit.inputs import inputs_of
from opfuzz.worker.audit.slopes import Line, gradients, is_square, seeded, structure_of, structured
from opfuzz.worker.audit.subjects import is_composite, is_everyday, require_values
from opfuzz.worker.call.results import is_dense
from opfuzz.worker.compare.numerics import near
from opfuzz.worker.execute.observer import Skip
from opfuzz.worker.operators.targets import autograd_class, targets
from optriage.base.log import suppressed
from optriage.case import guarantees
from optriage.case.schema import is_torchs
from optriage.case.widths import WIDER_FLOATS
from optriage.checks.audits.derivatives import COTANGENT_SEED, STEPS
from optriage.evidence.outcome import Difference, Product, Relation

_MOST_INPUTS, _MOST_RESULTS, _MOST_ELEMENTS = 4, 3, 1 << 13
# Outside these, no step is both small beside the input and large beside its rounding.
_SMALLEST, _LARGEST = 1e-6, 1e3
_STEEPEST = 1e8
_AUTOGRAD_KEYS = (
    "CompositeImplicitAutograd",
    *(f"Autograd{device}" for device in ("", "CPU", "CUDA", "MPS", "PrivateUse1")),
)
_NO_RULE = re.compile(r"(?i)not.?implemented|no autograd formula|not (differentiable|supp)|jvp")


class _Accuracy(NamedTuple):
    rounding: float
    tolerance: float
    nearby: float  # how far away the slope has to be about the same


_ACCURACIES = {"float64": _Accuracy(1e-14, 1e-3, 1e-4), "float32": _Accuracy(1e-6, 3e-2, 1e-2)}


class _Mode(NamedTuple):
    """One way to differentiate. `slope` is that of the function `below`."""

    name: str
    slope: Callable[[Line], float]
    below: Callable[[Line, float], float]
    lack: str


_BACKWARD = _Mode("backward", Line.backward, Line.value, "backward")
_FORWARD = _Mode("forward", Line.forward, Line.value, "forward-mode rule")
_TWICE_BACKWARD = _Mode("double-backward", Line.twice_backward, Line.backward, "second backward")
_TWICE_FORWARD = _Mode("double-forward", Line.twice_forward, Line.backward, "second forward rule")


class _Comparison:
    """One mode's slope along one line, beside that of finite differences."""

    def __init__(self, mode: _Mode, line: Line, dtype: str) -> None:
        self.mode, self.line, self.dtype = mode, line, dtype
        self._step, self._accuracy = STEPS[dtype], _ACCURACIES[dtype]
        try:
            self.actual = mode.slope(line)
        except Rejected as error:
            if _NO_RULE.search(str(error)):
                raise Lack(f"it has no {mode.lack}") from None
            raise Doubt("differentiating the call raises an error") from None
        self.expected = self._quotient(line, -1, 1)
        self.allowed = self._accuracy.tolerance * (abs(self.expected) + 0.1)
        if not self.agrees:
            self.allowed += self._accuracy.rounding * line.size / self._step

    def _quotient(self, line: Line, start: float, end: float) -> float:
        try:
            low, high = (self.mode.below(line, self._step * at) for at in (start, end))
        except Rejected:
            raise Doubt("the call is rejected a step away") from None
        if not math.isfinite(high - low):
            raise Doubt("the call has no finite result a step away")
        return (high - low) / (self._step * (end - start))

    @property
    def agrees(self) -> bool:
        return abs(self.actual - self.expected) <= self.allowed

    def require_smooth(self) -> None:
        """Raises Doubt unless the slope is the same from each side, and at points nearby."""
        gap, scale = abs(self.actual - self.expected), abs(self.expected) + 0.1
        allowed = 0.02 * scale
        if math.isfinite(gap) and not self.agrees:
            # Steps that span many teeth of a saw are all far from its slope, and from each other.
            allowed = min(0.1 * gap, max(0.5 * scale, self.allowed))
        line, distance = self.line, self._accuracy.nearby
        far = distance / self._step  # which shows up a kernel that rounds to float32 on the way
        lines = [(line, -1, 0), (line, 0, 1), (line, -4, 4), (line, -far, far)]
        for seed in (10, 20, 30):
            lines += ((line.beside(signed, seed), -1, 1) for signed in (distance, -distance))
        if any(abs(self._quotient(*one) - self.expected) > allowed for one in lines):
            raise Doubt("the call has no derivative at this point")

    def _holds_while_symmetric(self) -> bool:
        """Whether it is right on the set of symmetric matrices, which a user's may be meant for."""
        line = self.line
        points = (line.call.tensors[number] for number in line.directions)
        if not all(is_square(t) and t.size(-1) > 1 and torch.equal(t, t.mH) for t in points):
            return False
        directions = {number: step + step.mH for number, step in line.directions.items()}
        return _Comparison(self.mode, Line(line.call, line.product, directions), self.dtype).agrees

    def difference(self) -> Difference | None:
        if self.agrees:
            return None
        self.require_smooth()
        if self.expected == 0 and self.mode.below is Line.value:
            raise Doubt("the result is a step function, whose gradient is a matter of convention")
        operator = self.line.call.operator
        is_fragile = guarantees.has_many_answers(operator) or guarantees.may_have_nan_gradient(
            operator
        )
        is_wild = not (abs(self.actual) < _STEEPEST and abs(self.expected) < _STEEPEST)
        if is_wild and (is_fragile or math.isfinite(self.actual)):
            raise Doubt("the input is nearly singular")
        if self._holds_while_symmetric():
            return None
        paths = tuple(self.line.call.paths[number] for number in self.line.directions)
        structure = structure_of(self.line.call)
        relation = Relation(self.mode.name, paths, dtype=self.dtype, function=structure)
        rule: Any = "nan" if math.isnan(self.actual) else "value"
        texts = number_text(self.actual), number_text(self.expected)
        return Difference(rule, self.line.product, *texts, self.allowed, relation=relation)


def _require_derivative(call: Call) -> None:
    require_values(call)
    if not (0 < call.elements <= _MOST_ELEMENTS and any(map(is_inexact, call.tensors))):
        raise Skip
    if not is_everyday(call) or guarantees.has_no_true_derivative(call.operator):
        raise Skip
    # Without one, autograd still records whichever of torch's operators a kernel happens to call.
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    if call.operator not in targets and not any(
        has_kernel(call.operator, k) for k in _AUTOGRAD_KEYS
    ):
        raise Lack("it has no backward")
    if is_torchs(call.operator) and _is_inexact_by_design(call):
        raise Skip


def _is_inexact_by_design(call: Call) -> bool:
    """Whether it is documented to leave some elements without their true gradient."""
    given = {name: value for name, value in call.arguments.items() if value is not None}
    adds_up = given.get("accumulate") or re.search("_add|_reduce", call.operator)
    is_real_by_nature = guarantees.takes_triangles(call.operator) or "_loss" in call.operator
    return bool(
        given.get("padding_idx", -1) != -1
        or given.get("scale_grad_by_freq")
        or given.keys() & {"rcond", "atol", "rtol", "decimals"}  # which cut something off
        or (guarantees.scatters(call.operator) and not adds_up and repeats_an_index(call))
        or (is_real_by_nature and inputs_of(call).is_complex)
    )


@once_per_call
def _differentiable(call: Call) -> tuple[Call, str]:
    """Returns the call in the precision that it is differentiated in, and the name of that."""
    _require_derivative(call)
    inputs = inputs_of(call)
    if not inputs.is_finite or inputs.largest > _LARGEST or inputs.smallest < _SMALLEST:
        raise Doubt("an input is too large or small for finite differences")
    if guarantees.has_many_answers(call.operator):
        results = call.results.values()
        if inputs.is_complex or any(result.is_complex() for result in results):
            raise Skip  # their gradients hold only for a loss that ignores the phase
        if call.arguments.get("full_matrices", "svd" in call.operator) or "lstsq" in call.operator:
            raise Skip  # and only for the vectors that are determined
    wide = structured(call.converted(WIDER_FLOATS))
    if guarantees.returns_status(call.operator) and [*wide.results.values()][-1].any():
        raise Skip  # it has failed, and says so in its last result
    if wide.is_accepted:
        return wide, "float64"
    if inputs.dtypes != {"float32"}:
        raise Skip
    return call, "float32"


def _lines(call: Call, dtype: str) -> Iterator[Line]:
    """Moves one input at a time, since an operator may have a derivative for only some."""
    numbers = [n for n, t in enumerate(call.tensors) if is_inexact(t) and t.numel()]
    products = [
        product
        for product, result in call.results.items()
        if product.of == "result"  # autograd knows nothing of a write that returns nothing
        if is_dense(result) and result.numel() and is_promised(call, product)
        if is_inexact(result) and result.real.dtype == getattr(torch, dtype)
        if result.isfinite().all()
    ]
    for product in products[:_MOST_RESULTS]:
        for number in numbers[:_MOST_INPUTS]:
            yield Line(call, product, {number: seeded(call.tensors[number], number)})


@once_per_call
def _first_slopes(call: Call, mode: _Mode) -> list[_Comparison]:
    """Compares along every line that the mode has a slope for. Raises if there is none."""
    wide, dtype = _differentiable(call)
    found, ending = [], Skip()
    for line in _lines(wide, dtype):
        try:
            found.append(_Comparison(mode, line, dtype))
        except (Lack, Doubt) as error:
            ending = ending if isinstance(ending, Doubt) else error  # type: ignore[assignment]
    if not found:
        raise ending
    return found


def _first_of(comparisons: list[_Comparison]) -> Difference | None:
    doubt = None
    for compared in comparisons:
        try:
            if found := compared.difference():
                return found
        except Doubt as error:
            doubt = error
    if doubt:
        raise doubt
    return None


def _first_order(mode: _Mode, call: Call) -> Difference | None:
    found = _first_of(_first_slopes(call, mode))
    if found and mode is _FORWARD:
        with suppressed(Lack):
            if not all(compared.agrees for compared in _first_slopes(call, _BACKWARD)):
                raise Doubt("backward disagrees too, and answers for the formula")
    return found


def _second_order(mode: _Mode, call: Call) -> Difference | None:
    """Moves together all the inputs whose first derivative is right."""
    try:
        first = _first_slopes(call, _BACKWARD)
        first = first + (_first_slopes(call, _FORWARD) if mode is _TWICE_FORWARD else [])
    except Lack:
        raise Skip from None
    wide, dtype = _differentiable(call)
    if dtype != "float64" or not all(compared.agrees for compared in first):
        raise Skip
    for product in dict.fromkeys(compared.line.product for compared in first):
        ours = (one.line.directions for one in first if one.line.product == product)
        line = Line(wide, product, {n: step for one in ours for n, step in sorted(one.items())})
        try:
            found = _Comparison(mode, line, dtype).difference()
        except Lack:  # a slope that is constant has no graph either
            raise Skip from None
        if found:
            _Comparison(_BACKWARD, line, dtype).require_smooth()
            if mode is _TWICE_FORWARD:
                with suppressed(Lack):
                    if not _Comparison(_TWICE_BACKWARD, line, dtype).agrees:
                        raise Doubt("backward disagrees too, and answers for the formula")
            return found
    return None


def create_graph(call: Call) -> Difference | None:
    """Holds the backward that can be differentiated against the plain one, in the call's dtype."""
    try:
        _require_derivative(call)
    except Lack:  # which `backward` reports
        raise Skip from None
    results = [(p, r) for p, r in call.results.items() if is_dense(r) and is_inexact(r)]
    if not results or results[0][0].of != "result":
        raise Skip
    product, result = results[0]
    number = next(n for n, tensor in enumerate(call.tensors) if is_inexact(tensor))
    wanted, cotangent = Product("gradient", call.paths[number]), seeded(result, COTANGENT_SEED)

    def of(one: Call, is_kept: bool = False) -> Results:
        tensors = list(one.tensors)
        tensors[number] = leaf = tensors[number].detach().requires_grad_()
        value = one(tensors)[product]
        (found,) = gradients(one, value, cotangent.conj().to(value.dtype), [leaf], is_kept)
        return {wanted: found.detach()}

    try:
        plain, kept = of(call)[wanted], of(call, is_kept=True)[wanted]
    except Lack:
        raise Skip from None
    if not plain.isfinite().all():
        raise Skip
    relation = Relation("create-graph", numbers=tuple(map(int, product.path)))
    standard = Standard(extremes="third-opinion", least_tolerance=0.25, pick=of)
    found = value_difference(call, relation, wanted, kept, plain, standard)
    if found and kept.isfinite().all():
        wide = call.converted(WIDER_FLOATS)
        if wide.is_accepted and near(of(wide, is_kept=True)[wanted], of(wide)[wanted], 1e-6):
            raise Doubt("one formula is only less exact, since both agree in double precision")
    return found


def _has_own_formula(call: Call, has_doubt: bool) -> bool:
    """Whether it answers for its derivative. The chain rule fails where a part has none."""
    if call.operator in targets:
        return not has_doubt or autograd_class(targets[call.operator].function) is not None
    return not (has_doubt and is_composite(call))


_rule = partial(Rule, topic="derivatives", binds_composite=_has_own_formula)


class Derivatives(Auditor):
    rules = (
        _rule("backward", partial(_first_order, _BACKWARD)),
        _rule("forward", partial(_first_order, _FORWARD)),
        _rule("create-graph", create_graph),
        _rule("double-backward", partial(_second_order, _TWICE_BACKWARD), share=0.5),
        _rule("double-forward", partial(_second_order, _TWICE_FORWARD), share=0.2),
    )
