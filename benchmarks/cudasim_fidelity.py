"""Runs torch's OpInfo samples on the simulated GPU and on the CPU, and counts how they compare.

    opfuzz replay --device cudasim --guard off benchmarks/cudasim_fidelity.py

Samples run forward and, where they can, backward. OPS (a glob), SAMPLES (for each operator and
dtype) and PART (as in 1/2) in the environment choose among them. It needs the extra `seeds`.
"""

import contextlib
import itertools
import os
import re
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

from opfuzz._native import cudasim

# Relative and absolute.
TOLERANCES = {torch.float32: 1e-3, torch.float16: 3e-2, torch.int64: 1e-3}
BUDGET = 200_000_000
POISON = 0xBE
# Their values are drawn, or left unset, so only shapes and dtypes can agree.
UNSET = re.compile(r"empty|^resize_")
UNPREDICTABLE = re.compile(
    r"rand|empty|dropout|bernoulli|multinomial|normal$|^(cauchy|exponential|geometric|uniform)$"
    r"|rrelu|fractional_max_pool|_lowrank"
)


def on_cpu(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().cpu().requires_grad_(value.requires_grad)
    return "cpu" if isinstance(value, str | torch.device) and "cuda" in str(value) else value


def products(function: Any, arguments: Any) -> Iterator[list[Any]]:
    """The results, and then any gradients."""
    args, kwargs = arguments
    results = tree_leaves(function(*args, **kwargs))
    yield results
    inputs = [t for t in tree_leaves(arguments) if getattr(t, "requires_grad", False)]
    outputs = [t for t in results if getattr(t, "requires_grad", False) and not t.is_sparse]
    if inputs and outputs:
        source = torch.Generator().manual_seed(0)
        weights = [torch.rand(t.shape, generator=source).to(t.device, t.dtype) for t in outputs]
        yield list(torch.autograd.grad(outputs, inputs, weights, allow_unused=True))


def agree(ours: list[Any], theirs: list[Any], tolerance: float, by_value: bool) -> bool:
    def plain(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return value.detach().cpu().to_dense() if by_value else (value.shape, str(value.dtype))

    try:
        sides = [[*map(plain, side)] for side in (ours, theirs)]
        torch.testing.assert_close(*sides, rtol=tolerance, atol=tolerance, equal_nan=True)
    except TypeError:
        return bool(sides[0] == sides[1])
    except (AssertionError, ValueError):
        return False
    return True


def verdicts(info: Any, dtype: Any, sample: Any) -> Iterator[str]:
    """One for the forward pass, and one for any backward pass."""
    simulator = cudasim.loaded()
    assert simulator, "run this under `opfuzz replay --device cudasim`"
    status = simulator.cudasim_status().contents
    arguments = (sample.input, *sample.args), sample.kwargs
    on_device, reference = (
        products(info.op, arguments),
        products(info.op, tree_map(on_cpu, arguments)),
    )
    for _ in range(2):
        error = None
        try:
            ours = next(on_device, None)
            if not UNSET.search(info.name):
                tree_map(on_cpu, ours)  # which is when undefined values are reported
        except Exception as raised:
            error = str(raised).partition("\n")[0][:80]
        if status.events & (cudasim.VOIDED | cudasim.FAULT) or error:
            trouble = f"void: {status.why_void}" if status.why_void else f"raises: {error}"
            yield "faults" if status.events & cudasim.FAULT else trouble
            return
        if status.events & cudasim.HAZARD:
            print(f"That was {info.full_name} in {dtype}.", file=sys.stderr)
            yield "faults with a race, an undefined value or their kin"
            return
        try:
            theirs = next(reference, None)
        except Exception:
            yield "the CPU cannot run it"
            return
        if ours is None or theirs is None:
            return
        by_value = not UNPREDICTABLE.search(info.name)
        agreed = agree(ours, theirs, TOLERANCES[dtype], by_value)
        yield "differs" if not agreed else "agrees" if by_value else "agrees in form (random)"


def main() -> None:
    warnings.simplefilter("ignore")
    simulator = cudasim.loaded()
    assert simulator, "run this under `opfuzz replay --device cudasim`"
    part, parts = map(int, os.environ.get("PART", "1/1").split("/"))
    chosen = [info for info in op_db if fnmatchcase(info.name, os.environ.get("OPS", "*"))]
    totals: Counter[tuple[str, str]] = Counter()
    notable: dict[str, Counter[str]] = defaultdict(Counter)
    for info, dtype in itertools.product(chosen[part - 1 :: parts], TOLERANCES):
        if dtype not in info.supported_dtypes("cuda"):
            continue
        torch.manual_seed(0)
        simulator.cudasim_begin_call(BUDGET, POISON)
        backward = info.supports_autograd and dtype in info.supported_backward_dtypes("cuda")
        samples = info.sample_inputs("cuda", dtype, requires_grad=backward)
        with contextlib.suppress(RuntimeError):  # making a sample may need a closed library
            for sample in itertools.islice(samples, int(os.environ.get("SAMPLES", 8))):
                for step, verdict in zip(
                    ("forward", "backward"), verdicts(info, dtype, sample), strict=False
                ):
                    totals[verdict, step] += 1
                    if verdict.startswith(("differs", "faults", "raises")):
                        notable[verdict][f"{info.full_name} {dtype} {step}"] += 1
                simulator.cudasim_begin_call(BUDGET, POISON)
    simulator.cudasim_begin_call(BUDGET, POISON)
    simulator.cudasim_forget_events()
    for (verdict, step), number in sorted(totals.items()):
        print(f"{number:6} {step:8} {verdict}")
    for verdict, places in notable.items():
        print(
            f"\n{verdict}:",
            *(f"  {number} x {place}" for place, number in places.items()),
            sep="\n",
        )


if __name__ == "__main__":
    main()
