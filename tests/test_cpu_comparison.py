"""With no device: strided against contiguous arguments, and inputs that must not change."""

import pytest
import torch

from helpers import floats
from opfuzz._oracles import judge
from opfuzz.worker._describe import describe_operator
from opfuzz.worker._executor import Executor
from opfuzz.worker._journal import Journal
from optriage._case import Case
from optriage._codec import pack
from optriage._describe import sentence
from optriage._outcome import Detectors
from optriage._script import write_script

VALUES = (1.0, 2.0, 3.0, 4.0)


@pytest.fixture(scope="module", autouse=True)
def sloppy_operators():
    library = torch.library.Library("sloppy", "DEF")
    library.define("unravel(Tensor x) -> Tensor")
    library.impl("unravel", lambda x: x.as_strided([x.numel()], [1]).clone(), "CPU")
    library.define("double(Tensor x) -> Tensor")
    library.impl("double", lambda x: x.mul_(2).clone(), "CPU")
    yield
    library._destroy()


def finding_of(operator, **args):
    case, executor = Case(operator, args), Executor(Journal())
    executor.run(case, pack(case), 0, inspect=True)
    return judge((case,), "cpu", Detectors(inspect=True), executor.outcome())


@pytest.mark.parametrize(
    ("operator", "tensor", "said"),
    [
        (
            "sloppy::unravel",
            floats(2, 2, values=VALUES, strides=(1, 2)),
            "The result has 2 at [1] where contiguous copies of the arguments give 3.",
        ),
        (
            "sloppy::double",
            floats(4, values=VALUES),
            "Changes `x`, which its schema does not say that it writes.",
        ),
    ],
)
def test_a_wrong_result_is_found_and_its_script_asserts(operator, tensor, said):
    finding = finding_of(operator, x=tensor)
    assert (finding.kind, sentence(finding)) == ("wrong-result", said)
    with pytest.raises(AssertionError):
        exec(write_script(finding, "plain", describe_operator, ()), {})


@pytest.mark.parametrize(
    "operator", ["aten::flatten.using_ints", "aten::exp_", "aten::is_contiguous"]
)
def test_sound_operators_pass(operator):
    assert finding_of(operator, self=floats(2, 2, values=VALUES, strides=(1, 2))) is None
