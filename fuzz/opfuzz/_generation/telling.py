"""Makes valid calls with telling values: those on which a silent bug shows.

A crash needs a broken argument. A wrong number needs a call that is accepted, with zeros among
factors, ties, poles, limits or a wide range, and a size past a vector's width or a thread's share.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from opfuzz._generation import pools
from opfuzz._generation.case_moves import (
    change_layouts,
    change_ranks,
    coupled_resize,
)
from opfuzz._generation.generator import generate, scene_of
from opfuzz._generation.mutator import Mutator, without_dangling_aliases
from opfuzz._generation.rng import Rng
from opfuzz._generation.tensor_moves import slice_with_step, transpose
from optriage.case.dtypes import DTYPES, is_floating
from optriage.case.model import (
    Alias,
    Case,
    Complex,
    Element,
    Nested,
    Tensor,
    elements_as,
    with_dtype,
    with_shape,
)
from optriage.case.parameter_roles import role_of
from optriage.case.schema import Operator, Parameter, is_torchs
from optriage.case.tree import Path, is_whole_argument, swap_dtype, tensors, with_sizes, with_value

_DTYPES = (
    *("float32", "float64", "float16", "bfloat16", "complex64", "int8") * 2,
    "uint8", "int16", "int32", "int64", "bool", "complex128",
)  # fmt: skip
# Past a 16-bit count, and past the grain size of one thread and of several.
_LONG_SIZES = (700, 700, 700, 3000, 3000, 5000, 5000, 2**15 + 3, 2**16 + 5)
_RACING_SIZES = (2**19 + 1, 2**20 - 1)
_SCALARS = (0, 1, -1, 2, 3, -2, 0.5, -0.5, 1.5, 100, -100, 0.0, math.inf, -math.inf)
_PERIODS = (2, 3, 5, 7, 7, 11, 13)


def _ordinary(rng: Rng, dtype: str) -> float:
    return round(rng.random() * 6 - 3, 2) if is_floating(dtype) else rng.below(19) - 9


def _limit(rng: Rng, dtype: str) -> float:
    _, _, lowest, highest = DTYPES[dtype]
    if not is_floating(dtype):
        return rng.pick((lowest, lowest, highest, highest, lowest + 1, highest // 2 + 1, -1))
    size = rng.pick((highest, highest / 2, highest**0.6, 1 / highest, highest**-0.6))
    return float(f"{size * 0.99:.2g}") * rng.pick((1, 1, -1))


def _among(special: Callable[[Rng, str], float], share: float) -> Callable[[Rng, str], float]:
    return lambda rng, dtype: (special if rng.random() < share else _ordinary)(rng, dtype)


def _one_of(*numbers: float) -> Callable[[Rng, str], float]:
    return lambda rng, dtype: rng.pick(numbers)


_SPECIAL = (
    _among(_limit, 0.6),
    lambda rng, dtype: _limit(rng, dtype) if rng.random() < 0.6 else 0,
    _among(_one_of(math.nan, math.nan, math.inf, -math.inf, 0), 0.7),
)
_FLAVOURS = (
    _ordinary,
    _ordinary,
    lambda rng, dtype: abs(_ordinary(rng, dtype)) / 3.1 if is_floating(dtype) else rng.below(9),
    _among(_one_of(0), 0.4),  # zeros among factors
    _among(_one_of(0.0, -0.0), 0.7),
    _one_of(1, 1, 2, -1, 0),  # ties
    _one_of(-1, -2, -4, -7, 0, 1, 0.5, -0.5, 2.5, 3, -3, 6),  # poles, kinks and halves
    _one_of(50, -50, 100, -100, 20, -20, 1, 0.01, 120, -750, 750),  # where exp ends
    _among(_one_of(1e-5, 1e4, -1e6, 1e8, 2**24 + 1), 0.6),
    *_SPECIAL,
)


def _values(rng: Rng, dtype: str, flavour: Callable[[Rng, str], float]) -> tuple[Element, ...]:
    def draw() -> Element:
        if DTYPES[dtype].category == "complex":
            return Complex(float(flavour(rng, dtype)), float(flavour(rng, dtype)))
        number = flavour(rng, dtype)
        return abs(number) if dtype.startswith("uint") else number

    period = 1 if rng.random() < 0.12 else rng.pick(_PERIODS)
    return elements_as(tuple(draw() for _ in range(period)), dtype)


@functools.cache
def _mutator(operator: Operator) -> Mutator:
    return Mutator(operator)


class Teller:
    def __init__(self, rng: Rng, operator: Operator) -> None:
        self._rng, self._operator = rng, operator
        self._roles = {parameter.name: role_of(parameter) for parameter in operator.parameters}
        # Nothing but special values can trip an elementwise kernel up.
        self._flavours = (*_FLAVOURS, *_SPECIAL * (2 if operator.elementwise else 0))
        # Threads overlap only if each has a millisecond of work. torch's many operators cannot
        # all be given that.
        self._long_sizes = _LONG_SIZES + (() if is_torchs(operator.name) else _RACING_SIZES)
        self._scalars = [
            parameter
            for parameter in operator.parameters
            if parameter.type.required.kind in ("scalar", "float")
        ]

    def vary(self, case: Case) -> Case:
        """Changes a valid call in several ways, each of which tends to keep it valid."""
        rng, operator = self._rng, self._operator
        steps: Sequence[tuple[float, Callable[[Case], Case | None]]] = (
            (0.55, self._retyped),
            (0.06, lambda case: change_ranks(rng, case, operator)),
            (0.15, lambda case: coupled_resize(pools.SMALL_SIZES)(rng, case, operator)),
            (0.15, lambda case: coupled_resize(pools.VECTOR_SIZES)(rng, case, operator)),
            (0.08, self._lengthened),
            (0.04, lambda case: coupled_resize((0,))(rng, case, operator)),
            (0.12, self._narrowed),
            (0.12, self._mixed),
            (0.8, self._refilled),
            (0.15, self._reindexed),
            (0.30, self._with_scalar),
            (0.25, self._mutated),
            (0.20, self._strided),
            (0.15, self._in_other_layout),
        )
        for share, step in steps:
            if rng.random() < share and (changed := step(case)):
                case = without_dangling_aliases(changed, case)
        return self._with_empty_outputs(case)

    def afresh(self, accepted: Case) -> Case:
        """Makes a call whose tensors have elements and whose scalars have no default values."""
        rng, operator = self._rng, self._operator
        case = with_sizes(accepted, {0: rng.pick((2, 3, 5))}, in_numbers=False)
        if rng.random() < 0.5:
            case = generate(rng, operator)
        for parameter in self._scalars:
            if parameter.name not in case.args:
                case = self._with_scalar(case, parameter) or case
        return self._with_empty_outputs(self._refilled(without_dangling_aliases(case, accepted)))

    def _inputs(self, case: Case) -> list[tuple[Path, Tensor]]:
        found = tensors(case)
        return [(at, t) for at, t in found if self._roles.get(str(at[0])) != "out"]

    def _whole_inputs(self, case: Case) -> list[tuple[Path, Tensor]]:
        return [(path, t) for path, t in self._inputs(case) if is_whole_argument(path)]

    def _is_data(self, path: Path, tensor: Tensor) -> bool:
        """Whether any values will do. Indices have to stay in range."""
        is_index = self._roles.get(str(path[0])) == "index" or "indices" in path[1:]
        return DTYPES[tensor.dtype].category != "bits" and (
            is_floating(tensor.dtype) or not is_index
        )

    def _retyped(self, case: Case, dtypes: Sequence[str] = _DTYPES) -> Case | None:
        new = self._rng.pick(dtypes)
        return swap_dtype(case, scene_of(case).dtype, new) if new in self._rng.dtypes else None

    def _lengthened(self, case: Case) -> Case | None:
        """Grows one size, wherever it is used, until a tensor has many elements."""
        rng, shaped = self._rng, [t for _, t in self._whole_inputs(case) if t.shape and t.numel]
        if not shaped:
            return None
        largest, wanted = max(shaped, key=lambda tensor: tensor.numel), rng.pick(self._long_sizes)
        old = rng.pick([size for size in largest.shape if size > 1] or largest.shape[-1:])
        uses = largest.shape.count(old)
        new = math.ceil((wanted * old**uses / largest.numel) ** (1 / uses))
        if wanted < 2**15 and rng.random() < 0.6:  # long sums are what a 16-bit dtype fails at
            case = self._retyped(case, ("float16", "bfloat16")) or case
        grown = with_sizes(case, {old: new}, old > 1 and rng.random() < 0.3)
        return grown if all(t.storage_elements < 1.5 * wanted for _, t in tensors(grown)) else None

    def _mixed(self, case: Case) -> Case | None:
        whole, new = self._whole_inputs(case), self._rng.pick(_DTYPES)
        if len(whole) < 2 or new not in self._rng.dtypes:
            return None
        path, tensor = self._rng.pick(whole)
        return with_value(case, path, with_dtype(tensor, new))

    def _narrowed(self, case: Case) -> Case | None:
        """Shortens one dimension of one tensor, which is then broadcast or used in part."""
        shaped = [(path, tensor) for path, tensor in self._whole_inputs(case) if tensor.shape]
        if not shaped:
            return None
        path, tensor = self._rng.pick(shaped)
        shape, dim = tensor.shape, self._rng.below(len(tensor.shape))
        size = self._rng.pick((1, 1, max(1, shape[dim] - 1)))
        return with_value(case, path, with_shape(tensor, (*shape[:dim], size, *shape[dim + 1 :])))

    def _refilled(self, case: Case) -> Case:
        rng, shared = self._rng, self._rng.pick(self._flavours)
        has_limits = rng.random() < 0.25
        data = [
            (path, tensor) for path, tensor in self._inputs(case) if self._is_data(path, tensor)
        ]
        for path, tensor in data:
            luck = rng.random()
            if luck < 0.85 or len(data) == 1:
                flavour = shared if luck < 0.55 else rng.pick(_FLAVOURS[: rng.pick((3, 99))])
                # Most of those are plain numbers to an integer, whose kernels fail at their limits.
                flavour = _limit if has_limits and not is_floating(tensor.dtype) else flavour
                values = _values(rng, tensor.dtype, flavour)
                case = with_value(case, path, replace(tensor, values=values))
        return case

    def _reindexed(self, case: Case) -> Case | None:
        """Reorders and repeats indices, and now and then counts one from the end."""
        rng = self._rng
        found = [(at, t) for at, t in self._whole_inputs(case) if not self._is_data(at, t)]
        if not found:
            return None
        path, tensor = rng.pick(found)
        known = (*tensor.values, *rng.pick(((), (0, 1), (-1,) * (1 + len(tensor.values) // 2))))
        values = tuple(rng.pick(known) for _ in range(rng.pick(_PERIODS)))
        return with_value(case, path, replace(tensor, values=elements_as(values, tensor.dtype)))

    def _with_scalar(self, case: Case, parameter: Parameter | None = None) -> Case | None:
        if not self._scalars:
            return None
        parameter, number = parameter or self._rng.pick(self._scalars), self._rng.pick(_SCALARS)
        is_float = parameter.type.required.kind == "float"
        return with_value(case, (parameter.name,), float(number) if is_float else number)

    def _mutated(self, case: Case) -> Case | None:
        mutated = _mutator(self._operator).mutate(self._rng, case, {})
        return mutated and mutated[0]

    def _strided(self, case: Case) -> Case | None:
        rng, whole = self._rng, self._whole_inputs(case)
        move = rng.pick((transpose, transpose, slice_with_step))
        for path, tensor in whole if rng.random() < 0.3 or not whole else [rng.pick(whole)]:
            case = with_value(case, path, move(rng, tensor, case) or tensor)
        return case

    def _in_other_layout(self, case: Case) -> Case | None:
        changed = change_layouts(self._rng, case, self._operator)
        for name, value in changed.args.items() if changed else ():
            if changed and isinstance(value, Nested):  # only an even one has a dense form
                changed = with_value(changed, (name,), Nested(value.parts[:1] * len(value.parts)))
        return changed

    def _with_empty_outputs(self, case: Case) -> Case:
        """Leaves it to the operator to size its outputs, which the changes have outdated."""
        for path, tensor in tensors(case):
            if self._roles.get(str(path[0])) == "out" and len(path) == 1:
                case = with_value(case, path, Tensor(tensor.dtype, (0,)))
        return case

    def sequels(self, case: Case, forms: dict[str, tuple[str, tuple[int, ...]]]) -> Iterator[Case]:
        """Yields an accepted call with outputs that fit: filled, strided, or another argument.

        `forms` holds the dtype and shape that each argument which it writes has turned out to have.
        """
        rng, fitted = self._rng, case
        outs = [name for name in forms if self._roles[name] == "out"]
        for name in outs:
            dtype, shape = forms[name]
            fitted = with_value(fitted, (name,), Tensor(dtype, shape, elements_as((7, 5), dtype)))
        if outs:
            out: Any = fitted.args[name := rng.pick(outs)]
            move = rng.pick((transpose, slice_with_step, lambda *arguments: None))
            yield with_value(fitted, (name,), move(rng, out, fitted) or out)
        if any(type(value) is Alias for value in case.args.values()):
            return
        pairs = [
            (name, other)
            for name, form in forms.items()
            for other, value in fitted.args.items()
            if other != name and type(value) is Tensor and (value.dtype, value.shape) == form
        ]
        if pairs:
            name, other = rng.pick(pairs)
            first, second = (other, name) if name in outs else (name, other)
            yield with_value(fitted, (second,), Alias(first))
