"""Decides whether two ways to compute one result differ by more than rounding can explain.

The third opinion is the call in double precision. Making that again with its inputs moved by a
rounding error shows ties, steps and ill-conditioned input, where two sound kernels may differ.
"""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch
from msgspec.structs import replace

from opfuzz.worker.audit.answers import Doubt, Rejected
from opfuzz.worker.audit.call import Call, Results, dtype_name, is_inexact, mapped
from opfuzz.worker.audit.inputs import Inputs, inputs_of, real_parts
from opfuzz.worker.audit.trials import is_elementwise
from opfuzz.worker.call.results import first_outside_storage, is_dense
from opfuzz.worker.compare.comparison import dense_values, densifier
from opfuzz.worker.compare.numerics import identical, same
from opfuzz.worker.compare.tolerance import PRECISIONS
from optriage.case import guarantees
from optriage.case.dtypes import DTYPES
from optriage.case.widths import WIDER_FLOATS
from optriage.evidence.outcome import Difference, Product, Relation

_SAFETY = 16  # times the effect of rounding the inputs
_MOVES = 8  # each in both directions
# A result this near the dtype's limit may overflow on the way, as Sleef's sinh does.
_HEADROOM = 8
# At a pole, double precision gives this many times what it gives a rounding error away.
_POLE = 1e6


class Standard(NamedTuple):
    """What a rule asks of two results."""

    # Which differences count where an input is so large or small that an intermediate may overflow:
    # those of an elementwise operator, those that the third opinion holds against the call under
    # test, or those in which an elementwise operator gives no sign of an overflow.
    extremes: Literal["elementwise", "third-opinion", "no-overflow"] = "elementwise"
    least_tolerance: float = 0.0  # for 16-bit dtypes
    is_same_formula: bool = False  # so the parts of a complex NaN or infinity have to agree too
    has_third: bool = True  # false where double precision is one of the two sides, or no help
    pick: Callable[[Call], Results] = lambda call: call.results  # for the third opinion


USUAL = Standard()


def is_promised(call: Call, product: Product) -> bool:
    """Whether even the form of this result is fixed, and not each kernel's to choose."""
    number = product.path[0] if product.of == "result" and product.path else 0
    return not guarantees.differs_by_design(call.operator, int(number))


def repeats_an_index(call: Call) -> bool:
    indices = [t for t in call.tensors if is_dense(t) and t.dtype in (torch.int64, torch.int32)]
    return any(t.numel() and (len(t.unique()) < t.numel() or t.min() < 0) for t in indices)


def is_left_open(call: Call, product: Product, dtype: Any) -> bool:
    """Whether several values of this result are right."""
    operator = call.operator
    is_index = dtype == torch.int64 and ("arg" in operator or product.path not in ((), (0,)))
    return (
        call.arguments.get("sorted") is False
        or DTYPES.get(dtype_name(dtype), ("bits",))[0] == "bits"
        or guarantees.leaves_memory_unset(operator)
        or guarantees.has_many_answers(operator)
        or (is_index and guarantees.breaks_ties_freely(operator))
        or (guarantees.scatters(operator) and repeats_an_index(call))
    )


def form_difference(
    relation: Relation, product: Product, actual: Any, expected: Any
) -> Difference | None:
    if actual.shape != expected.shape:
        shapes = str([*actual.shape]), str([*expected.shape])
        return Difference("shape", product, *shapes, relation=relation)
    if actual.dtype != expected.dtype:
        names = dtype_name(actual.dtype), dtype_name(expected.dtype)
        return Difference("dtype", product, *names, relation=relation)
    return None


