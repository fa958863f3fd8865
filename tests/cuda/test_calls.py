"""Single calls of torch's CUDA operators, through a real worker."""

import os
from pathlib import Path

import pytest
from msgspec.structs import replace

from helpers import aten, floats, found_by
from optriage.case.model import Generator, Sparse, Tensor
from optriage.evidence.outcome import Detectors
from optriage.finding.runner import Trial
from optriage.oracle.judging import sentence
from optriage.oracle.signature import signature

RAMP = (0.5, -1.0, 2.0, 1.5, -0.25, 3.0, 1.0)


def longs(*values, **fields):
    return Tensor("int64", (len(values),), values, **fields)


def outcome_of(job, case):
    result = job.run(Trial((case,), Detectors(inspect=True)))
    assert result.finding is None, sentence(result.finding)
    return result.outcome


def assert_agrees(job, case):
    outcome = outcome_of(job, case)
    assert (outcome.ending, outcome.device.voided, outcome.device.skipped_kernels) == (
        "returned",
        "",
        False,
    )
    assert outcome.reference.binding and outcome.reference.error is None


# Its kernel takes the index on trust.
POOLED = floats(1, 1, 1, 1, 1)
STRAY_INDEX = aten(
    "max_pool3d_with_indices_backward",
    grad_output=POOLED,
    self=POOLED,
    kernel_size=[1] * 3,
    stride=[1] * 3,
    padding=[0] * 3,
    dilation=[1] * 3,
    ceil_mode=False,
    indices=Tensor("int64", (1, 1, 1, 1, 1), (3,)),
)


@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
)
def test_products_are_computed(job, dtype):
    def make(*shape, **fields):
        return Tensor(dtype, shape, RAMP, **fields)

    assert_agrees(job, aten("mm", self=make(3, 5), mat2=make(5, 4, strides=(1, 5))))
    assert_agrees(job, aten("linear", True, input=make(3, 8), weight=make(4, 8), bias=make(4)))
    assert_agrees(job, aten("bmm", self=make(2, 3, 5), mat2=make(2, 5, 4)))
    assert_agrees(job, aten("addmv", self=make(3), mat=make(3, 5), vec=make(5), beta=2, alpha=3))
    assert_agrees(job, aten("dot", self=make(7), tensor=make(7, strides=(2,))))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("sum.dim_IntList", {"dim": [1]}),
        ("cumsum", {"dim": 1}),
        ("_softmax", {"dim": 1, "half_to_float": False}),
        ("sort.stable", {"stable": True}),
        ("lgamma", {}),  # compiled at run time
    ],
)
def test_kernels_agree_with_the_cpu_forward_and_backward(job, name, more, dtype):
    assert_agrees(job, aten(name, True, self=Tensor(dtype, (3, 70), RAMP), **more))


def test_sparse_kernels_and_generators_are_reached(job):
    sparse = Sparse(
        "sparse_coo", (3,), (Tensor("int64", (1, 3), (2, 0, 2)),), floats(3, values=RAMP)
    )
    assert_agrees(job, aten("_coalesce", self=sparse))
    assert_agrees(job, aten("normal_", self=floats(5), generator=Generator(1)))


def test_a_kernels_fault_is_named_and_costs_no_restart(job):
    finding = found_by(job, STRAY_INDEX)
    assert (finding.kind, finding.device) == ("memory", "cudasim")
    assert finding.outcome.device.recovered
    assert signature(finding).endswith("max_pool3d_with_indices_backward_single_out_frame")
    assert "8 bytes past the end" in sentence(finding)


def test_an_overrun_argument_is_named(job):
    short = {"running_mean": floats(1), "running_var": floats(3), "weight": None, "bias": None}
    case = aten(
        "native_batch_norm", input=floats(2, 3), training=True, momentum=0.1, eps=1.0, **short
    )
    assert "`running_mean`" in sentence(found_by(job, case))


