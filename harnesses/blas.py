"""Fuzzes the BLAS family on any device, from valid calls.

python harnesses/blas.py --device=mps -max_total_time=60
opfuzz run harnesses/blas.py --device mps --time 60
"""

import sys

import torch
from hypothesis import strategies as st

import opfuzz
from opfuzz.strategies import Call

# The shapes of each operator's arguments, with a letter for each size.
SHAPES = {
    "aten::dot": ("n", "n"),
    "aten::mm": ("nk", "km"),
    "aten::addmv": ("n", "nk", "k"),
    "aten::addr": ("nm", "n", "m"),
    "aten::baddbmm": ("bnm", "bnk", "bkm"),
}


@st.composite
def valid_calls(draw: st.DrawFn) -> Call:
    operator = draw(st.sampled_from(list(SHAPES)))
    size = {letter: draw(st.integers(1, 6)) for letter in "bnkm"}
    return Call(operator, *(torch.randn([size[s] for s in shape]) for shape in SHAPES[operator]))


harness = opfuzz.Harness(operators=list(SHAPES), seeds=valid_calls())

if __name__ == "__main__":
    import atheris

    target = harness.target()
    atheris.Setup(sys.argv, target.test_one_input, custom_mutator=target.mutate)
    atheris.Fuzz()
