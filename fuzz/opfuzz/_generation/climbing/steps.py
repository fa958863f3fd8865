"""Small changes that may get a call past a check, or past the bad access that killed it."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from opfuzz._generation.climbing.conditions import satisfy
from opfuzz._generation.climbing.culprits import dtypes_in, numbers_in, retyped
from opfuzz._generation.climbing.measures import (
    Measure,
    first_tensor,
    measures_of,
    with_argument,
    with_tensors,
)
from opfuzz._generation.climbing.names import content_of, named_in
from opfuzz._generation.climbing.sketch import ascending, plan, sketch_value
from opfuzz._generation.repair import repair
from opfuzz._generation.rng import Rng
from optriage.case.model import Case, Constant, Tensor, elements_as
from optriage.case.parameter_roles import role_of
from optriage.case.schema import Operator

_MOST_GROWN_ELEMENTS = 2048  # or it would be too large for a parent
_ROW = 16
_DTYPES = ("int64", "int64", "int32", "int32", "float32", "float32", "uint8", "float16", "float64")


class Steps:
    def __init__(self, rng: Rng, operator: Operator) -> None:
        self._rng, self._operator = rng, operator
        self._parameters = {p.name: p for p in operator.parameters if role_of(p) != "fixed"}
        self._defaults = {p.name: p.default for p in self._parameters.values() if p.has_default}
        self.words: list[str] = []  # from the operator's code

    def _subjects(self, message: str) -> Sequence[str]:
        """Mostly the parameters that the message names, and otherwise all."""
        named = named_in(message, names := tuple(self._parameters))
        return named if named and self._rng.random() < 0.8 else names

    def hinted(self, case: Case, message: str) -> Case | None:
        """Takes a step that the message suggests."""
        rng = self._rng
        texts = [name for name, value in case.args.items() if type(value) is str]
        quoted = [name for name in texts if str(case.args[name]) in message]
        if self.words and texts and rng.random() < (0.8 if quoted else 0.1):
            return with_argument(case, rng.pick(quoted or texts), rng.pick(self.words))
        if rng.random() < 0.7 and (changed := satisfy(rng, case, message, self._defaults)):
            return changed
        luck = rng.random()
        if luck < 0.4 and (changed := self._close_gap(case, message)):
            return changed
        if luck < 0.7 and (changed := self._agree_in_dtype(case, message)):
            return changed
        return repair(rng, case, self._operator, message)

    def _close_gap(self, case: Case, message: str) -> Case | None:
        """Moves a size by as much as two numbers differ: a check often adds 1, or multiplies."""
        rng, numbers = self._rng, numbers_in(message)[-3:]
        measures = [m for name in self._subjects(message) for m in measures_of(case, name)]
        if not (numbers and measures):
            return None
        found, wanted = rng.pick(numbers), rng.pick(numbers)
        near = [m for m in measures if abs((m.read(case) or 0) - found) <= 1]
        measure = rng.pick(near if near and rng.random() < 0.7 else measures)
        old = measure.read(case) or 0
        if found == wanted:
            return measure.put(case, old + rng.pick((1, -found, 1 - found, found - old)))
        scaled = old * wanted // found if found > 0 and rng.random() < 0.25 else 0
        return measure.put(case, scaled or old + wanted - found)

    def _agree_in_dtype(self, case: Case, message: str) -> Case | None:
        said = dtypes_in(message)
        held = {
            n: t.dtype for n in self._subjects(message) if (t := first_tensor(case.args.get(n)))
        }
        if not (held and (said or "type" in message)):
            return None
        dtype = self._rng.pick(said or [*held.values()])
        return retyped(case, self._rng.pick([*held]), dtype)

    def blind(self, case: Case, message: str) -> Case:
        """Changes one argument, within what valid calls look like."""
        rng = self._rng
        if not self._parameters:
            return case
        name, luck = rng.pick(self._subjects(message)), rng.random()
        parameter, value = self._parameters[name], case.args.get(name)
        measures, tensor = measures_of(case, name), first_tensor(value)
        if value is not None and parameter.type.kind == "optional" and luck < 0.4:
            return with_argument(case, name, None)
        if type(value) is Constant and parameter.type.required.kind == "dtype":
            return with_argument(case, name, Constant(rng.pick_dtype(_DTYPES)))
        if tensor and luck < 0.15:
            return retyped(case, name, rng.pick_dtype(_DTYPES))
        if tensor and luck < 0.35:
            rank = len(tensor.shape) + rng.pick((1, 1, -1))
            return Measure(name, "rank").put(case, rank)
        if tensor and luck < 0.45:
            return self._refilled(case, name)
        if measures and luck < 0.85:
            measure = rng.pick(measures)
            old = measure.read(case) or 0
            return measure.put(case, rng.pick((old + 1, old + 1, old - 1, old * 2, 0, 1, 2, 8)))
        drawn = sketch_value(rng, parameter, plan(rng), parameter.type.required)
        return with_argument(case, name, drawn)

    def _refilled(self, case: Case, name: str) -> Case:
        step = self._rng.pick((0, 1, 1, 2, 4, 8))
        if content_of(name) in ("offsets", "permutation") or self._rng.random() < 0.2:
            return with_tensors(case, name, lambda t: ascending(t.dtype, t.shape, step))
        return with_tensors(case, name, lambda t: replace(t, values=elements_as((step,), t.dtype)))

    def after_death(self, case: Case, overrun: str) -> Case:
        """Gives room to the argument that was overrun, or asks for less.

        A death costs as much as a hundred rejections, so this makes several changes at once.
        """
        rng = self._rng
        held = {n: t for n, value in case.args.items() if (t := first_tensor(value))}
        if overrun in held:
            case = self._grown(case, overrun)
            if rng.random() < 0.6:
                return case
        share = rng.pick((0.3, 0.6, 1.0))
        for name, tensor in held.items():
            if name == overrun or rng.random() > share:
                continue
            if "int" in tensor.dtype:
                case = with_tensors(case, name, lambda t: replace(t, values=(0,)))
            elif len(tensor.shape) == 1 and content_of(name) == "data":
                case = self._grown(case, name)
        return case if overrun and rng.random() < 0.7 else self.blind(case, "")

    def _grown(self, case: Case, name: str) -> Case:
        tensor = first_tensor(case.args[name])
        if not (tensor and tensor.shape):
            return case
        rng, is_data = self._rng, content_of(name) == "data"
        if len(tensor.shape) == 1 and not is_data and rng.random() < 0.2:  # a table, by rows
            return with_tensors(case, name, lambda t: Tensor(t.dtype, (1, _ROW)))
        dim = rng.pick((0, *range(len(tensor.shape)), len(tensor.shape) - 1))
        old = tensor.shape[dim]
        size = max(old, 1) * 16 if is_data else old + rng.pick((1, 2, old + 2))
        others = math.prod(tensor.shape[:dim] + tensor.shape[dim + 1 :]) or 1
        return Measure(name, "size", dim).put(case, min(size, _MOST_GROWN_ELEMENTS // others))
