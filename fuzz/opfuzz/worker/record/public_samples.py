"""Records the public calls in torch's own samples. Run it as a module, with `FOLDER [GLOB]...`."""

import sys
import warnings
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from opfuzz.worker.process.limits import forbid_core_dumps
from opfuzz.worker.record.opinfo_samples import Calls, in_forks, is_chosen, sample_calls
from opfuzz.worker.record.own_samples import own_calls
from opfuzz.worker.record.public_calls import PublicCalls
from optriage.base.log import suppressed


def _sparse_calls(info: Any, differentiable: bool) -> Iterator[Any]:
    for layout in filter(info.supports_sparse_layout, (torch.sparse_coo, torch.sparse_csr)):
        for sample in islice(info.sample_inputs_sparse(layout, "cpu", torch.float32), 1, 40, 13):
            yield partial(info.op, sample.input, *sample.args, **sample.kwargs)


def _record(watcher: PublicCalls, training: bool, calls: Calls) -> None:
    watcher.forget()  # or one entry would use up a function's share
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

    watcher = PublicCalls(folder)
    for case in own_calls():
        if case and case.via and is_chosen(case.via.title.removeprefix("torch."), patterns):
            watcher.write(case)
    watcher.watch_classes()
    functions, modules = sample_calls(patterns)
    in_forks(modules, partial(_record, watcher, True))
    functions += [partial(_sparse_calls, info) for info in op_db if is_chosen(info.name, patterns)]
    in_forks(modules + functions, partial(_record, watcher, False))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["*"])
