"""Causes and public calls, found by running real operators."""

import pytest

from helpers import aten, floats, planted_case
from opfuzz._catalog.seeds import shipped_seeds
from optriage.case.model import Alias, Mkldnn, Quantized, Sparse, Tensor
from optriage.case.source import CallWriter
from optriage.evidence.outcome import Detectors
from optriage.explain.breaks import BREAKABLE, breaks
from optriage.export.bucket_view import BucketView
from optriage.export.regression_tests import unittest_text
from optriage.finding.runner import Trial
from optriage.oracle.signature import check_in
from optriage.store.reader import Reader


@pytest.mark.needs_runtime
def test_shape_comes_before_dtype_and_every_stated_change_was_run(triaged, store, job):
    bucket = triaged(planted_case("weighted_sum", self=floats(7, 3), weight=floats(5)))
    cause = store.cause(store.lead(bucket.id).id)
    assert bucket.cause_text == "It passes when `weight` has 2 elements, like `self`."
    assert job.run(Trial((cause.mended,), Detectors())).outcome.ending == "returned"


@pytest.mark.needs_runtime
@pytest.mark.real_bug
def test_a_huge_index_is_no_overflow_where_a_modest_one_fails_too(triaged):
    indices = Tensor("int64", (1, 1, 1), (2**40,))
    case = aten(
        "adaptive_max_pool2d_backward",
        grad_output=floats(1, 1, 1),
        self=floats(1, 1, 1),
        indices=indices,
    )
    assert triaged(case).cause == "index value"


@pytest.mark.needs_runtime
def test_a_fault_that_no_argument_decides_is_there_for_any_input(triaged):
    bucket = triaged(planted_case("first_of_copy", self=floats(3)), guard="freed")
    assert (bucket.cause, bucket.public) == ("any input", None)


@pytest.mark.needs_runtime
@pytest.mark.real_bug
def test_a_backward_operator_is_reached_through_autograd(triaged, store):
    bucket = triaged(
        aten("_pdist_backward", grad=floats(0), self=floats(0, 4), p=2.0, pdist=floats(0))
    )
    assert (bucket.public, bucket.cause) == ("torch.nn.functional.pdist", "empty tensor")
    last_line = BucketView(store, bucket).script.splitlines()[-1]
    assert last_line.startswith("F.pdist(") and last_line.endswith(".sum().backward()")
    assert bucket.verified and bucket.operators == ["aten::_pdist_backward"]


@pytest.mark.needs_runtime
@pytest.mark.real_bug
def test_a_function_that_checks_first_does_not_count(triaged):
    arguments = {"grad_output": floats(1, 0, 5, 5), "self": floats(1, 3, 3, 3), "padding": (1,) * 4}
    bucket = triaged(aten("replication_pad2d_backward", **arguments))
    assert (bucket.frames[0], bucket.public) == ("at::native::cpu_padding_backward", None)


@pytest.mark.parametrize(
    ("case", "call"),
    [
        (aten("var.correction", self=floats(2), dim=(0,)), "torch.var(torch.zeros(2), dim=[0])"),
        (aten("constant_pad_nd", self=floats(2), pad=(1, 1)), "F.pad(torch.zeros(2), [1, 1])"),
        (
            aten("reflection_pad1d", self=floats(1, 2), padding=(1, 1)),
            "F.pad(torch.zeros(1, 2), [1, 1], mode='reflect')",
        ),
        (aten("sign_", self=floats(2)), "torch.zeros(2).sign_()"),
    ],
)
def test_an_operator_is_spelled_as_users_write_it(catalog, job, case, call):
    spelled = next(catalog.public.spellings(case))
    assert CallWriter(spelled, catalog.operators[case.operator], "cpu").one_line() == call
    assert job.run(Trial((spelled,), Detectors(), fresh=False)).outcome.ending == "returned"


