"""The native shortcut has to make exactly what the Python builder makes."""

import subprocess
import sys

import pytest
import torch

from opfuzz._launch.worker_process import child_environment
from opfuzz.worker.call.arguments import Builder
from opfuzz.worker.record.capture import capture_exactly

COMPARE = """
import ctypes, itertools
from opfuzz._generation.pools import patterns
from opfuzz.worker.call.arguments import Builder, _shortcut
from optriage.case.model import Tensor
from optriage.case.dtypes import DTYPES

def facts(t):
    data = ctypes.string_at(t.data_ptr(), t.nbytes) if t.nbytes else b""
    return t.dtype, t.shape, t.stride(), t.untyped_storage().nbytes(), data

made, slow = set(), Builder("cpu")
slow._shortcut = lambda *arguments: None
for dtype, flavour in itertools.product(DTYPES, ("plain", "index", "bad index", "extreme")):
    for values, shape in itertools.product(patterns(flavour, dtype), ((), (2, 0, 3), (3, 1, 5))):
        if (tensor := _shortcut()(dtype, shape, values, 0)) is not None:
            assert facts(tensor) == facts(slow._dense(Tensor(dtype, shape, values))), values
            made.add(dtype)
print(*made)
"""


@pytest.mark.needs_runtime
def test_the_shortcut_makes_the_same_bytes():
    command, environment = [sys.executable, "-c", COMPARE], child_environment(preload=True)
    made = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    assert {"float32", "bfloat16", "complex64", "int8", "bool"} <= set(made.stdout.split())


def test_a_captured_call_keeps_the_alignment_of_its_tensors():
    given = torch.arange(40.0)[19:22]
    case, _ = capture_exactly(torch.ops.aten.neg.default, [given], {}, 100)
    built = Builder("cpu").arguments(case)["self"]
    assert built.storage_offset() == 3 and torch.equal(built, given)
