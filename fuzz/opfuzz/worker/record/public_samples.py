"""Records the public calls in torch's own samples. Run it as a module, with `FOLDER [GLOB]...`."""

import sys
import warnings
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import torch

from opfuzz.worker.process.limits import forbid_core_dumps
from opfuzz.worker.record.opinfo_samples import Calls, in_forks, sample_calls, spread
from opfuzz.worker.record.public_calls import PublicCalls
from opfuzz.worker.record.training_samples import training_calls
from optriage.base.log import suppressed


def _sparse_calls(info: Any, differentiable: bool) -> Iterator[Any]:
    for layout in (torch.sparse_coo, torch.sparse_csr):
        if info.supports_sparse_layout(layout) and not differentiable:
            for sample in spread(info.sample_inputs_sparse(layout, "cpu", torch.float32))[-4:]:
                yield partial(info.op, sample.input, *sample.args, **sample.kwargs)


def _record(watcher: PublicCalls, calls: Calls) -> None:
    for training in (True, False):
        torch.manual_seed(0)
        with suppressed(Exception):  # a sample that cannot be made or run here is simply no route
            for call in calls(training):
                with suppressed(Exception), watcher:
                    call()


def main(folder: Path, patterns: list[str]) -> None:
    warnings.simplefilter("ignore")
    forbid_core_dumps()
    torch.set_num_threads(1)
    from torch.testing._internal.common_methods_invocations import op_db

    def is_chosen(name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in patterns)

    watcher = PublicCalls(folder)
    for case in training_calls():
        if case and case.via and is_chosen(case.via.title.removeprefix("torch.")):
            watcher.write(case)
    watcher.watch_classes()
    sparse = [partial(_sparse_calls, info) for info in op_db if is_chosen(info.name)]
    # Those apart, since a process keeps only so many kinds of call of one function.
    for entries in (sample_calls(patterns), sparse):
        in_forks(entries, partial(_record, watcher))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["*"])
