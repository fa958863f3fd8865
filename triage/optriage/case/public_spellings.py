"""Spells an operator's case as a call of a documented function, module or optimizer.

A spelling is a guess, from names or a route. It counts once running it has shown the same fault.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec

from optriage.case.dtypes import is_floating
from optriage.case.model import Case, Tensor, Value, Via
from optriage.case.route_book import RouteBook
from optriage.case.routes import followed, route_of
from optriage.case.schema import Operator, base_name, kin
from optriage.case.tree import tensors
from optriage.case.validity import problem_with

_F = "torch.nn.functional."


class PublicParameter(msgspec.Struct, frozen=True):
    name: str
    required: bool
    keyword_only: bool


class PublicFunction(msgspec.Struct, frozen=True):
    name: str  # torch.nn.functional.pad
    operator: str  # that it is named after, without an overload; none for a class or a utility
    # None for a function that is not written in Python, and takes what its operator does.
    parameters: tuple[PublicParameter, ...] | None


class _Renaming(NamedTuple):
    operators: str  # a pattern
    functions: tuple[str, ...]
    settings: Mapping[str, Value] = {}


def _resampling(mode: str, name: str = "", **settings: Value) -> _Renaming:
    return _Renaming(f"upsample_{name or mode}", (f"{_F}interpolate",), {"mode": mode, **settings})


# They are documented not to check, so what follows from a broken call of one is the caller's fault.
_TRUSTS_ITS_INDICES = re.compile(r"torch\.sparse_\w+_tensor")
# Where the function has another name than the operators behind it.
_RENAMINGS = (
    _Renaming("constant_pad", (f"{_F}pad",)),
    _Renaming("reflection_pad", (f"{_F}pad",), {"mode": "reflect"}),
    _Renaming("replication_pad", (f"{_F}pad",), {"mode": "replicate"}),
    _Renaming("pad_circular", (f"{_F}pad",), {"mode": "circular"}),
    _resampling("nearest", r"nearest\d"),
    _resampling("nearest-exact", "nearest_exact"),
    *(_resampling(mode) for mode in ("linear", "bilinear", "bicubic", "trilinear")),
    *(_resampling(mode, f"{mode}2d_aa", antialias=True) for mode in ("bilinear", "bicubic")),
    _Renaming("conv", tuple(f"{_F}conv{t}{n}d" for t in ("", "_transpose") for n in (2, 1, 3))),
    _Renaming("grid_sampler", (f"{_F}grid_sample",)),
    _Renaming("affine_grid", (f"{_F}affine_grid",)),
    _Renaming("im2col", (f"{_F}unfold",)),
    _Renaming("col2im", (f"{_F}fold",)),
    _Renaming("cross_entropy_loss", (f"{_F}cross_entropy",)),
    _Renaming("scaled_dot_product", (f"{_F}scaled_dot_product_attention",)),
    _Renaming("prelu_kernel", (f"{_F}prelu",)),
    _Renaming("rrelu_with_noise", (f"{_F}rrelu",)),
    _Renaming("max_unpool2d", (f"{_F}max_unpool2d",), {"kernel_size": 1}),
    _Renaming("fft_c2c", ("torch.fft.fftn",)),
    _Renaming("fft_r2c", ("torch.fft.rfftn",)),
    _Renaming("fft_c2r", ("torch.fft.irfftn",)),
)
# What operators call a parameter of these functions.
_OTHER_NAMES = {
    "input": ("self", "indices", "x"),
    "self": ("input", "x"),
    "A": ("self",),
    "input2": ("A",),
    "pad": ("padding",),
    "size": ("output_size",),
    "mode": ("interpolation_mode",),
    "training": ("train",),
    "num_groups": ("group",),
    "_random_samples": ("random_samples",),
}
# An operator takes the number of a word that the function takes.
_WORDS = {
    "reduction": ("none", "mean", "sum"),
    "mode": ("sum", "mean", "max"),
    "interpolation_mode": ("bilinear", "nearest", "bicubic"),
    "padding_mode": ("zeros", "border", "reflection"),
}


class PublicApi:
    def __init__(
        self,
        functions: Iterable[PublicFunction],
        operators: Iterable[Operator],
        shipped: RouteBook | None = None,
    ) -> None:
        self._overloads = defaultdict(list)
        for operator in operators:
            self._overloads[base_name(operator.name)].append(operator)
        self._shipped, self._learned = shipped or RouteBook(()), RouteBook(())
        kins = set(map(kin, self._overloads))
        known = {name for one in _RENAMINGS for name in one.functions} | self._shipped.functions
        self.functions = {
            f.name: f
            for f in functions
            if not f.operator or kin(f.operator) in kins or f.name in known
        }
        self._by_kin = defaultdict(list)
        for function in self.functions.values():
            if function.operator:
                self._by_kin[kin(function.operator)].append(function)

    def learn(self, routes: Iterable[str]) -> None:
        """Takes a user's routes, as JSON. They cannot add to the functions that may be called."""
        self._learned.add(routes)

    def routes(self, operator: str) -> list[Case]:
        """Lists a few routes to the operator, a user's own first."""
        routes = (
            route
            for book in (self._learned, self._shipped)
            for route in book.leading_to(operator)
            if route.via and route.via.function in self.functions
            if not _TRUSTS_ITS_INDICES.fullmatch(route.via.function)
        )
        return list(routes)

    def spellings(self, case: Case) -> Iterator[Case]:
        """Yields public ways to make the call, the likeliest first, under the operator's name."""
        if not case.operator.startswith("aten::"):
            return
        for function, settings in self._functions_for(case.operator):
            for parameters in self._signatures(function, case.operator):
                if bound := _bound(case, function, parameters, settings):
                    differentiated = case.backward or "backward" in case.operator
                    yield from with_backward(bound) if differentiated else [bound]
        for route in self.routes(case.operator):
            if route_of(route).direct and not case.backward:
                yield followed(route, case, route_of(route).links)

    def _functions_for(self, operator: str) -> list[tuple[PublicFunction, Mapping[str, Value]]]:
        def unlikeness(function: PublicFunction) -> tuple[bool, ...]:
            same = function.operator == base_name(operator)
            return not same, "Tensor" in function.name, _F not in function.name

        namesakes = sorted(self._by_kin[kin(operator)], key=unlikeness)
        return [(function, {}) for function in namesakes] + [
            (self.functions[name], renaming.settings)
            for renaming in _RENAMINGS
            if re.search(renaming.operators, operator)
            for name in renaming.functions
            if name in self.functions
        ]

    def _signatures(
        self, function: PublicFunction, operator: str
    ) -> list[tuple[PublicParameter, ...]]:
        if function.parameters is not None:
            return [function.parameters]
        signatures = []
        for overload in sorted(
            self._overloads[function.operator], key=lambda o: o.name != operator
        ):
            listed = [
                PublicParameter(p.name, not p.has_default, p.keyword_only)
                for p in overload.parameters
            ]
            if "Tensor" in function.name:
                listed.sort(key=lambda parameter: parameter.name != "self")
            signatures.append(tuple(listed))
        return signatures


