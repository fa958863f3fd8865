"""What CUDA and MPS do and the CPU does not, imitated by further kernels of lab."""

import pytest
import torch

from helpers import aten, ends_quietly, floats, found_by
from opfuzz._catalog.build import describe_build
from opfuzz._catalog.operators import Catalog
from opfuzz._jobs.local import lone_job
from optriage.case.model import Tensor
from optriage.environment.loads import Loads
from optriage.evidence.outcome import Detectors
from optriage.finding.runner import Trial
from optriage.oracle.judging import excuse_for
from optriage.oracle.signature import baseline_signatures, signature

KERNELS = r"""
import os, random, torch

library, kept, source = torch.library.Library("aten", "IMPL"), [], random.Random()
torch.lab.manual_seed_all = source.seed

def kernel(name):
    return lambda function: library.impl(name, function, "PrivateUse1")

def to_lab(*tensors):
    return tuple(tensor.to("lab") for tensor in tensors)

@kernel("linalg_lstsq")
def _(a, b, rcond=None, driver=None):
    return to_lab(*torch.linalg.lstsq(a.cpu(), b.cpu(), driver="gels"))

@kernel("unique_dim")
def _(x, dim, sorted=True, return_inverse=False, return_counts=False):
    return to_lab(x.cpu().unique(dim=dim), *[torch.empty(0, dtype=torch.int64)] * 2)

@kernel("bincount")
def _(x, weights=None, minlength=0):
    return x.cpu().bincount(weights if weights is None else weights.cpu()).int().to("lab")

@kernel("cudnn_is_acceptable")
def _(x):
    return True

FAILED_BUFFER = '''Error: command buffer exited with error status.
\tThe Metal Performance Shaders operations encoded on it may not have completed.
\tError:
\t(null)
\t'''
PRINTED = [
    FAILED_BUFFER + "Insufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)",
    FAILED_BUFFER + "Discarded (victim of GPU error/recovery)",
    FAILED_BUFFER + "Internal Error (0000000e:Internal Error)",
    "loc(\"a\"(\"A.mm\":3:0)): error: 'anec.gain_offset_control' op result #0 must be 4D/5D memref",
]

@kernel("cosh")
def _(x):
    os.write(2, PRINTED[len(x)].encode() + b"\n")
    if len(x) == 3:
        raise NotImplementedError("cosh is not implemented for this shape")
    return torch.full(x.shape, 7.0).to("lab")

@kernel("cudnn_grid_sampler")
def _(x, grid):
    if len(grid) == 1:
        x.copy_(x.cpu() + 1)
    elif len(grid) == 2:
        if x.storage_offset():  # as inside margins
            x.as_strided([1], [1], x.storage_offset() - 1).copy_(torch.ones(1))
    else:
        raise RuntimeError("CUDA error: device-side assert triggered")
    return torch.zeros(1).to("lab")

@kernel("poisson")
def _(x, generator=None):
    raise ValueError(f"x has drawn {source.random()}")

def leaking(name, leaks):
    @kernel(name)
    def _(x):
        if leaks(x):
            kept.append(torch.zeros(1024))
        return getattr(x.cpu(), name)().to("lab")

leaking("sinh", lambda x: not x.is_contiguous())
leaking("tanh", lambda x: not x.is_contiguous())
leaking("atan", lambda x: True)
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    path = tmp_path_factory.mktemp("kernels") / "kernels.py"
    path.write_text(KERNELS)
    catalog = Catalog(describe_build(Loads((str(path),)), "lab"))
    with lone_job(catalog, "lab", pytest.fail) as (job, _):
        yield job


def outcome_of(job, case):
    return job.run(Trial((case,), Detectors(), False)).outcome


MATRIX = floats(3, 2, values=(1.0, 2.0, 4.0, 3.0, 9.0, 5.0))
INTEGERS = Tensor("int64", (2,), (1, 2))


@pytest.mark.parametrize(
    "case",
    [
        aten("linalg_lstsq", self=MATRIX, b=floats(3, 1, values=(1.0,))),
        aten("unique_dim", self=MATRIX, dim=0),
        aten("bincount", self=INTEGERS, weights=INTEGERS),
        pytest.param(
            aten("cudnn_is_acceptable", self=MATRIX),
            marks=pytest.mark.skipif(torch.__version__ < "2.5", reason="it raises there"),
        ),
    ],
    ids=lambda case: case.operator,
)
def test_a_form_that_is_each_backends_to_choose_is_no_finding(lab, case):
    assert ends_quietly(lab, case) == "returned"


def test_only_float64_is_a_dtype_that_a_device_may_decline(lab):
    assert outcome_of(lab, aten("bincount", self=INTEGERS, weights=INTEGERS)).unjudged
    assert found_by(lab, aten("bincount", self=INTEGERS)).outcome.difference.rule == "dtype"


@pytest.mark.parametrize("reason", [0, 1], ids=["full", "victim"])
def test_work_that_metal_drops_for_no_fault_of_the_call_has_no_verdict(lab, reason):
    assert ends_quietly(lab, aten("cosh", self=floats(reason, values=(1.0,)))) == "raised"
    assert "dropped its work" in outcome_of(lab, aten("cosh", self=floats(reason))).message


def test_any_other_failed_command_buffer_is_a_crash(lab):
    assert found_by(lab, aten("cosh", self=floats(2))).kind == "crash"


def test_the_neural_engines_complaint_does_not_make_an_error_a_crash(lab):
    assert ends_quietly(lab, aten("cosh", self=floats(3))) == "raised"


@pytest.mark.parametrize(("size", "check"), [(1, "inputs"), (2, "margins"), (3, "device-fault")])
def test_an_operator_that_the_cpu_lacks_is_checked_and_has_no_excuse(lab, size, check):
    case = aten("cudnn_grid_sampler", self=floats(4), grid=floats(size))
    finding = found_by(lab, case, inspect=True)
    assert (finding.check, finding.outcome.reference, excuse_for(finding)) == (check, None, None)


def test_a_devices_own_random_numbers_are_the_same_on_every_call(lab):
    first, second = (outcome_of(lab, aten("poisson", self=floats(1))).message for _ in range(2))
    assert first == second and "has drawn" in first


def test_a_leak_for_views_is_one_bucket_and_a_kernels_own_is_another(lab):
    view = floats(2, 2, strides=(1, 2))
    sinh, tanh, atan = (
        found_by(lab, aten(name, self=view), repeated=True) for name in ("sinh", "tanh", "atan")
    )
    assert signature(sinh) == signature(tanh) != signature(atan)
    assert signature(atan) == "v2 leak/growth lab aten: atan"
    assert "v2 leak/growth lab aten: sinh" in baseline_signatures(sinh)
