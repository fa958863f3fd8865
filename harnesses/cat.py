"""Fuzzes `cat` on any device, from valid calls.

python harnesses/cat.py --device=mps -max_total_time=60
opfuzz run harnesses/cat.py --device mps --time 60
"""

import sys

import torch
from hypothesis import strategies as st

import opfuzz
from opfuzz.strategies import Call

sizes = st.integers(1, 4)


@st.composite
def valid_calls(draw: st.DrawFn) -> Call:
    shape = draw(st.lists(sizes, min_size=1, max_size=4))
    dim = draw(st.integers(0, len(shape) - 1))
    lengths = draw(st.lists(sizes, min_size=1, max_size=3))
    return Call("cat", [torch.randn(*shape[:dim], n, *shape[dim + 1 :]) for n in lengths], dim)


harness = opfuzz.Harness(operators=["aten::cat"], seeds=valid_calls())

if __name__ == "__main__":
    import atheris

    target = harness.target()
    atheris.Setup(sys.argv, target.test_one_input, custom_mutator=target.mutate)
    atheris.Fuzz()