HOST_READ = aten(
    "rnn_tanh.data",
    data=floats(1, 1),
    batch_sizes=longs(1),
    hx=floats(1, 1, 1),
    params=[floats(1, 1), floats(1, 1)],
    num_layers=1,
    dropout=0.0,
    **dict.fromkeys(("has_biases", "train", "bidirectional"), False),
)


@pytest.mark.parametrize("worker", ["job", "host_only_job"])
def test_host_code_that_reads_device_memory_is_named_as_such(request, worker):
    finding = found_by(request.getfixturevalue(worker), HOST_READ)
    assert (finding.kind, finding.device) == ("memory", "cudasim")
    assert "device memory" in sentence(finding) and "`batch_sizes`" in sentence(finding)


def descendants(pid):
    files = Path(f"/proc/{pid}/task").glob("*/children")
    children = {child for file in files for child in file.read_text().split()}
    return children.union(*map(descendants, children))


def test_a_fault_in_host_code_costs_no_process_and_leaves_no_setting_behind(job):
    def reused(case, **detectors):
        return job.run(Trial((case,), Detectors(**detectors), fresh=False))

    large = aten("neg", self=floats(1 << 17))  # whose values are unknown where it is reserved
    reused(large)
    before = descendants(os.getpid())
    for setting in ("", "side-stream", "other-device", "reserved"):
        assert reused(HOST_READ, setting=setting).outcome.ending == "died"
        outcome = reused(large).outcome
        assert (outcome.ending, outcome.device.voided, outcome.report) == ("returned", "", None)
    assert "8 bytes past the end" in sentence(reused(STRAY_INDEX).finding)
    assert before <= descendants(os.getpid())


def test_a_closed_library_leaves_no_verdict(job):
    case = aten("_fft_r2c", self=floats(4), dim=[0], normalization=0, onesided=True)
    assert "cuFFT" in outcome_of(job, case).device.voided


@pytest.mark.parametrize(
    "case",
    [
        aten("sum", self=floats(3, values=RAMP)),
        aten("nonzero", self=floats(3, values=RAMP)),  # a kernel decides the result's size
        aten("repeat_interleave.Tensor", repeats=longs(1, 2)),
    ],
    ids=lambda case: case.operator,
)
def test_nothing_is_made_of_what_a_skipped_kernel_would_have_written(host_only_job, case):
    outcome = outcome_of(host_only_job, case)
    assert outcome.device.skipped_kernels or outcome.device.voided


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (aten("cat", tensors=[floats(0, 200), floats(1, 1024)], dim=-1), "Expected size 0"),
        (
            aten("mm", self=Tensor("int64", (2, 2)), mat2=Tensor("int64", (2, 2))),
            "not implemented for 'Long'",
        ),
    ],
)
def test_the_mended_reference_bugs_give_no_finding(job, case, message):
    assert message in outcome_of(job, case).message


def test_an_unset_value_that_only_selects_what_is_overwritten_is_no_finding(job):
    given = {
        "input_lengths": (0,),
        "target_lengths": (2,),
        "targets": Tensor("int64", (1, 2), (1,)),
    }
    case = replace(aten("_ctc_loss", log_probs=floats(2, 1, 3), **given), backward=True)
    result = job.run(Trial((case,), Detectors()))
    assert result.outcome.ending == "returned" and result.outcome.report is None


def test_ties_padding_and_the_callers_own_overlap_are_no_findings(job):
    tied, block = floats(1, 2, 2, values=(0.0, 1.0)), floats(2, 2, values=(0.0, 1.0))
    for case in (
        aten("median.dim", self=tied, dim=1),
        aten("kthvalue", self=floats(37), k=1),
        aten("mode", self=floats(2049)),
        aten("as_strided_scatter", self=floats(4), src=block, size=[2, 2], stride=[1, 1]),
    ):
        outcome = outcome_of(job, case)
        assert (outcome.ending, outcome.device.voided) == ("returned", "")
