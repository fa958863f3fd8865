"""Holds the kernel against the operator's decomposition, or its function in torch._refs."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from torch._decomp import decomposition_table

from opfuzz.worker.audit.agreement import Standard, disagreement
from opfuzz.worker.audit.answers import Doubt, Rejected
from opfuzz.worker.audit.auditor import Auditor, Rule
from opfuzz.worker.audit.call import Call
from opfuzz.worker.audit.subjects import is_composite, is_everyday, require_values
from opfuzz.worker.execute.observer import Skip
from opfuzz.worker.operators.schemas import overload
from opfuzz.worker.operators.targets import call_in_order
from optriage.case.schema import base_name
from optriage.evidence.error_messages import is_out_of_memory
from optriage.evidence.outcome import Difference, Product, Relation
from optriage.evidence.support_gaps import is_support_gap

_STANDARD = Standard(extremes="third-opinion", least_tolerance=0.25)
_SUBMODULES = ("linalg", "special", "fft")


@functools.cache
def _reference(operator: str) -> tuple[str, Callable[..., Any]] | None:
    """Finds a function of torch._refs that stands for the operator's only functional overload."""
    namespace, _, name = base_name(operator).partition("::")
    if namespace != "aten" or {*overload(operator).overloadpacket.overloads()} - {"default", "out"}:
        return None
    prefix, _, rest = name.partition("_")
    module, name = (
        (f"torch._refs.{prefix}", rest) if prefix in _SUBMODULES else ("torch._refs", name)
    )
    members = importlib.import_module(module)
    return (f"{module}.{name}", getattr(members, name)) if name in members.__all__ else None


def decomposition(call: Call) -> Difference | None:
    if call.via or call.schema.function or not call.tensors:
        raise Skip
    registered = decomposition_table.get(overload(call.operator))
    if not (named := ("", registered) if registered else _reference(call.operator)):
        raise Skip
    require_values(call)
    # The dispatcher passes these by position, so their names are the decomposition's own.
    given = [name in call.arguments for name in call.schema.positional]
    if not is_everyday(call) or given != sorted(given, reverse=True):
        raise Skip
    relation = Relation("decomposition", function=named[0])
    function = functools.partial(call_in_order, named[1], call.schema.positional)
    kernels = call.results
    try:
        theirs = call(function=function)
    except Rejected as error:
        # A composite is taken apart before anything looks its decomposition up.
        said, is_binding = str(error), registered and not is_composite(call)
        if is_support_gap(said, call.operator) or is_out_of_memory(said) or not is_binding:
            raise Doubt("the decomposition lacks a feature") from None
        if not all(tensor.numel() for tensor in call.tensors):
            raise  # with nothing to compute, a kernel often skips its checks
        if any(
            p.keyword_only and call.arguments.get(p.name, 0) is None for p in call.schema.parameters
        ):
            raise  # the dispatcher leaves such an argument out
        return Difference("accepts", Product("result", ()), "", said, relation=relation)
    if not theirs:  # it has answered NotImplemented
        raise Skip
    return disagreement(call, relation, kernels, theirs, _STANDARD)


class Decompositions(Auditor):
    rules = (Rule("decomposition", decomposition, "form", has_two_formulas=True),)
