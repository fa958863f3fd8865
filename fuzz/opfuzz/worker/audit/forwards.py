"""Tells whether a call of one of torch's backward operators could have followed its forward."""

from opfuzz.worker.audit.call import Call, copies_of, is_inexact
from opfuzz.worker.audit.inputs import inputs_of
from opfuzz.worker.audit.siblings import functional_overloads
from opfuzz.worker.call.caller import own_callable
from optriage.case.schema import base_name, is_torchs


def _forward_of(call: Call) -> Call | None:
    """Finds the forward by its name, if the call has every argument that it needs."""
    base = base_name(call.operator)
    if not (is_torchs(call.operator) and base.endswith("_backward") and call.is_dense):
        return None
    known = {parameter.name for parameter in call.schema.parameters}
    given = call.arguments_with(copies_of(call.tensors))
    for other in functional_overloads(base.removesuffix("_backward")):
        if all(parameter.name in known for parameter in other.parameters):
            arguments = {p.name: given[p.name] for p in other.parameters if p.name in given}
            return Call(other.name, own_callable(other.name), arguments, call.bench)
    return None


def contradicts_its_forward(call: Call) -> bool:
    """Whether the forward rejects these arguments, has no value there, or gives another shape."""
    if (forward := _forward_of(call)) is None:
        return False
    if not forward.is_accepted:
        return True
    if not (forward.results and call.tensors):
        return False
    result, gradient = next(iter(forward.results.values())), call.tensors[0]
    if str(call.paths[0][0]).startswith("grad") and gradient.shape != result.shape:
        return True
    return inputs_of(forward).is_finite and is_inexact(result) and bool(result.isnan().any())