def test_nothing_private_counts_as_public(catalog):
    assert len(catalog.public.functions) > 500
    assert [name for name in catalog.public.functions if "._" in name or ".ops." in name] == []


@pytest.mark.parametrize("cause", BREAKABLE)
def test_every_class_has_breaks_for_real_calls(catalog, cause):
    seeds = [seed for seed in shipped_seeds()[::20] if seed.operator in catalog.operators]
    assert sum(bool(breaks(seed, catalog.operators[seed.operator], cause)) for seed in seeds) > 5


@pytest.mark.needs_runtime
@pytest.mark.real_bug
def test_one_missing_check_is_one_bucket_wherever_it_was_inlined(triaged, store):
    for p in (1.0, 2.0):
        triaged(aten("_pdist_backward", grad=floats(1), self=floats(3, 1), p=p, pdist=floats(3)))
    (bucket,) = store.buckets()
    assert len(store.signatures(bucket.id)) == 2


@pytest.mark.needs_runtime
@pytest.mark.real_bug
def test_a_fault_that_minimizing_buries_is_found_again_beside_a_valid_call(triaged):
    case = aten("reflection_pad1d_backward", grad_output=floats(1), self=floats(1), padding=())
    assert triaged(case).cause == "list length"


@pytest.mark.needs_runtime
@pytest.mark.real_bug
def test_one_missing_check_is_one_bucket_of_its_worst_kind(triaged, store):
    arguments = {"self": floats(1, 1, values=(1.0,)), "b": floats(1, 0)}
    triaged(aten("linalg_lstsq", **arguments, driver="gelss"))
    bucket = triaged(aten("linalg_lstsq", **arguments, driver="gelsd"))
    assert len(store.buckets()) == 1 and len(store.signatures(bucket.id)) == 2
    assert bucket.kind == store.lead(bucket.id).finding.kind == "crash"


@pytest.mark.needs_runtime
def test_a_result_too_large_to_inspect_is_no_mend(triaged):
    bucket = triaged(planted_case("pad_right", self=floats(1, 1, 1), extra=1), inspect=True)
    assert (bucket.detail, bucket.cause) == ("uninitialized", "unknown")


@pytest.mark.needs_runtime
@pytest.mark.real_bug
def test_a_changed_input_is_blamed_on_no_argument(triaged):
    ones = Tensor("float32", (1,), (1.0,))
    case = aten("cov", self=ones, correction=1, fweights=None, aweights=ones)
    bucket = triaged(case, inspect=True)
    assert (bucket.title, bucket.cause) == ("changed input in aten::cov", "unknown")


@pytest.mark.needs_runtime
@pytest.mark.real_bug
def test_a_wrong_out_dtype_is_the_cause_and_its_test_has_no_other_call(triaged, store):
    case = aten("_logcumsumexp.out", self=floats(4), dim=0, out=Tensor("int8", (4,), (0,)))
    bucket = triaged(case)
    assert (bucket.kind, bucket.cause) == ("memory", "dtype")
    assert unittest_text(BucketView(store, bucket)).count("_logcumsumexp") == 2  # its name and call


@pytest.mark.needs_runtime
@pytest.mark.real_bug
def test_an_input_given_as_out_is_aliasing_though_other_shapes_pass_too(triaged):
    case = aten("matmul.out", self=floats(8, 1), other=floats(1, 2), out=Alias("other"))
    assert triaged(case).cause == "aliasing"


@pytest.mark.needs_runtime
@pytest.mark.real_bug
def test_a_call_that_may_be_valid_is_not_expected_to_raise(triaged, store):
    bucket = triaged(aten("zero_", self=Mkldnn(Tensor("int8", (4,), (0,)))))
    test = unittest_text(BucketView(store, bucket))
    assert "to_mkldnn().zero_()" in test and "assertRaises" not in test


