"""Prints which mistakes of native/ops/mistakes.cpp opcheck and gradcheck find on one sample.

A test finds a mistake if it fails with the mistakes on and passes with them off.

python native/ops/build.py
python benchmarks/ordinary_tools.py
"""

import os
import runpy
from pathlib import Path
from typing import Any

import torch

EXTENSION = Path(__file__).resolve().parents[1] / "native/ops/mistakes.py"


def has_backward(operator: Any) -> bool:
    return bool(operator.has_kernel_for_dispatch_key(torch.DispatchKey.Autograd))


def sample(operator: Any, dtype: torch.dtype) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Returns the arguments and keywords that a developer would write in a first test."""
    torch.manual_seed(0)
    matrix = torch.randn(4, 8, dtype=dtype, requires_grad=has_backward(operator))
    match operator.name():
        case "mistakes::scale_shift":
            return (matrix, 2.0, 0.5), {}
        case "mistakes::leaky_":
            return (matrix, 0.2), {}
        case "mistakes::scale":
            return (matrix, 2.0), {}
        case "mistakes::midpoint":
            return (torch.randint(100, (4, 8)), torch.randint(100, (4, 8))), {}
        case "mistakes::reverse.out":
            return (torch.randn(8, dtype=dtype),), {"out": torch.empty(8, dtype=dtype)}
        case _:
            return (matrix,), {}


def opcheck(operator: Any) -> dict[str, bool]:
    """Returns whether each of opcheck's default tests passes."""
    args, kwargs = sample(operator, torch.float32)
    results = torch.library.opcheck(operator, args, kwargs, raise_exception=False)
    return {test: result == "SUCCESS" for test, result in results.items()}


def gradcheck(operator: Any) -> bool:
    args, _ = sample(operator, torch.float64)
    return bool(torch.autograd.gradcheck(operator, args, raise_exception=False))


def row(mistake: str, name: str) -> str:
    packet, _, overload = name.removeprefix("mistakes::").partition(".")
    operator = getattr(getattr(torch.ops.mistakes, packet), overload or "default")
    tests, gradients = {}, {}
    for setting in ("all", ""):
        os.environ["OPFUZZ_PLANTED_DEFECTS"] = setting
        tests[setting] = opcheck(operator)
        if has_backward(operator):
            gradients[setting] = gradcheck(operator)
    mended, mistaken = tests[""], tests["all"]
    finders = [f"`{test}`" for test in mended if mended[test] and not mistaken[test]]
    by_opcheck = f"found ({', '.join(finders)})" if finders else "missed"
    by_gradcheck = "no backward"
    if gradients:
        by_gradcheck = "found" if gradients[""] and not gradients["all"] else "missed"
    return f"| `{mistake}` | {by_opcheck} | {by_gradcheck} |"


def main() -> None:
    print("| Mistake | `opcheck` | `gradcheck` |\n|---|---|---|")
    for mistake, name in runpy.run_path(str(EXTENSION))["MISTAKES"].items():
        print(row(mistake, name), flush=True)


if __name__ == "__main__":
    main()
