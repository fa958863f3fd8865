"""Makes the call again as it is, and with threads, without SIMD or mkldnn, and under a mode."""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import torch

from opfuzz.worker.audit.agreement import Standard, disagreement
from opfuzz.worker.audit.answers import Doubt, Rejected
from opfuzz.worker.audit.auditor import Auditor, Rule, never
from opfuzz.worker.audit.call import Call, Results
from opfuzz.worker.audit.inputs import inputs_of
from opfuzz.worker.audit.simd_peer import without_simd
from opfuzz.worker.audit.subjects import require_values
from opfuzz.worker.audit.tracing import PassingMode
from opfuzz.worker.audit.trials import is_elementwise
from opfuzz.worker.checks.audits.position import tail
from opfuzz.worker.compare.comparison import dense_values
from opfuzz.worker.execute.observer import Skip
from optriage.base.log import suppressed
from optriage.case.schema import is_torchs
from optriage.checks.audits.execution import THREADS
from optriage.evidence.outcome import Difference, Product, Relation

# A race needs luck, so a call that is large enough for threads to share gets several tries.
# Minimizing tries fewer times than confirming, so that it stops where the race is still likely.
_SHARED_ELEMENTS, _TRIES, _PATIENT_TRIES = 1 << 13, 5, 100
_FEWEST_THREADED_ELEMENTS, _MOST_SENT_ELEMENTS = 8, 1 << 14
_OTHER_ORDER = Standard(least_tolerance=0.25)  # a 16-bit sum depends much on its order


def _generators() -> tuple[object, ...]:
    numpy = sys.modules.get("numpy")
    return random.getstate(), numpy and repr(numpy.random.get_state()[1:3])


def repeat(call: Call) -> Difference | None:
    require_values(call)
    first = call.results
    standard = Standard(least_tolerance=0.25, has_third=False, pick=lambda moved: first)
    if found := disagreement(call, Relation("repeat"), call(), first, standard):
        before = _generators()
        call()
        if _generators() != before:
            raise Doubt("it draws random numbers that torch does not seed")
    return found


@contextlib.contextmanager
def _threads(count: int) -> Iterator[None]:
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(1)


def _require_cpu(call: Call) -> None:
    require_values(call)
    if call.bench.device != "cpu":
        raise Skip


def _differs_in_a_tail(call: Call, found: Difference) -> bool:
    """Whether the element that differs does so between a vector's body and its tail, too."""
    if not (call.tensors and is_elementwise(call, found.product)):
        return False
    with suppressed(Skip, Doubt, RuntimeError, IndexError):
        spread = zip(call.tensors, torch.broadcast_tensors(*call.tensors), strict=True)
        alone = [whole[found.index].reshape(1) if t.dim() else t for t, whole in spread]
        return tail(call.with_tensors(alone)) is not None
    return False


def _against_plain(call: Call, name: str, ours: Results, plain: Results) -> Difference | None:
    """Compares with one thread or no SIMD. Either moves the tails of the kernel's loops."""
    found = disagreement(call, Relation(name), ours, plain, _OTHER_ORDER)
    if not found or found.rule not in ("value", "nan"):
        return found
    if inputs_of(call).is_finite and not dense_values(plain[found.product]).isfinite().all():
        raise Doubt("the result overflows either way, and rounding decides where")
    if _differs_in_a_tail(call, found):
        raise Doubt("a vector's body and tail differ, which `position` answers for")
    return found


def threads(call: Call) -> Difference | None:
    _require_cpu(call)
    size = max((call.elements, *(result.numel() for result in call.results.values())))
    if size < _FEWEST_THREADED_ELEMENTS:
        raise Skip
    tries = _PATIENT_TRIES if call.bench.is_patient else _TRIES
    for _ in range(tries if size >= _SHARED_ELEMENTS else 1):
        with _threads(THREADS):
            shared = call()
        if found := _against_plain(call, "threads", shared, call.results):
            return found
    return None


def simd(call: Call) -> Difference | None:
    _require_cpu(call)
    if not 0 < call.elements <= _MOST_SENT_ELEMENTS:
        raise Skip
    return _against_plain(call, "simd", call.results, without_simd(call))


@contextlib.contextmanager
def _without_mkldnn() -> Iterator[None]:
    torch._C._set_mkldnn_enabled(False)
    try:
        yield
    finally:
        torch._C._set_mkldnn_enabled(True)


def mkldnn(call: Call) -> Difference | None:
    _require_cpu(call)
    if not (torch._C._has_mkldnn and torch._C._get_mkldnn_enabled()):
        raise Skip
    usual = call.results
    with _without_mkldnn():
        plain = call()
    return disagreement(call, Relation("mkldnn"), usual, plain, _OTHER_ORDER)


def dispatch_mode(call: Call) -> Difference | None:
    def under_mode(**arguments: Any) -> Any:
        with PassingMode():
            return call.function(**arguments)

    require_values(call)
    if "backward" in call.operator and is_torchs(call.operator):
        raise Skip  # it takes a saved result on trust, which one of its two paths uses
    relation = Relation("dispatch-mode")
    plain: Results = call.results
    try:
        wrapped = call(function=under_mode)
    except Rejected as error:
        if not call.elements or not all(tensor.numel() for tensor in call.tensors):
            raise  # with nothing to compute, a shortcut often skips the checks
        return Difference("rejects", Product("result", ()), str(error), "", relation=relation)
    return disagreement(call, relation, wrapped, plain, _OTHER_ORDER)


class Execution(Auditor):
    rules = (
        Rule("repeat", repeat, varies=True),
        Rule("mkldnn", mkldnn, binds_composite=never, most_elements=1 << 17),
        Rule("simd", simd, binds_composite=never, share=0.25),
        Rule("threads", threads, binds_composite=never, varies=True, most_elements=1 << 21),
        Rule("dispatch-mode", dispatch_mode),
    )
