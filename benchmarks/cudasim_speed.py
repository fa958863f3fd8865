"""Times repeated calls on the simulated GPU: calls and warp instructions per second of CPU time.

opfuzz replay --device cudasim --guard off benchmarks/cudasim_speed.py
"""

import time
from collections.abc import Callable

import torch
import torch.nn.functional as F

from opfuzz._native import cudasim

SECONDS = 0.5
POISON = 0xBE
# A fuzzer's usual size, where a launch's fixed cost counts, and one where only the kernel does.
SHAPES = (10, 12), (256, 512)
CALLS: dict[str, Callable[[torch.Tensor], object]] = {
    "add": lambda x: x + x,
    "sum": lambda x: x.sum(1),
    "softmax": lambda x: x.softmax(1),
    "cat": lambda x: torch.cat([x, x], 1),
    "sort": lambda x: x.sort(1),
    "topk": lambda x: x.topk(3),
    "layer_norm": lambda x: F.layer_norm(x, x.shape[1:]),
    "lgamma (jiterator)": torch.lgamma,
}


def measure(call: Callable[[torch.Tensor], object], x: torch.Tensor) -> tuple[float, float]:
    simulator = cudasim.loaded()
    assert simulator, "run this under `opfuzz replay --device cudasim`"
    call(x)  # decodes its kernels
    simulator.cudasim_begin_call(cudasim.NO_BUDGET, POISON)
    calls, before, started = 0, simulator.cudasim_instructions(), time.process_time()
    while (seconds := time.process_time() - started) < SECONDS:
        call(x)
        calls += 1
    return calls / seconds, (simulator.cudasim_instructions() - before) / seconds


def main() -> None:
    print("| Call | Shape | Calls per second | Million warp instructions per second |")
    print("|---|---|---|---|")
    for name, call in CALLS.items():
        for shape in SHAPES:
            calls, instructions = measure(call, torch.rand(shape).cuda())
            print(f"| {name} | {list(shape)} | {calls:,.0f} | {instructions / 1e6:.1f} |")


if __name__ == "__main__":
    main()
