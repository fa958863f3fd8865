"""Records torch's own test samples. Run it as a module, with `FOLDER [GLOB]...`.

Each runs twice: with backward, for the backward operators, and in inference mode, where composite
operators reach the recorder whole.
"""

import contextlib
import itertools
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import torch

from opfuzz.worker.call.results import tensors_in
from opfuzz.worker.process.limits import forbid_core_dumps
from opfuzz.worker.record.modes import DispatchedCalls
from opfuzz.worker.record.recorder import Recorder
from optriage.base.log import suppressed

_MOST_SAMPLES = 24
_SECONDS_PER_GROUP = 120
_ENTRIES_PER_GROUP = 40
_DTYPES = (torch.float32, torch.int64, torch.complex64, torch.bool, torch.float64)

Calls = Callable[[bool], Iterator[Callable[[], Any]]]


def _spread(samples: Any) -> list[Any]:
    """Picks samples from all along a generator, since later ones use the optional arguments."""
    listed = list(itertools.islice(samples, 400))
    return listed[:: max(1, len(listed) // _MOST_SAMPLES)]


def _operator_calls(info: Any, differentiable: bool) -> Iterator[Callable[[], Any]]:
    dtype = next((d for d in _DTYPES if d in info.supported_dtypes("cpu")), torch.float32)
    grad = differentiable and info.supports_autograd and dtype not in (torch.int64, torch.bool)
    for sample in _spread(info.sample_inputs("cpu", dtype, requires_grad=grad)):
        yield partial(info.op, sample.input, *sample.args, **sample.kwargs)


def _module_calls(info: Any, differentiable: bool) -> Iterator[Callable[[], Any]]:
    samples = info.module_inputs_func(
        info,
        device="cpu",
        dtype=torch.float32,
        requires_grad=differentiable,
        training=differentiable,
    )
    for sample in _spread(samples):
        if made := sample.forward_input:
            settings = sample.constructor_input
            module = info.module_cls(*settings.args, **settings.kwargs).train(differentiable)
            yield partial(module, *made.args, **made.kwargs)


def _record(calls: Calls, recorder: DispatchedCalls) -> None:
    for differentiable in (True, False):
        mode = contextlib.nullcontext() if differentiable else torch.inference_mode()
        torch.manual_seed(0)
        # A sample that cannot be made or run here is simply no seed.
        with suppressed(Exception), mode:
            for call in calls(differentiable):
                with suppressed(Exception), recorder:
                    outputs = [tensor for tensor in tensors_in(call()) if tensor.requires_grad]
                    if outputs:
                        torch.autograd.backward(outputs, [torch.ones_like(t) for t in outputs])


def is_chosen(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def sample_calls(patterns: list[str]) -> tuple[list[Calls], list[Calls]]:
    """Lists the calls of each chosen OpInfo, and those of each ModuleInfo."""
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.common_modules import module_db

    return (
        [partial(_operator_calls, info) for info in op_db if is_chosen(info.name, patterns)],
        [partial(_module_calls, info) for info in module_db if is_chosen(info.name, patterns)],
    )


def in_forks(entries: Sequence[Calls], record: Callable[[Calls], None]) -> None:
    """Records in forks, so that a sample that crashes or hangs costs only the rest of its group."""
    for start in range(0, len(entries), _ENTRIES_PER_GROUP):
        if (pid := os.fork()) == 0:
            signal.alarm(_SECONDS_PER_GROUP)
            for calls in entries[start : start + _ENTRIES_PER_GROUP]:
                record(calls)
            os._exit(0)
        os.waitpid(pid, 0)


def main(folder: Path, patterns: list[str]) -> None:
    warnings.simplefilter("ignore")
    forbid_core_dumps()
    torch.set_num_threads(1)
    chosen = [*itertools.chain(*sample_calls(patterns))]
    with DispatchedCalls(Recorder(folder).call):  # its first use imports what each fork would
        torch.empty(0, device="meta")
    in_forks(chosen, partial(_record, recorder=DispatchedCalls(Recorder(folder).call)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["*"])
