"""A call with real arguments, for programs that have imported torch themselves."""

import functools
from typing import Any, Self

import torch

from opfuzz._catalog.operators import Catalog
from opfuzz._catalog.seeds import shipped_seeds_of, suits
from opfuzz.worker.call.arguments import Builder, Unbuildable
from opfuzz.worker.operators.catalog_export import describe_loaded
from opfuzz.worker.operators.schemas import describe_operator, overload
from opfuzz.worker.operators.targets import Target, autograd_class, with_apply
from opfuzz.worker.record.capture import capture, capture_named
from optriage.base.errors import InputError
from optriage.case.model import Case
from optriage.case.schema import Operator
from optriage.case.source import CallWriter
from optriage.environment.loads import NO_LOADS, Function


def operator_name(operator: Any) -> str | None:
    """Returns the name of an operator, or None for any other callable."""
    operator = getattr(operator, "_opoverload", operator)  # what torch.library.custom_op returns
    if isinstance(operator, torch._ops.OpOverloadPacket):
        return str(operator._qualified_op_name)
    if isinstance(operator, torch._ops.OpOverload):
        return f"{operator._schema.name}.{operator._schema.overload_name or 'default'}"
    return None if callable(operator) else str(operator)


class Call:
    """One call of one overload: `Call("aten::var.correction", x, [0], keepdim=True)`.

    `operator` may also be an overload from `torch.ops`, a custom op, or any other callable, which
    a harness then fuzzes as a target. Calling the Call runs it.
    """

    def __init__(self, operator: Any, /, *args: Any, **kwargs: Any) -> None:
        self._source_case: Case | None = None
        name = operator_name(operator)
        self._function = None if name is not None else autograd_class(operator) or operator
        if name is None:
            self.operator: str = getattr(self._function, "__name__", repr(operator))
            self._target = Target(*with_apply(Function("", ""), operator))
            self.arguments: dict[str, Any] = self._target.bind(args, kwargs)
            return
        name = name.removesuffix(".default")
        self.operator = name if "::" in name else f"aten::{name}"
        try:
            self._overload = overload(self.operator)
        except (AttributeError, RuntimeError):
            raise ValueError(f"there is no overload {self.operator}; see `opfuzz ops`") from None
        names = [argument.name for argument in self._overload._schema.arguments]
        if len(args) > len(names) or not kwargs.keys() <= set(names[len(args) :]):
            raise TypeError(f"these arguments do not fit {self._overload._schema}")
        self.arguments = dict(zip(names, args, strict=False), **kwargs)

    @classmethod
    def _of_case(cls, case: Case) -> Self | None:
        try:
            call = cls(case.operator, **Builder("cpu").arguments(case))
        except Unbuildable:
            return None
        call._source_case = case
        return call

    def _case(self, target: Function | None = None) -> Case | None:
        """Captures the call as a case. `target` names its function, if that is no operator."""
        if self._function:
            return target and capture_named(target.operator, self.arguments)
        return self._source_case or capture(self._overload, (), self.arguments)

    def __call__(self) -> Any:
        return (self._target.call if self._function else self._overload._op)(**self.arguments)

    def __repr__(self) -> str:
        """Gives python source for the call, as it was before it ran."""
        case = self._case()
        operator = describe_operator(self.operator) if case else None
        if case is None or operator is None:
            return f"Call({self.operator!r}, **{self.arguments!r})"
        return "\n".join(CallWriter(case, operator, "cpu").statements())


@functools.lru_cache(maxsize=1)
def _catalog(operator_count: int) -> Catalog:
    return Catalog(describe_loaded(NO_LOADS, set(), set()))


def live_catalog(operator: Any) -> tuple[Catalog, list[Operator]]:
    """Returns the catalog of this process, and the operators in it that match."""
    catalog = _catalog(len(torch._C._dispatch_get_all_op_names()))
    try:
        return catalog, catalog.to_fuzz([operator_name(operator) or repr(operator)])
    except InputError as error:
        raise ValueError(str(error)) from None


def seeds_of(operator: Operator, catalog: Catalog) -> list[Case]:
    return [case for case in shipped_seeds_of(operator.name) if suits(case, catalog)]
