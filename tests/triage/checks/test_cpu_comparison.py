"""With no device: strided against contiguous arguments, and inputs that must not change."""

import pytest
import torch

from helpers import floats
from opfuzz._protocol.device_traits import DeviceTraits
from opfuzz.worker.checks import OBSERVERS
from opfuzz.worker.compare import comparison
from opfuzz.worker.execute.cpu import Executor
from opfuzz.worker.execute.inspector import Inspector
from opfuzz.worker.execute.run import Run
from opfuzz.worker.operators.schemas import describe_operator
from opfuzz.worker.process.journal import Journal
from optriage.case.codec import pack
from optriage.case.model import Case
from optriage.environment.loads import NO_LOADS
from optriage.evidence.outcome import Detectors
from optriage.oracle.judging import judge, sentence
from optriage.script.assemble import write_script

VALUES = (1.0, 2.0, 3.0, 4.0)
CONVERSIONS = {
    "coo": torch.Tensor.to_sparse,
    "csr": torch.Tensor.to_sparse_csr,
    "mkldnn": torch.Tensor.to_mkldnn,
    "nested": lambda x: torch.nested.nested_tensor(list(x)),
    "quantized": lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.quint8),
}


def as_stored(x):
    return x.as_strided(x.shape, (x.shape[1], 1))


@pytest.fixture(scope="module", autouse=True)
def sloppy_operators():
    library = torch.library.Library("sloppy", "DEF")
    library.define("unravel(Tensor x) -> Tensor")
    library.impl("unravel", lambda x: x.as_strided([x.numel()], [1]).clone(), "CPU")
    library.define("double(Tensor x) -> Tensor")
    library.impl("double", lambda x: x.mul_(2).clone(), "CPU")
    for name, convert in CONVERSIONS.items():
        for kind, read in ("right", torch.Tensor.contiguous), ("wrong", as_stored):
            library.define(f"{kind}_{name}(Tensor x) -> Tensor")
            library.impl(f"{kind}_{name}", lambda x, c=convert, r=read: c(r(x)), "CPU")
    yield
    library._destroy()


def outcome_of(case):
    inspector = Inspector(Executor(Journal(), DeviceTraits()), OBSERVERS, ())
    return inspector.outcome(inspector.run(Run(case, pack(case), Detectors("off", inspect=True))))


def finding_of(operator, **args):
    case = Case(operator, args)
    return judge((case,), "cpu", Detectors(inspect=True), outcome_of(case)).finding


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
        exec(write_script(finding, "plain", describe_operator, NO_LOADS), {})


@pytest.mark.parametrize(
    "operator", ["aten::flatten.using_ints", "aten::exp_", "aten::is_contiguous"]
)
def test_sound_operators_pass(operator):
    assert finding_of(operator, self=floats(2, 2, values=VALUES, strides=(1, 2))) is None


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("form", CONVERSIONS)
def test_results_that_are_not_dense_are_compared_too(form):
    transposed = floats(2, 2, values=VALUES, strides=(1, 2))
    assert finding_of(f"sloppy::right_{form}", x=transposed) is None
    finding = finding_of(f"sloppy::wrong_{form}", x=transposed)
    assert finding.kind == "wrong-result"
    with pytest.raises(AssertionError):
        exec(write_script(finding, "plain", describe_operator, NO_LOADS), {})


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("form", ["mkldnn", "quantized"])
def test_a_difference_that_cannot_be_told_from_rounding_is_no_agreement(form, monkeypatch):
    # Only a user's operator is judged in its own dtype.
    monkeypatch.setattr(comparison, "is_torchs", lambda name: True)
    args = {"x": floats(2, 2, values=VALUES, strides=(1, 2))}
    right, wrong = (outcome_of(Case(f"sloppy::{k}_{form}", args)) for k in ("right", "wrong"))
    assert not right.unjudged and "double precision" in wrong.unjudged.reason