NEGATIVE = Sparse("sparse_coo", (1,) * 4, (Tensor("int64", (4, 1), (-1,)),), floats(1), True)
COMPLEX = Tensor("complex64", (1,))
NORM = {"weight": None, "bias": None, "momentum": 0.0, "eps": 0.0}
NORM |= {"running_mean": floats(1), "running_var": floats(1)}


@pytest.mark.needs_runtime
@pytest.mark.real_bug
@pytest.mark.parametrize(
    ("case", "causes"),
    [
        (
            aten("_native_batch_norm_legit_no_training", input=floats(1, 2), **NORM),
            ["shapes disagree"],
        ),
        (aten("_sparse_softmax", self=NEGATIVE, dim=0, half_to_float=False), ["index value"]),
        (
            aten("rrelu_with_noise", self=floats(1), noise=floats(1), upper=0, training=True),
            ["unknown"],
        ),
        (
            aten(
                "_cdist_backward",
                **dict.fromkeys(("grad", "cdist"), floats(1, 1)),
                **dict.fromkeys(("x1", "x2"), floats(2, 1)),
                p=2.0,
            ),
            ["shapes disagree", "unknown"],
        ),
        (
            aten("_fft_c2c", self=COMPLEX, dim=(0, -(2**31) - 1), normalization=0, forward=False),
            ["dim range"],
        ),
        (
            aten(
                "_sobol_engine_scramble_",
                self=Tensor("int64", (0, 1)),
                ltm=Tensor("int64", (1, 1, 1)),
                dimension=2,
            ),
            ["shapes disagree", "empty tensor", "unknown"],
        ),
        (
            aten(
                "upsample_bilinear2d",
                self=Quantized("qint8", floats(1, 2, 1, 2)),
                output_size=(1, 1),
                align_corners=False,
                scales_w=1e-5,
            ),
            ["layout", "unknown"],
        ),
        (aten("hardtanh", self=Tensor("bits8", (1,)), min_val=-1.0, max_val=1.0), ["dtype"]),
    ],
    ids=["rank", "sparse rank", "sign", "size", "list length", "dim", "equal sizes", "layout"],
)
def test_a_change_that_passes_by_the_way_gives_no_class(triaged, case, causes):
    assert triaged(case).cause in causes


MISTAKES = """\
import torch
from opfuzz import Harness
from opfuzz.strategies import Call

class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return grad * 2 * ctx.saved_tensors[0] ** 2  # right for zeros and ones

def square(x):
    return x * x

def lanes(x):
    flat = x.flatten()
    body = flat.numel() - flat.numel() % 8
    return torch.cat([flat[:body] * 3, flat[body:] * 3 * flat[body:]]).view(x.shape)

def triple(x):
    return x * 3

harness = Harness(
    seeds=[
        Call(function, torch.linspace(0.1, 3, 12).view(3, 4))
        for function in (Square, lanes)
    ],
    reference={"Square": square, "lanes": triple},
)
"""


@pytest.mark.needs_runtime
def test_ones_and_zeros_hide_no_wrong_result_from_the_changes(opfuzz):
    (opfuzz.folder / "mine.py").write_text(MISTAKES)
    smoke = "smoke", "mine.py", "--calls", 5000, "--fail-on", "wrong-result"
    opfuzz(*smoke, "--checks", "reference", status=1)
    causes = {b["operators"][0]: b["cause"] for b in opfuzz.json("list", "--kind", "wrong-result")}
    assert causes == {"mine::Square.call": "any input", "mine::lanes.call": "size"}


@pytest.mark.needs_runtime
def test_a_gradient_that_two_checks_object_to_is_one_bucket(opfuzz):
    (opfuzz.folder / "mine.py").write_text(MISTAKES)
    flags = "--ops", "Square", "--checks", "reference,derivatives", "--calls", 2000
    opfuzz("smoke", "mine.py", *flags, status=1)
    with Reader.open(opfuzz.folder / "opfuzz.db") as store:
        (bucket,) = store.buckets()
        assert {*map(check_in, store.signatures(bucket.id))} == {"reference", "derivatives"}
