"""A fault that composite operators pass on belongs to the innermost operator that shows it."""

import pytest

OPERATORS = """\
import torch
from torch import Tensor

def operator(function):
    return torch.library.custom_op(f"mine::{function.__name__}", function, mutates_args=())

@operator
def unfilled(x: Tensor) -> Tensor:
    return torch.empty(4)

@operator
def middle(x: Tensor) -> Tensor:
    return unfilled(x).clone()

@operator
def outer(x: Tensor) -> Tensor:
    return middle(x).clone()

@operator
def filled(x: Tensor) -> Tensor:
    return torch.zeros(4)

@operator
def own_fault(x: Tensor) -> Tensor:
    return torch.cat([filled(x), torch.empty(4)])
"""


@pytest.mark.needs_runtime
def test_only_the_innermost_operator_gets_a_bucket(opfuzz):
    (opfuzz.folder / "mine.py").write_text(OPERATORS)
    picked = (flag for name in ("outer", "middle", "own_fault") for flag in ("--ops", name))
    opfuzz("run", "--load", "mine.py", *picked, "--checks", "uninitialized", "--calls", 1500)
    buckets = {bucket["title"]: bucket for bucket in opfuzz.json("list")}
    inner = buckets.pop("uninitialized result in mine::unfilled")
    assert inner["operators"][0] == "mine::unfilled" and len(inner["operators"]) == 3
    assert "mine.unfilled" in opfuzz("repro", inner["id"]).stdout
    assert [bucket["operators"] for bucket in buckets.values()] == [["mine::own_fault"]]
