"""Fuzzes `linear` on any device, from valid calls.

python harnesses/linear.py --device=mps -max_total_time=60
opfuzz run harnesses/linear.py --device mps --time 60
"""

import sys

import torch
from hypothesis import strategies as st

import opfuzz
from opfuzz.strategies import Call

sizes = st.integers(1, 9)


@st.composite
def valid_calls(draw: st.DrawFn) -> Call:
    batch, inputs, outputs = draw(st.lists(sizes, max_size=2)), draw(sizes), draw(sizes)
    bias = torch.randn(outputs) if draw(st.booleans()) else None
    return Call("linear", torch.randn(*batch, inputs), torch.randn(outputs, inputs), bias)


harness = opfuzz.Harness(operators=["aten::linear.default"], seeds=valid_calls())

if __name__ == "__main__":
    import atheris

    target = harness.target()
    atheris.Setup(sys.argv, target.test_one_input, custom_mutator=target.mutate)
    atheris.Fuzz()
