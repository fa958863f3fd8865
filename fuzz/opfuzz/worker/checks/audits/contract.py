"""Holds a call to its schema and its fake kernel, and to leaving its arguments usable."""

import math
from typing import Any

import torch

from opfuzz.worker.audit.agreement import form_difference, is_promised
from opfuzz.worker.audit.answers import Doubt, Rejected
from opfuzz.worker.audit.auditor import Auditor, Rule
from opfuzz.worker.audit.call import Call, copies_of, is_inexact
from opfuzz.worker.audit.hollow import without_values
from opfuzz.worker.audit.siblings import functional_form
from opfuzz.worker.audit.subjects import changed_input, has_numbers, is_composite, is_everyday
from opfuzz.worker.audit.trials import is_elementwise
from opfuzz.worker.call.results import first_outside_storage, is_dense, leaves
from opfuzz.worker.execute.observer import Skip
from opfuzz.worker.execute.run import Run
from opfuzz.worker.operators.schemas import overload
from optriage.base.log import suppressed
from optriage.case import guarantees
from optriage.case.schema import is_torchs
from optriage.evidence.error_messages import is_out_of_memory
from optriage.evidence.outcome import Difference, Product, Relation

_WHOLE = Product("result", ())
# No machine has this much, so a script's request fails as the worker's did.
_IMPOSSIBLE_ELEMENTS = 1 << 45


def _require_schema(call: Call) -> None:
    """Raises Skip unless something relies on the schema. A composite's is never consulted."""
    if call.via or call.schema.function or not call.is_dense or is_composite(call):
        raise Skip


def _storage(tensor: Any) -> int:
    return int(tensor.untyped_storage()._cdata)


def alias(call: Call) -> Difference | None:
    _require_schema(call)
    if guarantees.aliases_by_design(call.operator) or call.has_alias:
        raise Skip
    tensors = copies_of(call.tensors, call.bench.device)
    returned, declared = call.invoke(tensors), overload(call.operator)._schema.returns
    each = returned if len(declared) > 1 else [returned]
    pairs = zip(each, declared, strict=False)
    fresh = [one.alias_info is None for value, one in pairs for _ in leaves(value)]
    inputs = {_storage(t): path for path, t in zip(call.paths, tensors, strict=True) if t.dim()}
    for number, (result, is_fresh) in enumerate(zip(leaves(returned), fresh, strict=False)):
        is_filled = isinstance(result, torch.Tensor) and is_dense(result) and result.numel()
        if is_fresh and is_filled and (path := inputs.get(_storage(result))):
            product = Product("result", (number,) if isinstance(returned, tuple | list) else ())
            relation = Relation("alias", arguments=(path,))
            return Difference("memory", product, "", "", relation=relation)
    return None


def write(call: Call) -> Difference | None:
    _require_schema(call)
    if path := changed_input(call):
        return Difference("memory", Product("argument", path), "", "", relation=Relation("write"))
    return None


def after_error(call: Call) -> Difference | None:
    if not (call.written and call.is_dense) or call.has_alias:
        raise Skip
    tensors = copies_of(call.tensors, call.bench.device)
    try:
        call.invoke(tensors)
    except Rejected as error:
        is_starved = is_out_of_memory(str(error))
    else:
        raise Skip
    for path, tensor in zip(call.paths, tensors, strict=True):
        if first_outside_storage(tensor) is not None:
            is_negative = any(size < 0 for size in tensor.shape)
            is_vast = is_negative or math.prod(tensor.shape) >= _IMPOSSIBLE_ELEMENTS
            if is_starved and not is_vast:
                raise Skip
            # Every output is resized by the same code.
            relation = Relation("after-error", origin="aten::resize_" if is_vast else "")
            shape, held = str([*tensor.shape]), str(tensor.untyped_storage().nbytes())
            return Difference("memory", Product("argument", path), shape, held, relation=relation)
    return None


def _strides(tensor: Any) -> list[int]:
    """Gives the strides that matter: those of the dimensions with more than one element."""
    steps = zip(tensor.stride(), tensor.shape, strict=True)
    return [stride if size > 1 and tensor.numel() else 0 for stride, size in steps]


def _has_rival_layouts(call: Call) -> bool:
    shaped = [tensor for tensor in call.tensors if tensor.numel() > 1]
    is_contiguous = all(tensor.is_contiguous() for tensor in shaped)
    return not is_contiguous and len({(t.shape, t.stride()) for t in shaped}) > 1


def _against_real(call: Call, real: Any, is_fake: bool) -> Difference | None:
    relation = Relation("fake")
    try:
        fake = without_values(call, is_fake)
    except Rejected as error:
        if not all(tensor.numel() for tensor in call.tensors):
            raise  # with nothing to compute, a kernel often skips its checks
        return Difference("rejects", _WHOLE, str(error), "", relation=relation)
    several = isinstance(real, tuple | list)
    if len(leaves(fake)) != len(leaves(real)):
        counts = str(len(leaves(fake))), str(len(leaves(real)))
        return Difference("count", _WHOLE, *counts, relation=relation)
    for number, (ours, theirs) in enumerate(zip(leaves(fake), leaves(real), strict=True)):
        product = Product("result", (number,) if several else ())
        are_tensors = isinstance(ours, torch.Tensor) and isinstance(theirs, torch.Tensor)
        if not (are_tensors and is_dense(theirs) and is_promised(call, product)):
            continue
        if found := form_difference(relation, product, ours, theirs):
            return found
        if ours.layout is torch.strided and _strides(ours) != _strides(theirs):
            with suppressed(Skip):
                if alias(call):  # which has the input's strides, and its own bucket
                    continue
            if _has_rival_layouts(call) and is_elementwise(call, product):
                raise Doubt("nothing says which argument's layout the result follows")
            texts = str([*ours.stride()]), str([*theirs.stride()])
            return Difference("stride", product, *texts, relation=relation)
    return None


def fake(call: Call) -> Difference | None:
    has_outs = any(parameter.is_out for parameter in call.schema.parameters)
    is_form = has_outs or (call.written and functional_form(call.operator))
    if call.schema.function or is_form or not (call.tensors and is_everyday(call)):
        raise Skip
    is_open = guarantees.depends_on_storage(call.operator)
    if is_open or call.has_alias or not has_numbers(call):
        raise Skip
    real = call.invoke(copies_of(call.tensors, call.bench.device))
    return _against_real(call, real, False) and _against_real(call, real, True)


def _is_meant(call: Call, has_doubt: bool) -> bool:
    """Whether a user's composite has not merely inherited torch's type promotion."""
    dtypes = {t.dtype for t in call.tensors if is_inexact(t)}
    is_whole = not any(map(is_inexact, call.results.values()))
    is_uniform = len(dtypes) == 1 and is_inexact(call.tensors[0])
    is_alike = len({t.dtype for t in call.tensors}) == 1
    return is_torchs(call.operator) or is_uniform or (is_whole and is_alike)


class Contract(Auditor):
    def is_wanted(self, rule: Rule, run: Run) -> bool:
        # `inputs` holds the same, in its own buckets.
        is_taken = rule.name == "write" and "inputs" not in self.checks_off
        return super().is_wanted(rule, run) and not (is_taken and not run.detectors.check)

    rules = (
        Rule("alias", alias, "schema"),
        Rule("write", write, "schema"),
        Rule("after-error", after_error, "schema", of_errors=True),
        Rule("fake", fake, "form", _is_meant),
    )
