"""Fuzzes an operator of your own, and compares its results with a plain Python function's.

opfuzz smoke harnesses/own_operator.py
python harnesses/own_operator.py -max_total_time=60

For a compiled operator, drop the definition and add `load=["build/libmine.so"]` to the Harness.
"""

import sys

import torch

import opfuzz
from opfuzz.strategies import Call


def _shift(x: torch.Tensor, steps: int) -> torch.Tensor:
    if x.layout != torch.strided or x.is_nested or x.is_quantized or x.dim() == 0:
        raise ValueError("x must be a dense tensor with at least one dimension")
    # Take the `%` away, and opfuzz reports a wrong result.
    split = -steps % max(len(x), 1)
    return torch.cat([x[split:], x[:split]])


shift = torch.library.custom_op("example::shift", _shift, mutates_args=())


def shift_reference(x: torch.Tensor, steps: int) -> torch.Tensor:
    return x[[(row - steps) % len(x) for row in range(len(x))]]


harness = opfuzz.Harness(
    "example::shift", seeds=[Call(shift, torch.randn(5, 3), 2)], reference=shift_reference
)

if __name__ == "__main__":
    import atheris

    target = harness.target()
    atheris.Setup(sys.argv, target.test_one_input, custom_mutator=target.mutate)
    atheris.Fuzz()
