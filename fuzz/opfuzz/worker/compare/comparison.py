"""Compares all that a call gave with what its reference gave."""

import functools
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import torch
from msgspec.structs import replace

from opfuzz._native import cudasim
from opfuzz.worker.call.caller import Attempt
from opfuzz.worker.call.results import (
    first_outside_storage,
    is_dense,
    leaves,
    products_of,
)
from opfuzz.worker.compare import numerics
from opfuzz.worker.compare.tolerance import Tolerance, tolerance_for
from opfuzz.worker.execute.run import Run
from opfuzz.worker.operators.schemas import has_overlap
from optriage.base.log import trace
from optriage.case import guarantees
from optriage.case.model import Case, Sparse, contiguous_strides, with_dtype
from optriage.case.schema import is_torchs
from optriage.case.sparse import is_well_formed
from optriage.case.tree import as_contiguous, map_dense, total_elements, walk
from optriage.case.widths import WIDER_FLOATS, with_wider_constants
from optriage.evidence.outcome import Detectors, Difference, Product, Unjudged

_ROUNDINGS = 4  # that an input is moved by, where there is no more precise result
_Products: TypeAlias = dict[Product, Any]

# Past this, only slices of a tensor are compared, and nothing is run again in higher precision.
_MOST_ELEMENTS = 1 << 22
_SLICE = 1 << 12
_MOST_DENSIFIED_ELEMENTS = 1 << 16


def has_sound_sparse(case: Case) -> bool:
    return all(is_well_formed(value) for _, value in walk(case) if isinstance(value, Sparse))


def is_comparable(case: Case) -> bool:
    return not (guarantees.depends_on_storage(case.operator) or has_overlap(case))


