"""Holds out=, in-place and foreach against the functional form, and other layouts against dense."""

from functools import partial
from typing import Any

import torch

from opfuzz.worker.audit.agreement import Standard, disagreement
from opfuzz.worker.audit.answers import Doubt, Rejected
from opfuzz.worker.audit.auditor import Auditor, Rule
from opfuzz.worker.audit.call import Call, Results, copies_of, is_inexact, mapped, place_of
from opfuzz.worker.audit.inputs import inputs_of
from opfuzz.worker.audit.siblings import Sibling, functional_call, functional_form
from opfuzz.worker.audit.subjects import has_numbers
from opfuzz.worker.call.results import is_dense
from opfuzz.worker.compare.comparison import dense_values
from opfuzz.worker.execute.observer import Skip
from opfuzz.worker.operators.schemas import overload
from optriage.case import guarantees
from optriage.case.schema import is_torchs
from optriage.evidence.error_messages import is_out_of_memory
from optriage.evidence.outcome import Difference, Product, Relation
from optriage.evidence.support_gaps import is_support_gap

_WHOLE = Product("result", ())
_STANDARD = Standard(least_tolerance=0.25)


def _require_result(call: Call) -> None:
    operator = call.operator
    is_open = guarantees.depends_on_storage(operator) or guarantees.leaves_memory_unset(operator)
    if is_open or call.schema.random or call.via or not has_numbers(call):
        raise Skip


def _written(call: Call) -> list[Any]:
    return [t for path, t in zip(call.paths, call.tensors, strict=True) if path[0] in call.written]


def _shares_written(call: Call) -> bool:
    places = [place_of(tensor) for tensor in call.tensors]
    return any(places.count(place_of(tensor)) > 1 for tensor in _written(call))


def _overlaps_itself(tensor: Any) -> bool:
    reach = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride < reach:
            return True
        reach += stride * (size - 1)
    return False


def _as_written(call: Call) -> Results:
    """Makes the call on copies that share memory as its own arguments do."""
    tensors = copies_of(call.tensors, call.bench.device)
    returned = call.invoke(tensors)
    if returned is None:  # what it has written stands for its results
        returned = _written(call.with_tensors(tensors))
    return call.results_in(returned, tensors)


def _is_plain(call: Call) -> bool:
    """Whether nothing about its tensors could be a reason for one form to refuse them."""
    return (
        call.is_dense
        and not call.has_alias
        and all(t.is_contiguous() and not (t.is_conj() or t.is_neg()) for t in call.tensors)
    )


def _one_sided(call: Call, other: Call, relation: Relation, error: Rejected) -> Difference | None:
    """Looks at a call that the functional form takes, and this one refuses."""
    results, targets = list(other.results.values()), _written(call)
    is_unfair = is_support_gap(str(error), call.operator) or is_out_of_memory(str(error))
    if is_unfair or not _is_plain(call) or len(results) != len(targets):
        raise Skip
    if not all(tensor.numel() for tensor in (*other.tensors, *results)):
        raise Skip
    if any((a.shape, a.dtype) != (b.shape, b.dtype) for a, b in zip(results, targets, strict=True)):
        raise Skip
    return Difference("rejects", _WHOLE, str(error), "", relation=relation)


def _is_far_fetched(call: Call) -> bool:
    """Whether no program would give the operator that tensor to write to."""
    is_generated = torch.Tag.generated in overload(call.operator).tags
    pairs = zip(call.paths, call.tensors, strict=True)
    inputs = {place_of(tensor) for path, tensor in pairs if path[0] not in call.written}
    first, *others = _written(call)
    if inputs.isdisjoint(map(place_of, (first, *others))):  # two outputs, that have to be alike
        is_odd = len(others) > 1 or not is_inexact(first) or guarantees.is_internal(call.operator)
    else:  # A second output is a by-product, and a reduction keeps only a size of 1.
        is_odd = place_of(first) not in inputs or 1 in (first.shape or (1,))
    return is_torchs(call.operator) and (is_odd or is_generated or "backward" in call.operator)