def disagreement(
    call: Call,
    relation: Relation,
    actual: Results,
    expected: Results,
    standard: Standard = USUAL,
) -> Difference | None:
    """Compares all that both sides gave. Raises Doubt if one differs and cannot be judged."""
    if first_outside_storage([*actual.values(), *expected.values()]) is not None:
        raise Doubt("a result reaches outside its storage")
    doubt = None
    for product in (one for one in actual if one in expected and is_promised(call, one)):
        ours, theirs = actual[product], expected[product]
        if ours.is_quantized or theirs.is_quantized or ours.is_meta or theirs.is_meta:
            continue  # each kernel rounds as it likes, or there is nothing to round
        method = densifier(ours)
        if method or densifier(theirs):
            if not (ours.numel() and theirs.numel()):
                continue
            ours, theirs = dense_values(ours), dense_values(theirs)
        try:
            found = form_difference(relation, product, ours, theirs)
            if not found:
                found = value_difference(call, relation, product, ours, theirs, standard)
        except Doubt as error:
            doubt = error
            continue
        if found:
            return replace(found, made_dense=method)
    if doubt:
        raise doubt
    return None


def number_text(number: Any) -> str:
    value = number.item() if isinstance(number, torch.Tensor) else number
    return f"{value:.7g}" if isinstance(value, float | complex) else str(value)


def _classes(tensor: Any) -> Any:
    """Tells finite numbers, NaN and the two infinities apart, and complex ones only as finite."""
    if tensor.is_complex():
        return (~tensor.isfinite()).double()
    return tensor.nan_to_num(2.0, 1.0, -1.0).where(~tensor.isfinite(), 0.0)


def _wide(tensor: Any) -> Any:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def _moved(call: Call, noise: float, seed: int, floor: float) -> Call:
    """Moves each input by about `noise` of its size, which is taken to be `floor` at least."""
    source = torch.Generator().manual_seed(seed)

    def move(value: Any) -> Any:
        if type(value) is float:
            return value if value.is_integer() and abs(value) < 256 else value * (1 + noise)
        if not (isinstance(value, torch.Tensor) and is_inexact(value)):
            return value
        steps = torch.rand(value.shape, dtype=value.dtype, generator=source) * 2 - 1
        moved = value + (value.abs() + floor) * (steps + steps.sgn()) * noise
        return torch.where(value.isfinite() & moved.isfinite(), moved, value)

    return call.with_arguments({name: mapped(v, move) for name, v in call.arguments.items()})


class _Opinions:
    """The result in double precision, or in the call's own where the operator takes no other."""

    def __init__(self, call: Call, product: Product, standard: Standard) -> None:
        self._product, self._pick = product, standard.pick
        dense = call.with_tensors([dense_values(tensor) for tensor in call.tensors])
        self._call, self.is_precise = dense.converted(WIDER_FLOATS), True
        try:
            self.truth = self._of(self._call)
        except Doubt:
            self._call, self.is_precise = dense, False
            self.truth = self._of(dense)

    def _of(self, call: Call) -> Any:
        try:
            return _wide(dense_values(self._pick(call)[self._product]))
        except (Rejected, KeyError):
            raise Doubt("there is no result to judge rounding by") from None

    def with_numbers_as(self, dtype: Any) -> Any:
        """Rounds the call's numbers as a kernel may, which can make one equal to an element."""

        def rounded(value: Any) -> Any:
            is_real = type(value) is float
            return torch.tensor(value, dtype=dtype).real.item() if is_real else value

        arguments = {name: mapped(value, rounded) for name, value in self._call.arguments.items()}
        return self._of(self._call.with_arguments(arguments))

    def moved(self, noise: float, floor: float) -> list[Any]:
        signed = ((seed, sign * noise) for seed in range(_MOVES) for sign in (1, -1))
        others = [self._of(_moved(self._call, step, seed, floor)) for seed, step in signed]
        if any(other.shape != self.truth.shape for other in others):
            raise Doubt("rounding decides the shape of the result")
        return others