def _slice_starts(tensor: Any) -> list[int]:
    last = tensor.numel() - _SLICE
    return [min(start, last) for start in (0, last // 2, 2**31 - _SLICE // 2, last)]


def _located(difference: Difference, whole: Any) -> Difference:
    """Gives a difference in one slice of a tensor its index in the whole."""
    if not isinstance(whole, torch.Tensor) or whole.numel() <= _MOST_ELEMENTS:
        return difference
    number, within = divmod(difference.index[0], _SLICE)
    position, shape = _slice_starts(whole)[number] + within, tuple(whole.shape)
    steps = zip(contiguous_strides(shape), shape, strict=True)
    return replace(difference, index=tuple(position // step % size for step, size in steps))


def densifier(value: Any) -> Any:
    """Names the method that gives its values as a dense tensor, if it is not one."""
    if not isinstance(value, torch.Tensor) or value.is_meta:
        return ""
    if value.is_nested or value.is_quantized:
        return "to_padded_tensor" if value.is_nested else "dequantize"
    return "" if value.layout is torch.strided else "to_dense"


def _checked_copy(sparse: Any) -> Any:
    """Copies a sparse tensor with its indices checked. torch reads wherever they point."""
    if sparse.is_sparse:
        parts = sparse._indices().cpu(), sparse._values().cpu()
        return torch.sparse_coo_tensor(*parts, sparse.shape, check_invariants=True)
    by_rows = sparse.layout in (torch.sparse_csr, torch.sparse_bsr)
    names = ("crow_indices", "col_indices") if by_rows else ("ccol_indices", "row_indices")
    copies = (getattr(sparse, name)().cpu().contiguous() for name in (*names, "values"))
    return torch.sparse_compressed_tensor(
        *copies, sparse.shape, layout=sparse.layout, check_invariants=True
    )


def dense_values(tensor: Any) -> Any:
    if not (method := densifier(tensor)):
        return tensor
    if not tensor.numel():
        return torch.empty(0)
    if tensor.numel() > _MOST_DENSIFIED_ELEMENTS:
        raise RuntimeError("it is too large to be made dense")
    if method == "to_dense" and not tensor.is_mkldnn:
        return _checked_copy(tensor).to_dense()
    return getattr(tensor.cpu(), method)(*([0.0] if tensor.is_nested else []))


def is_within_a_step(quantized: Any, actual: Any, plain: Any) -> bool:
    """Whether quantized values are within one step, since each backend rounds as it likes."""
    per_tensor = quantized.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric)
    step = quantized.q_scale() if per_tensor else float(quantized.q_per_channel_scales().max())
    return bool(((actual - plain).abs() <= 1.01 * abs(step)).all())


def on_host(value: Any) -> Any:
    """Copies values to the host, or gives None. Raises RuntimeError for what cannot be read."""
    if isinstance(value, bool | float | complex) or (type(value) is int and abs(value) < 2**63):
        wide = {float: torch.float64, complex: torch.complex128}.get(type(value))
        return torch.tensor(value, dtype=wide)
    if not isinstance(value, torch.Tensor) or not (is_dense(value) or densifier(value)):
        return None
    value = dense_values(value.detach())
    if value.numel() > _MOST_ELEMENTS:
        flat = value.reshape(-1)
        return torch.cat([flat[start : start + _SLICE].cpu() for start in _slice_starts(value)])
    return value.cpu().resolve_conj().resolve_neg()


def _is_plain(value: Any) -> bool:
    return (
        type(value) is torch.Tensor
        and is_dense(value)
        and value.is_contiguous()
        and not (value.is_conj() or value.is_neg())
    )


def _has_same_bytes(simulated: Any, expected: Any) -> bool:
    """Compares a simulated GPU's tensor where it lies with one of its form on the CPU."""
    simulator = cudasim.seeing_accesses()
    if not (simulator and _is_plain(simulated) and _is_plain(expected) and expected.is_cpu):
        return False
    size = simulated.nbytes
    return not size or simulator.cudasim_equals(simulated.data_ptr(), size, expected.data_ptr())


def _dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _form_difference(product: Product, actual: Any, expected: Any) -> Difference | None:
    if any(isinstance(one, int | float | complex) for one in (actual, expected)):
        ours, theirs = ([*getattr(one, "shape", ())] for one in (actual, expected))
        return Difference("shape", product, str(ours), str(theirs)) if ours != theirs else None
    if not (isinstance(actual, torch.Tensor) and isinstance(expected, torch.Tensor)):
        return None  # an undefined tensor stands for one that was not asked for, or for zeros
    if not (actual.is_nested or expected.is_nested) and actual.shape != expected.shape:
        return Difference("shape", product, str([*actual.shape]), str([*expected.shape]))
    if actual.dtype != expected.dtype:
        return Difference("dtype", product, _dtype_name(actual), _dtype_name(expected))
    return None


class CallAgain(Protocol):
    """Makes the other call again, as Executor.variant does."""

    def __call__(
        self, case: Case, detectors: Detectors, finish: Any, journalled: Case | None, seed: int
    ) -> Attempt: ...


class Comparison:
    def __init__(
        self, run: Run, rerun: CallAgain, finish: Callable[[Any], Any] | None = None
    ) -> None:
        """Prepares to compare. `finish` is what the other call did to each dense argument."""
        self._run, self._case, self._rerun, self._finish = run, run.case, rerun, finish
        self._doubt = ""  # why a product that differs could not be judged

    def sign(self, expected: Attempt) -> Difference | Unjudged | None:
        """Compares the run's call with another that has returned."""
        difference = self._difference(self._run.attempt, expected)
        return difference or (Unjudged(self._doubt) if self._doubt else None)

    def _difference(self, actual: Attempt, expected: Attempt) -> Difference | None:
        case = self._case
        if first_outside_storage((actual.result, expected.result)) is not None:
            self._doubt = "a result reaches outside its storage"
            return None
        counts = [len(leaves(attempt.result)) for attempt in (actual, expected)]
        if counts[0] != counts[1]:
            return Difference("count", Product("result", ()), str(counts[0]), str(counts[1]))
        ours, theirs = (
            products_of(case, actual.result, actual.arguments),
            products_of(case, expected.result, expected.arguments),
        )
        promised = [product for product in ours if product in theirs and self._is_promised(product)]
        for product in promised:
            if difference := _form_difference(product, ours[product], theirs[product]):
                if self._is_only_narrower(difference):
                    self._doubt = "only the CPU computes it in double precision"
                    return None
                return difference if self._repeats(product, theirs[product]) else None
        if not self._run.has_values:
            return None
        for product in promised:
            try:
                if difference := self._value_difference(product, ours[product], theirs[product]):
                    return difference
            except (RuntimeError, IndexError) as error:  # as for a dtype that has no arithmetic
                trace(error)
                self._doubt = "torch cannot read or compute with a result"
        return None

    def _is_promised(self, product: Product) -> bool:
        number = product.path[0] if product.of == "result" and product.path else 0
        return not guarantees.differs_by_design(self._case.operator, int(number))

    def _is_only_narrower(self, difference: Difference) -> bool:
        is_wide = difference.rule == "dtype" and difference.expected == "float64"
        return is_wide and guarantees.widens_to_float64(self._case.operator)

    def _value_difference(self, product: Product, ours: Any, theirs: Any) -> Difference | None:
        if _has_same_bytes(ours, theirs):
            return None
        actual, plain = on_host(ours), on_host(theirs)
        if actual is None or plain is None or numerics.identical(actual, plain):
            return None
        method = densifier(ours)
        if method == "dequantize" and is_within_a_step(ours, actual, plain):
            return None
        rule = tolerance_for(self._case, product, _dtype_name(plain))
        if method and not has_sound_sparse(self._case):
            rule = "a sparse argument breaks its invariants"
        if isinstance(rule, str):
            self._doubt = rule
            return None
        if (difference := self._judged(product, rule, actual, plain)) is None:
            return None
        if not self._repeats(product, theirs, rule.tolerance):
            self._doubt = "the reference gives another result each time"
            return None
        return replace(difference, made_dense=method) if method else _located(difference, theirs)

    def _judged(
        self, product: Product, rule: Tolerance, actual: Any, plain: Any
    ) -> Difference | None:
        if rule.exact:
            return numerics.exact_difference(product, actual, plain)
        if rule.tolerance and numerics.near(actual, plain, rule.tolerance / 2):
            return None  # as three more runs would show
        if total_elements(self._case) > _MOST_ELEMENTS:
            precise = [plain] * 3 if rule.elementwise else []
        else:
            runs = (self._precise(sign * rule.noise) for sign in (0, 1, -1))
            precise = [on_host(run.get(product)) for run in runs]
            if precise[0] is None and not is_torchs(self._case.operator):
                # Most users' kernels take no float64, so their own dtype has to do.
                runs = (self._moved(sign * _ROUNDINGS * rule.noise) for sign in (1, -1))
                precise = [plain, *(on_host(run.get(product)) for run in runs)]
        if not precise or any(t is None or t.shape != plain.shape for t in precise):
            self._doubt = "there is no result in double precision to judge rounding by"
            return None
        return numerics.rough_difference(product, rule, actual, plain, *precise)

    def _products_of(self, attempt: Attempt) -> _Products:
        failed = attempt.error is not None or first_outside_storage(attempt.result) is not None
        return {} if failed else products_of(self._case, attempt.result, attempt.arguments)

    def _precise(self, noise: float) -> _Products:
        """Runs it in double precision, with each input moved by about `noise` of its size."""
        case, source = (
            with_wider_constants(self._case, WIDER_FLOATS),
            torch.Generator().manual_seed(0),
        )
        wide = map_dense(
            as_contiguous(case), lambda t: with_dtype(t, WIDER_FLOATS.get(t.dtype, t.dtype))
        )
        finish = functools.partial(numerics.widened, noise=noise, source=source)
        detectors = self._run.detectors.guarding("end")
        return self._products_of(self._rerun(case, detectors, finish, wide, 0))

    def _moved(self, noise: float) -> _Products:
        source, detectors = torch.Generator().manual_seed(0), self._run.detectors.guarding("end")
        finish = functools.partial(numerics.moved, noise=noise, source=source)
        return self._products_of(
            self._rerun(self._case, detectors, finish, as_contiguous(self._case), 0)
        )

    def _repeats(self, product: Product, expected: Any, tolerance: float | None = None) -> bool:
        """Whether the other call gives the same again, and depends on no luck or stray memory."""
        detectors = self._run.detectors.guarding("start").with_other_poison()
        copied = as_contiguous(self._case) if self._finish else None
        attempt = self._rerun(self._case, detectors, self._finish, copied, 1)
        again = self._products_of(attempt).get(product)
        if again is None or _form_difference(product, again, expected):
            return False
        if tolerance is None:  # only its form is in question
            return True
        first, second = on_host(expected), on_host(again)
        # Not to the bit: a BLAS rounds differently at another alignment.
        return first is None or second is None or numerics.near(first, second, tolerance)
