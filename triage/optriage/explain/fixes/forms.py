"""Changes of where and how a tensor is stored: its device, layout and dtype."""

from collections.abc import Iterator
from itertools import permutations

from msgspec.structs import replace

from optriage.case.dtypes import DTYPES, QUANTIZED_DTYPES
from optriage.case.model import (
    Alias,
    Constant,
    Mkldnn,
    Quantized,
    Tensor,
    Value,
    is_plainly_laid_out,
    with_dtype,
)
from optriage.case.sparse import sparse_like
from optriage.case.tree import Path, dense_form, path_text, swap_dtype, tensors, with_value
from optriage.explain.fixes.candidate import FailingCall, Fix, fix, joint_fix
from optriage.explain.fixes.shapes import all_alike
from optriage.explain.fixes.variations import with_another_dim
from optriage.finding.cause import CauseClass

_DTYPES = ("float32", "int64", "int32", "float64", "uint8", "int8", "bool", "bfloat16", "complex64")


def devices(failing: FailingCall) -> Iterator[Fix]:
    overrun = failing.finding.outcome.access.overrun
    for path, tensor in tensors(failing.case):
        if overrun and (overrun.place, overrun.argument) == ("device", path):  # the host reads it
            case = with_value(failing.case, path, replace(tensor, device="cpu"))
            yield fix("device", path, "is on the CPU", case)
        elif tensor.device:
            case = with_value(failing.case, path, replace(tensor, device=None))
            yield fix("device", path, f"is on {failing.finding.torch_device}, not on the CPU", case)


def strides(failing: FailingCall) -> Iterator[Fix]:
    odd = [(path, t) for path, t in tensors(failing.case) if not is_plainly_laid_out(t)]
    together = failing.case
    for path, tensor in odd:
        plain = Tensor(tensor.dtype, tensor.shape, tensor.values, device=tensor.device)
        lazy = "conjugate" if tensor.conj else "negative" if tensor.neg else ""
        clause = f"is not a {lazy} view" if lazy else "is contiguous"
        clause = clause if lazy or tensor.strides is not None else "has no storage offset"
        # A stride of 0 also repeats values, which may be all that the fault needs.
        repeated = with_value(failing.case, path, replace(plain, values=tensor.values[:1]))
        tried = fix("layout", path, clause, with_value(failing.case, path, plain))
        yield tried._replace(control=repeated if 0 in (tensor.strides or ()) else None)
        together = with_value(together, path, plain)
    yield from joint_fix("layout", [path for path, _ in odd], "are contiguous", together)


def layouts(failing: FailingCall) -> Iterator[Fix]:
    case = together = failing.case
    special = [
        (path, v, dense)
        for path, v in failing.values
        if (dense := dense_form(v)) and dense is not v
    ]
    for path, value, dense in special:
        clause = f"is dense and not {type(value).__name__.lower()}"
        # A layout that passes at another rank is supported, and has a fault of another class.
        tried = fix("layout", path, clause, with_value(case, path, dense))
        yield tried._replace(rival=with_another_dim(case))
        together = with_value(together, path, dense)
    yield from joint_fix("layout", [path for path, *_ in special], "are dense", together)
    hints = (
        f"{failing.operator.name} {failing.operator.kernels} {[v for _, v, _ in special]}".lower()
    )
    for path, value in failing.values:
        if isinstance(value, Constant) and failing.parameter(path).type.required.kind in (
            "layout",
            "memory_format",
        ):
            for name in ("strided", "contiguous_format"):
                yield fix("layout", path, f"is {name}", with_value(case, path, Constant(name)))
        if isinstance(value, Tensor):
            forms: dict[str, Value] = {
                "quantized": Quantized("quint8", with_dtype(value, "float32")),
                "mkldnn": Mkldnn(value),
            }
            if value.numel < 4096:
                forms["sparse"] = sparse_like("sparse_coo", value.shape, value.dtype, 1)
            for word in filter(hints.__contains__, forms):
                clause = f"is {word} and not dense"
                tried = fix("layout", path, clause, with_value(case, path, forms[word]))
                # Quantizing also replaces a dtype that the operator cannot take.
                yield tried._replace(rival=with_value(case, path, with_dtype(value, "float32")))


