"""Holds each mode of autograd, to the first and second order, against finite differences."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from opfuzz.worker.audit.agreement import Standard, is_promised, number_text, value_difference
from opfuzz.worker.audit.answers import Doubt, Lack, Rejected
from opfuzz.worker.audit.auditor import Auditor, Rule
from opfuzz.worker.audit.call import Call, Results, is_inexact
from opfuzz.worker.audit.inputs import inputs_of
from opfuzz.worker.audit.slopes import (
    Function,
    Line,
    backward_slope,
    forward_slope,
    gradient,
    nested_slope,
    seeded,
)
from opfuzz.worker.audit.subjects import is_everyday, require_values
from opfuzz.worker.call.results import is_dense
from opfuzz.worker.execute.observer import Skip
from opfuzz.worker.operators.targets import autograd_class, targets
from optriage.case import guarantees
from optriage.case.widths import WIDER_FLOATS
from optriage.checks.audits.derivatives import COTANGENT_SEED, STEPS
from optriage.evidence.outcome import Difference, Product, Relation

_MOST_INPUTS, _MOST_RESULTS, _MOST_ELEMENTS = 4, 3, 1 << 13
# Outside these, no step is both small beside the input and large beside its rounding.
_SMALLEST, _LARGEST = 1e-3, 1e3
_NO_RULE = re.compile(
    r"(?i)not.?implemented|no autograd formula|not differentiable|not supported|jvp"
)


class _Accuracy(NamedTuple):
    rounding: float
    tolerance: float
    nearby: float  # how far away the slope has to be about the same


_ACCURACIES = {"float64": _Accuracy(1e-14, 1e-3, 1e-4), "float32": _Accuracy(1e-6, 3e-2, 1e-2)}


class _Mode(NamedTuple):
    """One way to differentiate. `below` is the function whose slope `slope` gives."""

    name: str
    below: Callable[[Line], Function]
    slope: Callable[[Line], Function]
    lack: str


def _once(line: Line) -> Function:
    return backward_slope(line.call, line)


def _kept(line: Line) -> Function:
    return backward_slope(line.call, line, create_graph=True)


_BACKWARD = _Mode("backward", lambda line: line, _once, "backward")
_FORWARD = _Mode("forward", lambda line: line, forward_slope, "forward-mode rule")
_TWICE_BACKWARD = _Mode(
    "double-backward", _once, lambda line: backward_slope(line.call, _kept(line)), "second backward"
)
_TWICE_FORWARD = _Mode(
    "double-forward", _once, lambda line: nested_slope(nested_slope(line)), "second forward rule"
)


def _differentiable(call: Call) -> tuple[Call, str]:
    """Returns the call in the precision that it is differentiated in, and the name of that."""
    require_values(call)
    if not (0 < call.elements <= _MOST_ELEMENTS and any(map(is_inexact, call.tensors))):
        raise Skip
    if not is_everyday(call) or guarantees.has_no_true_derivative(call.operator):
        raise Skip
    inputs = inputs_of(call)
    if not inputs.is_finite or inputs.largest > _LARGEST or inputs.smallest < _SMALLEST / 1e3:
        raise Skip
    if inputs.is_complex and guarantees.has_many_answers(call.operator):
        raise Skip  # their gradients hold only for a loss that ignores the phase
    wide = call.converted(WIDER_FLOATS)
    try:
        wide.results  # noqa: B018
    except Rejected:
        if inputs.dtypes != {"float32"}:
            raise
        return call, "float32"
    return wide, "float64"


def _products(call: Call, dtype: str) -> list[Product]:
    return [
        product
        for product, result in call.results.items()
        if is_dense(result) and result.numel() and is_promised(call, product)
        if is_inexact(result) and result.real.dtype == getattr(torch, dtype)
        if result.isfinite().all()
    ][:_MOST_RESULTS]


class _Comparison:
    def __init__(self, mode: _Mode, line: Line, dtype: str) -> None:
        self._mode, self._line, self._step = mode, line, STEPS[dtype]
        self._accuracy = _ACCURACIES[dtype]
        try:
            self.actual = float(mode.slope(line)(line.at(0.0)))
        except Rejected as error:
            if _NO_RULE.search(str(error)):
                raise Lack(f"it has no {mode.lack}") from None
            raise Doubt("differentiating the call raises an error") from None
        self.expected = self._quotient(line, -1, 1)
        noise = self._accuracy.rounding * line.size / self._step
        size = abs(self.expected) + 0.1
        self.allowed = self._accuracy.tolerance * size + noise

    def _quotient(self, line: Line, start: float, end: float) -> float:
        function = self._mode.below(line)
        try:
            low, high = (float(function(line.at(self._step * at))) for at in (start, end))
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
        gap = abs(self.actual - self.expected)
        allowed = 0.1 * gap if math.isfinite(gap) else 0.02 * (abs(self.expected) + 0.1)
        line, distance = self._line, self._accuracy.nearby
        slopes = [self._quotient(line, *ends) for ends in ((-1, 0), (0, 1), (-4, 4))]
        for seed in (10, 20, 30):
            slopes += (self._quotient(line.beside(d, seed), -1, 1) for d in (distance, -distance))
        if any(abs(slope - self.expected) > allowed for slope in slopes):
            raise Doubt("the call has no derivative at this point")


def _structured(direction: Any) -> Iterator[Any]:
    """Yields directions that keep a matrix symmetric or triangular, for one that has to be so."""
    if direction.dim() >= 2 and direction.shape[-1] == direction.shape[-2] > 1:
        yield from (direction + direction.mH, direction.tril(), direction.triu())
    elif direction.dim() >= 2 and direction.shape[-2:] == (1, 1) and direction.is_complex():
        yield direction + direction.mH


def _is_convention(mode: _Mode, line: Line, dtype: str) -> bool:
    """Whether the derivative is right on a set of matrices, as it is defined for Cholesky's."""
    if not guarantees.takes_structured_matrices(line.call.operator):
        return False
    choices = {n: [*_structured(direction)] for n, direction in line.directions.items()}
    for choice in range(3):
        directions = {n: (c[choice:] or [line.directions[n]])[0] for n, c in choices.items()}
        other = Line(line.call, line.product, directions)
        if any(choices.values()) and _Comparison(mode, other, dtype).agrees:
            return True
    return False


