"""What a climb needs of torch: the results of valid calls, and the word of a fake kernel."""

from functools import partial
from typing import Any

import torch

from opfuzz._generation.climbing.climber import Climber, Leads
from opfuzz._generation.rng import Rng
from opfuzz._protocol.messages import Climb
from opfuzz.worker.audit.call import dtype_name
from opfuzz.worker.audit.hollow import is_objection
from opfuzz.worker.call.caller import own_callable
from opfuzz.worker.call.results import is_dense, tensors_in
from opfuzz.worker.execute.cpu import Executor
from opfuzz.worker.process.journal import CALL, IDLE, PHASE
from optriage.case.codec import unpack_case
from optriage.case.dtypes import DTYPES
from optriage.case.model import Case, Tensor
from optriage.case.schema import Operator
from optriage.evidence.outcome import NO_DETECTORS

_MOST_RESULTS, _MOST_ELEMENTS = 6, 2048


def described_results(result: Any) -> list[Tensor]:
    """Describes the dense results by dtype and shape.

    Values are left out: some are uninitialized, and would make a run take another course each time.
    """
    return [
        Tensor(dtype, tuple(tensor.shape))
        for tensor in tensors_in(result)[:_MOST_RESULTS]
        if is_dense(tensor) and tensor.numel() <= _MOST_ELEMENTS
        if (dtype := dtype_name(tensor.dtype)) in DTYPES
    ]


def _on_meta(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_on_meta, value)]
    return value.to("meta") if isinstance(value, torch.Tensor) else value


def _ask_fake(executor: Executor, case: Case) -> str | None:
    """Says why the fake kernel rejects a case. This is no call, and its crash is no finding."""
    counters = executor.journal.counters
    with executor.aside(NO_DETECTORS):
        counters[PHASE] = CALL  # so that it has a time limit
        try:
            arguments = {k: _on_meta(v) for k, v in executor.cpu.arguments(case).items()}
            executor.invoke_aside(partial(own_callable(case.operator), **arguments), 0)
        except Exception as error:
            said = str(error)
            return said if is_objection(said, case.operator) else None
        finally:
            counters[PHASE] = IDLE
    return None


def start_climber(rng: Rng, operator: Operator, climb: Climb, executor: Executor) -> Climber:
    leads = Leads(
        [(unpack_case(example.case), example.results) for example in climb.examples],
        [(unpack_case(packed), overrun) for packed, overrun in climb.deaths],
        climb.death_count,
    )
    has_fake = not operator.function and torch._C._dispatch_has_kernel_for_dispatch_key(
        operator.name, "Meta"
    )
    asks_fake = has_fake and climb.asks_fake
    return Climber(rng, operator, leads, partial(_ask_fake, executor) if asks_fake else None)