def _against_functional(call: Call, form: str) -> Difference | None:
    sibling = functional_form(call.operator)
    if sibling is None or not call.is_dense:
        raise Skip
    is_shared = _shares_written(call)
    if form != ("same-tensor" if is_shared else sibling.form):
        raise Skip
    _require_result(call)
    if any(map(_overlaps_itself, _written(call))) or (is_shared and _is_far_fetched(call)):
        raise Skip
    if sibling.form == "foreach":
        return _item_by_item(call, sibling, form)
    if any(one.is_out and one.type.kind == "list" for one in call.schema.parameters):
        raise Skip  # such outputs are not resized, so their shapes are the caller's to get right
    other = functional_call(call, sibling)
    relation = Relation(form, operator=sibling.operator, names=sibling.names)
    try:
        ours = _as_written(call)
    except Rejected as error:
        return _one_sided(call, other, relation, error)
    theirs = list(other.results.items())
    if len(ours) != len(theirs) or not all(result.numel() for _, result in theirs):
        raise Skip
    if is_shared and not _keeps_its_shape(call, [result for _, result in theirs]):
        raise Skip
    # An output of another dtype may decide the one that is computed in.
    pairs = zip(ours.items(), theirs, strict=True)
    alike = {key: one for (_, one), (key, their) in pairs if one.dtype == their.dtype}
    if not alike:
        raise Skip
    found = disagreement(other, relation, alike, other.results, _STANDARD)
    # Another layout takes another loop, and `position` answers for those.
    if found and (inputs_of(other).is_extreme or not inputs_of(other).is_finite):
        raise Doubt("the order of operations decides where NaN and infinity go")
    return found


def _keeps_its_shape(call: Call, results: list[Any]) -> bool:
    """Whether nothing is resized. An input that is resized as an output is no longer that input."""
    targets = _written(call)
    return [t.shape for t in targets] == [result.shape for result in results]


def _item_by_item(call: Call, sibling: Sibling, form: str) -> Difference | None:
    items = list(_as_written(call).values())
    for item, ours in enumerate(items):
        other = functional_call(call, sibling, item)
        if _WHOLE not in other.results or (
            call.written and ours.dtype != other.results[_WHOLE].dtype
        ):
            raise Skip
        relation = Relation(form, operator=sibling.operator, names=sibling.names, numbers=(item,))
        if found := disagreement(other, relation, {_WHOLE: ours}, other.results, _STANDARD):
            return found
    return None


def _layout_of(tensor: Any) -> str:
    if tensor.is_nested or tensor.is_mkldnn:
        return "nested" if tensor.is_nested else "mkldnn"
    return "quantized" if tensor.is_quantized else "" if is_dense(tensor) else "sparse"


def _against_dense(call: Call, layout: str) -> Difference | None:
    if {*map(_layout_of, call.tensors)} - {""} != {layout} or call.has_alias:
        raise Skip
    _require_result(call)
    if guarantees.is_about_layout(call.operator) or any(p.is_out for p in call.schema.parameters):
        raise Skip
    parts = (tensor.unbind() for tensor in call.tensors if tensor.is_nested)
    if any(len({part.shape for part in some}) != 1 for some in parts):
        raise Skip  # a ragged one has no dense form
    has_numbers_back = any(one.innermost.kind != "tensor" for one in call.schema.returns)
    if has_numbers_back or not all(tensor.numel() for tensor in call.tensors):
        raise Skip
    if layout == "mkldnn" and not all(map(is_inexact, call.tensors)):
        raise Skip  # its integers are quantized values
    if layout == "sparse" and not inputs_of(call).is_finite:
        raise Doubt("a zero that is not stored meets no NaN or infinity")
    dense = call.with_arguments(
        {
            name: mapped(value, lambda v: dense_values(v) if isinstance(v, torch.Tensor) else v)
            for name, value in call.arguments.items()
        }
    )
    if not all(result.isfinite().all() for result in dense.results.values()) and layout == "sparse":
        raise Doubt("a zero that is not stored meets no NaN or infinity")
    found = disagreement(dense, Relation(layout), call.results, dense.results, _STANDARD)
    if found and layout == "sparse" and found.rule in ("value", "nan"):
        _refuse_sparse_conventions(call, dense, found.product)
    return found


def _refuse_sparse_conventions(call: Call, dense: Call, product: Product) -> None:
    """Raises Doubt where working on the stored values alone explains a difference."""
    first, *others = call.tensors
    has_repeats = first.is_sparse and first._nnz() > first.coalesce()._nnz()
    if has_repeats and not others and call.results[product].dtype != first.dtype:
        raise Doubt("the entries of one element are cast before they are added up")
    if call.written and not any(tensor.dim() for tensor in others):
        zeros = torch.zeros_like(dense.tensors[0])
        if dense([zeros, *dense.tensors[1:]])[product].any():
            raise Doubt("an in-place operator changes only the values that are stored")


def _form(name: str) -> Rule:
    broken_by = partial(_against_functional, form=name)
    if name != "same-tensor":
        return Rule(name, broken_by, of_errors=True, is_of_layout=True)
    # torch's composites hand views of it on, to a kernel that has a bucket of its own.
    return Rule(
        name,
        broken_by,
        binds_composite=lambda call, _: not is_torchs(call.operator),
        is_of_layout=True,
    )


def _layout(name: str) -> Rule:
    return Rule(name, partial(_against_dense, layout=name))


class Forms(Auditor):
    rules = (
        *map(_form, ("out", "in-place", "foreach", "same-tensor")),
        *map(_layout, ("sparse", "nested", "mkldnn")),
    )