def _along(mode: _Mode, line: Line, dtype: str) -> Difference | None:
    compared = _Comparison(mode, line, dtype)
    if compared.agrees:
        return None
    compared.require_smooth()
    if compared.expected == 0 and mode is _BACKWARD:
        raise Doubt("the result is a step function, whose gradient is a matter of convention")
    if _is_convention(mode, line, dtype):
        return None
    paths = tuple(line.call.paths[number] for number in line.directions)
    texts = number_text(compared.actual), number_text(compared.expected)
    relation = Relation(mode.name, dtype=dtype, arguments=paths)
    rule: Any = "nan" if math.isnan(compared.actual) else "value"
    return Difference(rule, line.product, *texts, compared.allowed, relation=relation)


def _line(call: Call, product: Product, moved: list[int]) -> Line:
    return Line(call, product, {number: seeded(call.tensors[number], number) for number in moved})


def _first_order(mode: _Mode, call: Call) -> Difference | None:
    """Moves one input at a time, since an operator may have a derivative for only some."""
    call, dtype = _differentiable(call)
    numbers = [n for n, t in enumerate(call.tensors) if is_inexact(t) and t.numel()]
    ending: Exception | None = Skip()
    for product in _products(call, dtype):
        for number in numbers[:_MOST_INPUTS]:
            line = _line(call, product, [number])
            try:
                if found := _along(mode, line, dtype):
                    return found
                ending = ending if isinstance(ending, Doubt) else None
            except Lack as lack:
                ending = lack if isinstance(ending, Skip) else ending
            except Doubt as doubt:
                ending = doubt
    if ending:
        raise ending
    return None


