"""Makes a call on tensors that have a form and no values: meta tensors, or fake ones."""

import re
from functools import partial
from typing import Any

import torch

from opfuzz.worker.audit.answers import Doubt, Lack, Rejected
from opfuzz.worker.audit.call import Call
from optriage.case.schema import is_torchs
from optriage.evidence.support_gaps import is_support_gap

_NO_FAKE = re.compile(r"Meta tensors|no fake impl|'Meta' backend|UnsupportedOperator")
_NEEDS_VALUES = re.compile(
    r"(?i)meta tensor|data.?dependent|DynamicOutputShape|data pointer|not allocated|on CPU"
    r"|symbolic|unbacked"
)


def _hollow(call: Call, device: str) -> Any:
    tensors = [
        torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device=device) for t in call.tensors
    ]
    return call.function(**call.arguments_with(tensors))


def _faked(call: Call) -> Any:
    from torch._subclasses.fake_tensor import FakeTensorMode  # which imports the compiler

    with FakeTensorMode(allow_fallback_kernels=False):
        return _hollow(call, call.bench.device)


def is_objection(message: str, operator: str) -> bool:
    """Whether a fake kernel's error is about the arguments, and not about what it cannot do."""
    cannot = _NO_FAKE.search(message) or _NEEDS_VALUES.search(message)
    return not (cannot or is_support_gap(message, operator))


def without_values(call: Call, is_fake: bool) -> Any:
    """Returns what the fake kernel does. Raises Rejected only if that objects to the call.

    The meta device runs the same kernel far more cheaply, but knows nothing of real devices.
    """
    function = partial(_faked, call) if is_fake else partial(_hollow, call, "meta")
    try:
        return call.invoke(call.tensors, lambda **arguments: function())
    except Rejected as error:
        said = str(error)
        if _NO_FAKE.search(said) and "item()" not in said:
            raise Lack("it has no fake kernel") from None
        if _NEEDS_VALUES.search(said) or is_support_gap(said, call.operator):
            raise Doubt("the fake kernel needs values, or lacks a feature") from None
        raise


def is_senseless(call: Call) -> bool:
    """Whether torch's meta kernel rejects a call that the real one has failed to."""
    if not (is_torchs(call.operator) and call.is_dense) or call.has_alias:
        return False
    try:
        without_values(call, is_fake=False)
    except Rejected:
        return True
    except (Lack, Doubt):
        return False
    return False
