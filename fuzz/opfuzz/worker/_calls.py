"""A call with real arguments, for programs that have imported torch themselves."""

import functools
from typing import Any, Self

import torch

from opfuzz._catalog import Catalog
from opfuzz._seeds import shipped_seeds, suits
from opfuzz.worker._builder import Builder, Unbuildable
from opfuzz.worker._capture import capture
from opfuzz.worker._describe import describe_loaded, describe_operator, overload
from optriage._case import Case
from optriage._errors import InputError
from optriage._schema import Operator
from optriage._source import CallWriter


def _name_of(operator: Any) -> str:
    if isinstance(operator, torch._ops.OpOverloadPacket):
        return str(operator._qualified_op_name)
    if isinstance(operator, torch._ops.OpOverload):
        return f"{operator._schema.name}.{operator._schema.overload_name or 'default'}"
    return str(operator)


class Call:
    """One call of one overload: `Call("aten::var.correction", x, [0], keepdim=True)`.

    `operator` may also be an overload from `torch.ops`. Calling the Call runs it.
    """

    def __init__(self, operator: Any, /, *args: Any, **kwargs: Any) -> None:
        name = _name_of(operator).removesuffix(".default")
        self.operator: str = name if "::" in name else f"aten::{name}"
        try:
            self._overload = overload(self.operator)
        except (AttributeError, RuntimeError):
            raise ValueError(f"there is no overload {self.operator}; see `opfuzz ops`") from None
        names = [argument.name for argument in self._overload._schema.arguments]
        if len(args) > len(names) or not kwargs.keys() <= set(names[len(args) :]):
            raise TypeError(f"these arguments do not fit {self._overload._schema}")
        self.arguments: dict[str, Any] = dict(zip(names, args, strict=False), **kwargs)
        self._source_case: Case | None = None

    @classmethod
    def _of_case(cls, case: Case) -> Self | None:
        try:
            call = cls(case.operator, **Builder("cpu").arguments(case))
        except Unbuildable:
            return None
        call._source_case = case
        return call

    def _case(self) -> Case | None:
        return self._source_case or capture(self._overload, (), self.arguments)

    def __call__(self) -> Any:
        return self._overload._op(**self.arguments)

    def __repr__(self) -> str:
        """Python source for the call, as it was before it ran."""
        case, operator = self._case(), describe_operator(self.operator)
        if case is None or operator is None:
            return f"Call({self.operator!r}, **{self.arguments!r})"
        return "\n".join(CallWriter(case, operator, "cpu").statements())


@functools.lru_cache(maxsize=1)
def _catalog(operator_count: int) -> Catalog:
    return Catalog(describe_loaded((), set(), set()))


def live_catalog(operator: Any) -> tuple[Catalog, list[Operator]]:
    """The catalog of this process, and the operators in it that match."""
    catalog = _catalog(len(torch._C._dispatch_get_all_op_names()))
    try:
        return catalog, catalog.to_fuzz([_name_of(operator)])
    except InputError as error:
        raise ValueError(str(error)) from None


_shipped = functools.cache(shipped_seeds)


def seeds_of(operator: Operator, catalog: Catalog) -> list[Case]:
    return [case for case in _shipped() if case.operator == operator.name and suits(case, catalog)]