def _agrees(mode: _Mode, line: Line, dtype: str) -> bool:
    try:
        return _Comparison(mode, line, dtype).agrees
    except (Lack, Doubt):
        return False


def _second_order(mode: _Mode, first: _Mode, call: Call) -> Difference | None:
    """Moves together all the inputs whose first derivative is right."""
    call, dtype = _differentiable(call)
    if dtype != "float64":
        raise Skip
    numbers = [n for n, t in enumerate(call.tensors) if is_inexact(t) and t.numel()]
    ending: Exception | None = Skip()
    for product in _products(call, dtype):
        lines = {number: _line(call, product, [number]) for number in numbers[:_MOST_INPUTS]}
        modes = dict.fromkeys((_BACKWARD, first))
        moved = [n for n, line in lines.items() if all(_agrees(m, line, dtype) for m in modes)]
        if not moved:
            continue
        try:
            if found := _along(mode, line := _line(call, product, moved), dtype):
                _require_first_derivative(line, dtype)
                return found
        except Lack:  # a slope that is constant has no graph
            continue
        ending = None
    if ending:
        raise ending
    return None


def _require_first_derivative(line: Line, dtype: str) -> None:
    compared = _Comparison(_BACKWARD, line, dtype)
    compared.actual = math.nan
    compared.require_smooth()


def create_graph(call: Call) -> Difference | None:
    """Holds the backward that can be differentiated against the plain one, in the call's dtype."""
    require_values(call)
    if not is_everyday(call) or not 0 < call.elements <= _MOST_ELEMENTS:
        raise Skip
    results = [(p, r) for p, r in call.results.items() if is_dense(r) and is_inexact(r)]
    numbers = [n for n, t in enumerate(call.tensors) if is_inexact(t)]
    if not (results and numbers) or guarantees.has_no_true_derivative(call.operator):
        raise Skip
    (product, result), number = results[0], numbers[0]
    cotangent = seeded(result, COTANGENT_SEED)

    def of(one: Call, is_kept: bool = False) -> Results:
        tensors = list(one.tensors)
        tensors[number] = leaf = tensors[number].detach().requires_grad_()
        loss = (one(tensors)[product] * cotangent).sum().real
        return {wanted: gradient(one, loss, leaf, is_kept).detach()}

    wanted = Product("gradient", call.paths[number])
    try:
        plain, kept = of(call)[wanted], of(call, is_kept=True)[wanted]
    except Lack:
        raise Skip from None
    if not (is_dense(plain) and is_dense(kept) and plain.isfinite().all()):
        raise Skip
    relation = Relation("create-graph", numbers=tuple(map(int, product.path)))
    if product.of != "result":
        raise Skip
    standard = Standard(extremes="third-opinion", least_tolerance=0.25, pick=of)
    return value_difference(call, relation, wanted, kept, plain, standard)


def _has_own_formula(call: Call, has_doubt: bool) -> bool:
    """Whether it answers for its derivative. The chain rule fails where a part has none."""
    if call.operator in targets:
        return not has_doubt or autograd_class(targets[call.operator].function) is not None
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return not (has_doubt and has_kernel(call.operator, "CompositeImplicitAutograd"))


def _rule(name: str, broken_by: Callable[[Call], Difference | None]) -> Rule:
    return Rule(name, broken_by, "derivatives", _has_own_formula)


class Derivatives(Auditor):
    rules = (
        _rule("backward", lambda call: _first_order(_BACKWARD, call)),
        _rule("forward", lambda call: _first_order(_FORWARD, call)),
        _rule("create-graph", create_graph),
        _rule("double-backward", lambda call: _second_order(_TWICE_BACKWARD, _BACKWARD, call)),
        _rule("double-forward", lambda call: _second_order(_TWICE_FORWARD, _FORWARD, call)),
    )
