"""Whether a case describes arguments that can be built at all.

Whether the operator accepts them is another matter, and the point of fuzzing.
"""

import functools
import math
import re
from collections.abc import Container
from itertools import filterfalse

from optriage.case.dtypes import DTYPES, MKLDNN_DTYPES, QUANTIZED_DTYPES
from optriage.case.model import (
    Alias,
    Case,
    Constant,
    Mkldnn,
    Nested,
    Quantized,
    Result,
    Sparse,
    Tensor,
    Value,
    Via,
    elements_as,
)
from optriage.case.tree import path_text, walk

# Names end up in scripts, so nothing but a name may pass for one.
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_is_name = re.compile(_NAME).fullmatch
_OPERATOR = re.compile(rf"{_NAME}::{_NAME}(\.{_NAME})?")
PUBLIC_MODULES = (
    "torch", "torch.nn.functional", "torch.linalg", "torch.fft", "torch.special", "torch.sparse",
    "torch.Tensor", "torch.nn.utils.rnn",
)  # fmt: skip
CLASS_MODULES = ("torch.nn", "torch.optim")
# Functions that take parameters with their gradients, functions that take a module, and the
# class that takes an optimizer.
GRADIENT_FUNCTIONS = ("torch.nn.utils.clip_grad_norm_", "torch.nn.utils.clip_grad_value_")
MODULE_HELPERS = (
    "torch.nn.utils.parametrizations.weight_norm",
    "torch.nn.utils.parametrizations.spectral_norm",
    "torch.nn.utils.parametrizations.orthogonal",
)
SCALER = "torch.amp.GradScaler"
_PARTS = ("dtype", "values", "shape")


def is_public_name(name: str) -> bool:
    """Whether a case may name this function. Some with no operator behind them run any code."""
    module, _, short = name.rpartition(".")
    if module in CLASS_MODULES:
        return bool(re.fullmatch(r"[A-Z][A-Za-z0-9]*", short))
    plain = re.fullmatch(r"[a-z][a-z0-9_]*", short) and not re.search(
        "load|save|file|compile", short
    )
    return name in GRADIENT_FUNCTIONS or (module in PUBLIC_MODULES and bool(plain))


def _problem_with_via(via: Via, case: Case, allowed: Container[str] | None) -> str | None:
    if not is_public_name(via.function) or (allowed is not None and via.function not in allowed):
        return f"{via.function!r} is not a function that may be called here"
    if not all(_is_name(public) for public, _ in via.names + via.keywords):
        return f"{via.function} has no such parameters"
    helpers = MODULE_HELPERS if via.is_module else (SCALER,) if via.is_optimizer else ()
    if via.helper and via.helper.function not in helpers:
        return f"{via.function} cannot be passed to {via.helper.function!r}"
    if bool(via.grad) != (via.is_optimizer or via.function in GRADIENT_FUNCTIONS):
        return f"{via.function} {'takes no' if via.grad else 'needs a'} gradient"
    if via.grad and (case.backward or via.grad not in case.args or not via.arranged(case)[0]):
        return f"{via.function} needs a parameter with its gradient, and no backward pass"
    for place in (place for link in (via.route.links if via.route else ()) for place in link):
        if not place or not all(type(step) is int or step in _PARTS for step in place[1:]):
            return f"{place!r} is no place in a call"
    return None


def problem_with(case: Case, allowed: Container[str] | None = None) -> str | None:
    """Says why a case is invalid. With `allowed`, no call in it may name another operator."""
    if allowed is not None and case.operator not in allowed:
        return f"{case.operator!r} is not an operator that may be called here"
    if not _OPERATOR.fullmatch(case.operator):
        return f"{case.operator!r} is not an operator name"
    if case.via and (problem := _problem_with_via(case.via, case, allowed)):
        return problem
    for name in filterfalse(_is_name, map(str, case.args)):
        return f"{name!r} is not a parameter name"
    for path, value in walk(case):
        if problem := _problem_with_value(value, case, allowed):
            return f"`{path_text(path)}`: {problem}"
    return None


def _problem_with_value(value: Value, case: Case, allowed: Container[str] | None) -> str | None:
    match value:
        case Tensor():
            return _problem_with_tensor(value)
        case int():
            return None if -(2**63) <= value < 2**64 else "does not fit in 64 bits"
        case None | tuple() | float():  # the other common ones, which need no further matching
            return None
        case Sparse():
            return _problem_with_sparse(value)
        case Quantized():
            return _problem_with_quantized(value)
        case Nested(parts) if len({(part.dtype, len(part.shape)) for part in parts}) != 1:
            return "needs parts of one dtype and rank"
        case Mkldnn(data) if data.dtype not in MKLDNN_DTYPES or not data.shape:
            return "has no mkldnn form"
        case Alias(of) if not isinstance(case.args.get(of), Tensor):
            return f"aliases {of!r}, which is no dense tensor"
        case Constant(name) if not _is_name(name):
            return f"{name!r} is not a name"
        case Result(inner):
            return problem_with(inner, allowed)
    return None


@functools.lru_cache(maxsize=1024)  # the calls of a search share most of their tensors
def _problem_with_tensor(tensor: Tensor) -> str | None:
    if tensor.dtype not in DTYPES:
        return f"unknown dtype {tensor.dtype!r}"
    if tensor.strides is not None and len(tensor.strides) != len(tensor.shape):
        return "needs one stride for each dimension"
    if min((*tensor.shape, *(tensor.strides or ()), tensor.offset)) < 0:
        return "has a negative size, stride or offset"
    if tensor.device not in (None, "cpu"):
        return "can only be on the device under test or on the cpu"
    if not tensor.values:
        return "needs at least one value"
    for given, fitted in zip(tensor.values, elements_as(tensor.values, tensor.dtype), strict=True):
        if given != fitted and repr(given) != repr(fitted):  # NaN differs from itself
            return f"{given!r} is no {tensor.dtype} value"
    return None


def _problem_with_sparse(sparse: Sparse) -> str | None:
    if min(sparse.shape, default=0) < 0:
        return "has a negative size"
    if len(sparse.indices) != (1 if sparse.layout == "sparse_coo" else 2):
        return "has the wrong number of index tensors"
    return None


def _problem_with_quantized(quantized: Quantized) -> str | None:
    if quantized.dtype not in QUANTIZED_DTYPES or quantized.data.dtype != "float32":
        return "needs a quantized dtype and float32 data"
    if quantized.axis is not None and not 0 <= quantized.axis < len(quantized.data.shape):
        return "has no such axis"
    if not (math.isfinite(quantized.scale) and quantized.scale > 0):
        return "needs a positive scale"
    return None
