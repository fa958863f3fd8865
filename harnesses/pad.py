"""Fuzzes `constant_pad_nd` on any device, from valid calls.

python harnesses/pad.py --device=mps -max_total_time=60
opfuzz run harnesses/pad.py --device mps --time 60
"""

import sys

import torch
from hypothesis import strategies as st

import opfuzz
from opfuzz.strategies import Call

shapes = st.lists(st.integers(2, 4), min_size=1, max_size=4)


@st.composite
def valid_calls(draw: st.DrawFn) -> Call:
    shape = draw(shapes)
    pad = [draw(st.integers(0, 3)) for _ in range(2 * draw(st.integers(1, len(shape))))]
    return Call("constant_pad_nd", torch.randn(shape), pad, draw(st.integers(-2, 2)))


harness = opfuzz.Harness(operators=["aten::constant_pad_nd"], seeds=valid_calls())

if __name__ == "__main__":
    import atheris

    target = harness.target()
    atheris.Setup(sys.argv, target.test_one_input, custom_mutator=target.mutate)
    atheris.Fuzz()