def _bound(
    case: Case,
    function: PublicFunction,
    parameters: tuple[PublicParameter, ...],
    settings: Mapping[str, Value],
) -> Case | None:
    available, args, names = {**settings, **case.args}, {}, []
    own_names = {parameter.name for parameter in parameters}
    for parameter in parameters:
        others = (name for name in _OTHER_NAMES.get(parameter.name, ()) if name not in own_names)
        name = next((name for name in (parameter.name, *others) if name in available), None)
        if name is None:
            if parameter.required:
                return None
            continue
        args[name] = value = available.pop(name)
        words = _WORDS.get(name, ()) if function.parameters is not None else ()
        if type(value) is int and 0 <= value < len(words):
            args[name] = words[value]
        names.append((parameter.name, name))
    positional = sum(p.required and not p.keyword_only for p in parameters)
    bound = Case(case.operator, args, via=Via(function.name, tuple(names), positional))
    return None if problem_with(bound) else bound


def with_backward(case: Case) -> Iterator[Case]:
    """Yields the call with a backward pass. Running statistics must not ask for a gradient."""
    assert case.via
    floating = dict.fromkeys(
        str(path[0])
        for path, tensor in tensors(case)
        if is_floating(tensor.dtype) and isinstance(case.args[str(path[0])], Tensor | tuple)
    )
    names = tuple(floating)
    # A module's own parameters may be all that has a gradient.
    if (names or case.via.is_module) and not (case.via.grad or case.via.inference):
        for wanted in dict.fromkeys((*((name,) for name in names[:2]), names)):
            for first in (False, True):
                via = msgspec.structs.replace(case.via, gradients=wanted, first_result=first)
                yield Case(case.operator, case.args, True, via)