def value_difference(
    call: Call, relation: Relation, product: Product, actual: Any, expected: Any, standard: Standard
) -> Difference | None:
    """Finds an element that differs by more than rounding explains."""
    has_parts = standard.is_same_formula and actual.is_complex()
    if not has_parts and actual.dtype == expected.dtype and identical(actual, expected):
        return None
    if is_left_open(call, product, actual.dtype):
        raise Doubt("several results are right")
    if actual.is_complex() != expected.is_complex():
        raise Doubt("only one result is complex")
    own = PRECISIONS.get(dtype_name(actual.dtype))
    if own and not has_parts and _are_near(_wide(actual), _wide(expected), own.tolerance).all():
        return None
    inputs = inputs_of(call).with_result(actual.dtype)
    judge = _Judge(call, product, actual, expected, inputs, standard)
    return judge.difference(relation) if own else judge.whole_difference(relation)


def _are_near(first: Any, second: Any, tolerance: float) -> Any:
    close = (first - second).abs() <= tolerance * (1 + second.abs())
    return same(first, second) | (close & second.isfinite())


class _Judge:
    def __init__(
        self,
        call: Call,
        product: Product,
        actual: Any,
        expected: Any,
        inputs: Inputs,
        standard: Standard,
    ) -> None:
        self._call, self._product, self._inputs, self._standard = call, product, inputs, standard
        self._actual, self._expected = actual, expected

    @functools.cached_property
    def _is_elementwise(self) -> bool:
        return self._product.of != "gradient" and is_elementwise(self._call, self._product)

    def _at_first(
        self, relation: Relation, wrong: Any, allowed: Any = None, third: Any = None
    ) -> Difference | None:
        if not wrong.any():
            return None
        index = tuple(wrong.nonzero()[0].tolist())
        ours, theirs = self._actual[index], self._expected[index]
        tolerance = 0.0 if allowed is None else float(allowed.expand(wrong.shape)[index]) / 2
        if third is not None:
            right = [bool(_agrees(_wide(one), third[index], tolerance)) for one in (ours, theirs)]
            if right[0] != right[1]:
                side: Any = "expected" if right[0] else "actual"
                relation = replace(relation, wrong=side, opinion=number_text(third[index]))
        is_nan = is_inexact(ours) and bool(_wide(ours).isnan() | _wide(theirs).isnan())
        texts = number_text(ours), number_text(theirs)
        rule: Any = "nan" if is_nan else "value"
        return Difference(rule, self._product, *texts, tolerance, index, relation=relation)

    def whole_difference(self, relation: Relation) -> Difference | None:
        """Compares integers or truth values."""
        call, inputs, actual = self._call, self._inputs, self._actual
        wrong = actual.long() != self._expected.long()
        if not wrong.any():
            return None
        if actual.dtype != torch.bool and guarantees.is_loose_on_integers(call.operator):
            raise Doubt("integer results of such operators are left open")
        if not inputs.has_fractions:
            return self._at_first(relation, wrong)
        _, _, lowest, highest = DTYPES[dtype_name(actual.dtype)]
        fits = inputs.is_finite and lowest <= inputs.lowest and inputs.largest <= highest
        if inputs.is_extreme or not (fits or (actual.dtype == torch.bool and self._is_elementwise)):
            raise Doubt("converting such a value to an integer is undefined")
        opinions = _Opinions(call, self._product, self._standard)
        narrowest = max(inputs.dtypes, key=PRECISIONS.__getitem__, default="float32")
        others = opinions.moved(inputs.precision.rounding, 1e-3)
        for other in (*others, opinions.with_numbers_as(getattr(torch, narrowest))):
            steady = other == opinions.truth
            wrong &= steady if self._is_elementwise else steady.all()
        if not wrong.any():
            raise Doubt("rounding decides the result")
        return self._at_first(relation, wrong)

    def difference(self, relation: Relation) -> Difference | None:
        inputs, standard = self._inputs, self._standard
        ours, theirs = _wide(self._actual), _wide(self._expected)
        rounding, tolerance = inputs.precision
        if rounding > PRECISIONS["float32"].rounding:
            tolerance = max(tolerance, standard.least_tolerance)
        if standard.is_same_formula and ours.is_complex() and not inputs.is_finite:
            return self._part_difference(relation)
        suspect = ~_are_near(ours, theirs, tolerance)
        if not suspect.any():
            return None
        self._refuse_unruly_inputs()
        opinions = _Opinions(self._call, self._product, standard)
        truth = opinions.truth
        if truth.shape != ours.shape:
            raise Doubt("rounding decides the shape of the result")
        # A backward operator has a step wherever its forward has a kink, as often at zero.
        is_smooth = self._is_elementwise and not guarantees.is_backward(self._call.operator)
        keeps_zeros = is_smooth or self._product.of == "gradient"
        others = opinions.moved(rounding, 0.0 if keeps_zeros else 1e-3)
        sound, allowed = self._allowance(truth, others, tolerance)
        wrong = suspect & sound & ~_agrees(ours, theirs, allowed)
        third = truth if opinions.is_precise and rounding > PRECISIONS["float64"].rounding else None
        if inputs.is_finite and standard.extremes == "no-overflow":
            wrong &= truth.isfinite()  # or the call is outside the operator's domain
        if inputs.is_extreme and standard.extremes == "third-opinion":
            wrong &= _agrees(theirs, truth, allowed) & truth.isfinite()
        elif inputs.is_extreme and standard.extremes == "no-overflow":
            is_settled = allowed < 1 + truth.abs()  # or the wide result is itself only rounding
            wrong &= ours.isfinite() & (ours != 0) & is_settled
        if found := self._at_first(relation, wrong, allowed, third if standard.has_third else None):
            return found
        if self._is_elementwise and third is not None and not inputs.is_extreme:
            beside = torch.stack(others).abs().amax(0)
            at_pole = (truth.abs() > _POLE * beside) & (beside > _POLE) & ours.isfinite()
            if found := self._at_first(relation, suspect & at_pole):
                return found
        if not sound[suspect].all():
            raise Doubt("the result is near overflow, or rounding decides it")
        return None

    def _part_difference(self, relation: Relation) -> Difference | None:
        ours, theirs = (_classes(real_parts(one)) for one in (self._actual, self._expected))
        return self._at_first(relation, (ours != theirs).any(-1))

    def _refuse_unruly_inputs(self) -> None:
        """Raises Doubt for inputs on which two sound formulas may differ at will."""
        inputs, extremes = self._inputs, self._standard.extremes
        if not inputs.is_finite and (
            inputs.is_complex
            or not (self._is_elementwise or guarantees.propagates_nan(self._call.operator))
        ):
            raise Doubt("the order of operations decides where NaN and infinity go")
        is_formula = inputs.is_complex or not self._is_elementwise
        # A 16-bit kernel overflows far sooner than one side that computes in float32.
        is_short = inputs.precision.rounding > PRECISIONS["float32"].rounding
        if inputs.is_extreme and is_formula and (is_short or extremes != "third-opinion"):
            raise Doubt("an intermediate value may overflow")

    def _allowance(self, truth: Any, others: list[Any], tolerance: float) -> tuple[Any, Any]:
        """Returns where the result is settled, and how far from it a sound kernel may be."""
        inputs = self._inputs
        highest = min(DTYPES[name].highest for name in inputs.dtypes)
        size = truth.abs().nan_to_num(0.0, 0.0)
        sound = size <= highest / _HEADROOM
        for other in others:
            sound &= _classes(other) == _classes(truth)
        doubt = torch.stack([(o - truth).abs().nan_to_num(0.0, 0.0) for o in others]).amax(0)
        if self._is_elementwise:
            return sound, tolerance * (1 + size) + _SAFETY * doubt
        # An error anywhere can spread, and cancellation leaves one in scale with the inputs.
        scale = 1 + size.max() + (0 if inputs.is_extreme else inputs.largest)
        is_sound = sound.all() & (truth.isfinite().all() | (not inputs.is_finite))
        is_sound &= doubt.max() < scale / _SAFETY  # or the input is singular, as for 0 / 0
        return sound & is_sound, tolerance * scale + _SAFETY * doubt.max()


def _agrees(first: Any, second: Any, allowed: Any) -> Any:
    is_close = ~first.isfinite() | ((first - second).abs() <= allowed)
    return (_classes(first) == _classes(second)) & is_close