def aliases(failing: FailingCall) -> Iterator[Fix]:
    """Tries copies for aliases. Minimizing has spelled out any that the fault does not need."""
    case = failing.case
    for name, alias in case.args.items():
        if isinstance(alias, Alias) and isinstance(shared := case.args[alias.of], Tensor):
            shape = list(shared.shape)
            if shape and alias.view == "transposed":
                shape[0], shape[-1] = shape[-1], shape[0]
            elif shape and alias.view == "tail":
                shape[0] = max(shape[0] - 1, 0)
            own = with_value(case, (name,), Tensor(shared.dtype, tuple(shape), shared.values))
            yield fix("aliasing", (name,), f"shares no memory with `{alias.of}`", own)


def agreeing_dtypes(failing: FailingCall) -> Iterator[Fix]:
    """Tries one dtype for all, but only where the fault stays when all shapes agree."""
    dense = [(t.path, t.value) for t in failing.tensors if isinstance(t.value, Tensor)]
    plain = [(path, tensor) for path, tensor in dense if failing.role(path) != "index"]
    # What the call writes is the likelier to be wrong.
    for path, tensor in sorted(plain, key=lambda entry: not failing.parameter(entry[0]).written):
        for other_path, other in plain:
            is_simpler = other.dtype == "float32" or failing.parameter(path).written
            if other.dtype != tensor.dtype and is_simpler:
                clause = f"is {other.dtype}, like `{path_text(other_path)}`"
                case = with_value(failing.case, path, with_dtype(tensor, other.dtype))
                yield fix("dtype", path, clause, case)._replace(premise=all_alike(failing))


def agreeing_quantized_dtypes(failing: FailingCall) -> Iterator[Fix]:
    quantized = [(path, value) for path, value in failing.tensors if isinstance(value, Quantized)]
    for (path, tensor), (other_path, other) in permutations(quantized, 2):
        if tensor.dtype != other.dtype:
            case = with_value(failing.case, path, replace(tensor, dtype=other.dtype))
            yield fix("dtype", path, f"is {other.dtype}, like `{path_text(other_path)}`", case)


def _dtype_class(failing: FailingCall, path: Path, old: str) -> CauseClass:
    """Classes a change of dtype. From float32, which nearly all take, it only picks a kernel."""
    return "unknown" if old == "float32" and failing.role(path) != "index" else "dtype"


def dtypes(failing: FailingCall) -> Iterator[Fix]:
    case, present = failing.case, [tensor.dtype for _, tensor in tensors(failing.case)]
    for path, value in failing.values:
        options: dict[str, Value] = {}
        if isinstance(value, Tensor):
            old, options = (
                value.dtype,
                {new: with_dtype(value, new) for new in (*present, *_DTYPES)},
            )
        elif isinstance(value, Quantized):
            old, options = value.dtype, {n: replace(value, dtype=n) for n in QUANTIZED_DTYPES[:3]}
        elif isinstance(value, Constant) and value.name in (*DTYPES, *QUANTIZED_DTYPES):
            old, options = (
                value.name,
                {new: Constant(new) for new in (*present, *_DTYPES, "quint8")},
            )
        for new, changed in options.items():
            cause = _dtype_class(failing, path, old)
            yield fix(cause, path, f"is {new} and not {old}", with_value(case, path, changed))


def joint_dtypes(failing: FailingCall) -> Iterator[Fix]:
    whole = [(path, value) for path, value in failing.values if isinstance(value, Tensor)]
    for old in dict.fromkeys(tensor.dtype for _, tensor in whole):
        paths = [path for path, tensor in whole if tensor.dtype == old]
        for new in _DTYPES[:2]:
            swapped = swap_dtype(failing.case, old, new)
            yield from joint_fix(
                _dtype_class(failing, paths[0], old), paths, f"are {new} and not {old}", swapped
            )


def presence(failing: FailingCall) -> Iterator[Fix]:
    """Tries adding or leaving out an argument. That fits no class, but may help the reader."""
    case = failing.case
    for parameter in failing.operator.parameters:
        path, value = (parameter.name,), case.args.get(parameter.name)
        if value is None and parameter.type.required.kind == "tensor" and not case.via:
            for other in failing.tensors[:3]:
                yield fix("unknown", path, "is given", with_value(case, path, other.value))
        elif value is not None and parameter.type.kind == "optional":
            yield fix("unknown", path, "is None", with_value(case, path, None))
