"""Fuzzes `var` on any device, from valid calls.

python harnesses/var.py --device=mps -max_total_time=60
opfuzz run harnesses/var.py --device mps --time 60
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
    dims = draw(st.lists(st.integers(0, len(shape) - 1), min_size=1, unique=True))
    options = {"correction": draw(st.integers(0, 1)), "keepdim": draw(st.booleans())}
    return Call("var.correction", torch.randn(shape), dims, **options)


harness = opfuzz.Harness(operators=["aten::var"], seeds=valid_calls())

if __name__ == "__main__":
    import atheris

    target = harness.target()
    atheris.Setup(sys.argv, target.test_one_input, custom_mutator=target.mutate)
    atheris.Fuzz()
