"""Each rule of the audits on one call: what breaks it, what does not, and its script."""

import ast
import math

import pytest
from msgspec.structs import replace

from helpers import ROOT, record, triage_in
from opfuzz._catalog.build import describe_build
from opfuzz._catalog.operators import Catalog
from opfuzz._jobs.local import lone_job
from optriage.base.errors import InputError
from optriage.case.auditable import is_auditable
from optriage.case.model import Alias, Case, Complex, Constant, Tensor
from optriage.case.sparse import compressed, coo
from optriage.confirm.verify_script import fails_as_stated
from optriage.environment.loads import Loads
from optriage.evidence.outcome import Detectors
from optriage.explain.join_duplicates import join_shared_code
from optriage.explain.rule_twins import rule_twins
from optriage.export.bucket_view import BucketView
from optriage.finding.codec import finding_from_json, finding_to_json
from optriage.finding.runner import Trial
from optriage.oracle.judging import excuse_for, sentence
from optriage.oracle.signature import signature
from optriage.script.assemble import write_script

pytestmark = pytest.mark.needs_runtime
MISTAKES = ROOT / "native/ops/mistakes.py"
VARIED = (0.3, -1.2, 2.5, 0.7, -0.4, 1.9, 1.1)


def listed(*values, dtype="float32"):
    return Tensor(dtype, (len(values),), values)


def row(*values):
    return Tensor("float32", (1, len(values)), values)


def varied(*shape, dtype="float32"):
    return Tensor(dtype, shape, VARIED)


def full(value, *shape, dtype="float32"):
    return Tensor(dtype, shape, (value,))


def call(operator, /, **arguments):
    return Case(operator if "::" in operator else f"aten::{operator}", arguments)


@pytest.fixture(scope="module")
def loaded(planted):
    loads = Loads((str(MISTAKES), str(ROOT / "tests/silent_ops.py")))
    return Catalog(describe_build(loads))


@pytest.fixture(scope="module")
def auditor(loaded):
    own_faults = []
    with lone_job(loaded, "cpu", own_faults.append) as (job, _):
        yield job
    assert own_faults == []


def audited(job, case, **detectors):
    verdict = job.run(Trial((case,), Detectors(audit=True, **detectors), fresh=False))
    assert verdict.outcome.ending in ("returned", "raised"), verdict.outcome
    return verdict


def rule_of(finding):
    return signature(finding).split()[1]


TRANSPOSED = Tensor("float32", (2, 3), VARIED, strides=(1, 2))
BY_MISTAKE = {
    "wrong_tail": ("position/tail", {"self": varied(2), "scale": 2.0, "shift": 1.0}),
    "wrong_block": ("position/batch", {"matrix": varied(6, 3)}),
    "racing_sum": ("execution/threads", {"self": full(1.0, 2**20)}),
    "stale_buffer": ("execution/repeat", {"self": varied(3)}),
    "wrong_backward": ("derivatives/backward", {"matrix": varied(2, 3)}),
    "wrong_backward_at_zero": ("derivatives/backward", {"matrix": row(0.0, 2.0)}),
    "narrow_sum": ("width/wider", {"self": full(1.0, 700, dtype="bfloat16")}),
    "narrow_midpoint": ("width/wider", dict.fromkeys("ab", listed(100, dtype="int8"))),
    "wrong_inplace": ("forms/in-place", {"self": varied(3), "slope": 0.5}),
    "overwritten_input": ("forms/same-tensor", {"self": varied(4), "out": Alias("self")}),
    "wrong_fake_shape": ("contract/fake-shape", {"matrix": varied(2, 3)}),
    "wrong_fake_stride": ("contract/fake-stride", {"self": TRANSPOSED}),
    "returned_input": ("contract/alias", {"self": varied(2), "factor": 1.0}),
    "wrong_decomposition": ("decompositions/decomposition", {"self": varied(2)}),
}  # fmt: skip
SWITCHED = [
    ("execution/simd", call("silent::by_simd", x=varied(3))),
    ("execution/mkldnn", call("silent::by_mkldnn", x=varied(3))),
    ("execution/dispatch-mode", call("silent::by_mode", x=varied(3))),
    ("forms/out", call("silent::halved.out", x=varied(3), out=varied(0))),
    ("forms/out-rejects", call("silent::halved.out", x=varied(2, 2), out=varied(2, 2))),
    ("forms/foreach", call("silent::_foreach_halved", x=(varied(2), varied(3)))),
    ("contract/after-error", call("silent::grown", x=varied(3))),
]


def assert_script_follows_the_defect(job, case, rule):
    (finding,) = audited(job, case).findings
    assert rule_of(finding) == rule and not excuse_for(finding)
    is_value = not rule.startswith("contract") and not rule.endswith("rejects")
    assert finding.kind == ("wrong-result" if is_value else "mismatch")
    assert (
        finding_from_json(finding_to_json(finding)).outcome.difference == finding.outcome.difference
    )
    script = write_script(finding, "plain", job.operator, job.environment.loads)
    assert fails_as_stated(finding, job.run_script(script, None, False)), script
    mended = f"import os; os.environ['OPFUZZ_PLANTED_DEFECTS'] = ''\n{script}"
    run = job.run_script(mended, None, False)
    assert run.exit_status == 0 or run.stderr.splitlines()[-1].startswith("RuntimeError"), run


def test_every_mistake_has_a_call(planted):
    assert BY_MISTAKE.keys() == mistakes().keys()


def mistakes():
    """Reads the table without loading the library, which this process would keep."""
    text = MISTAKES.read_text()
    table = text[text.index("MISTAKES = ") + len("MISTAKES = ") : text.index("}\n") + 1]
    return ast.literal_eval(table)


@pytest.mark.parametrize("mistake", BY_MISTAKE)
def test_a_mistake_breaks_its_rule_alone_and_its_script_fails_until_it_is_mended(auditor, mistake):
    rule, arguments = BY_MISTAKE[mistake]
    assert_script_follows_the_defect(auditor, Case(mistakes()[mistake], arguments), rule)


@pytest.mark.parametrize(("rule", "case"), SWITCHED, ids=[rule for rule, _ in SWITCHED])
def test_so_does_a_defect_for_each_other_rule(auditor, rule, case):
    if rule == "execution/simd" and auditor.environment.cpu_capability == "DEFAULT":
        pytest.skip("this CPU has only one SIMD level")
    assert_script_follows_the_defect(auditor, case, rule)


def test_an_undeclared_write_is_one_finding_and_no_echo(auditor):
    case = call("silent::cleared", x=varied(3))
    assert [*map(rule_of, audited(auditor, case, inspect=True).findings)] == [
        "inputs/changed-input"
    ]
    (alone,) = audited(auditor, case, check="contract").findings
    assert (rule_of(alone), alone.kind) == ("contract/write", "mismatch")
    assert audited(auditor, case, check="execution").findings == ()


SPARSE_ROW = coo((1, 2), 2, [0, 1], varied(2))
COMPLEX = Tensor("complex128", (3, 2), (Complex(1.0, 2.0), Complex(0.3, -1.0), 1.0, 3.0, 0.5))
TO_THE_ZEROTH = call("pow.Tensor_Tensor", self=listed(0.2), exponent=listed(0.0))
OF_TORCH = [
    ("derivatives/forward", call("logcumsumexp", self=listed(-60.0, 60.0), dim=0)),
    ("derivatives/forward", call("cholesky_inverse", self=full(1.0, 2, 2))),
    ("derivatives/create-graph", call("prod", self=listed(0.0, 0.0, 1e30, 1e30))),
    ("derivatives/double-forward", call("cumprod", self=listed(0.0, 1.0, 4.0), dim=0)),
    ("derivatives/double-backward", TO_THE_ZEROTH),
    ("forms/sparse", call("mul.Tensor", self=SPARSE_ROW, other=varied(4, 2))),
    ("forms/same-tensor", call("aminmax.out", self=varied(3), min=varied(), max=Alias("min"))),
    ("position/tail", call("sgn", self=listed(Complex(0.0, math.inf), dtype="complex64"))),
    ("execution/dispatch-mode", call("linalg_pinv", self=COMPLEX, rcond=1e-12)),
    ("width/wider", call("polygamma", n=1, self=listed(-2.0))),
]  # fmt: skip


@pytest.mark.real_bug
@pytest.mark.parametrize(("rule", "case"), OF_TORCH, ids=[c.operator for _, c in OF_TORCH])
def test_a_bug_of_torch_has_a_script_that_shows_both_numbers(auditor, rule, case):
    (finding,) = audited(auditor, case).findings
    assert rule_of(finding) == rule
    script = write_script(finding, "plain", auditor.operator, Loads())
    run = auditor.run_script(script, None, False)
    assert fails_as_stated(finding, run) and " is not " in run.stderr.splitlines()[-1], script


SYMMETRIC = Tensor("float64", (2, 2), (3.0, 1.0, 1.0, 2.0))
POINTS = Tensor("float32", (40, 7), (9.3, -25.1, 14.7))
GAPPED = Tensor("float32", (3, 3), VARIED, (4, 1))
HUNDRED, INDICES = listed(100, dtype="int8"), listed(1, 2, dtype="int64")
NO_BUGS = {
    "the order of a sum": call("mv", self=varied(2, 2**16), vec=varied(2**16)),
    "rounding in a batch": call("conv2d", input=varied(2, 4, 8, 8), weight=varied(3, 4, 3, 3)),
    "rounding in a vector": call("angle", self=replace(COMPLEX, dtype="complex64")),
    "a result near overflow": call("sinh", self=full(89.2, 64)),
    "an intermediate that overflows": call("linalg_vector_norm", self=full(1e20, 2)),
    "an undefined cast": call("_to_copy", self=listed(math.inf, 3e9), dtype=Constant("int32")),
    "a less exact formula": call("cdist", x1=POINTS, x2=POINTS),
    "a partial overlap": call("add_.Tensor", self=GAPPED, other=Alias("self", "transposed")),
    "a symmetric gradient": call("linalg_cholesky", self=SYMMETRIC),
    "a symmetric gradient that is passed on": call("silent::factor", x=SYMMETRIC),
    "an expanded input": call("mv", self=varied(1, 2), vec=Tensor("float32", (2,), (1.0,), (0,))),
    "a conjugate gradient": call("mul.Scalar", self=COMPLEX, other=Complex(0.0, 2.0)),
    "a norm at zero": call("linalg_vector_norm", self=full(0.0, 2)),
    "its square": call("silent::squared_norm", x=full(0.0, 2)),
    "a kink": call("relu", self=listed(0.0, 1.0)),
    "a saw with fine teeth": call("remainder.Tensor", self=listed(1.0), other=listed(1.5e-05)),
    "a tie of three": call("median", self=full(1.0, 3)),
    "a straight-through gradient": call("silent::rounded", x=varied(3)),
    "a padding row": call("embedding", weight=varied(3, 2), indices=INDICES, padding_idx=1),
    "a result that does not fit": call("add.Tensor", self=HUNDRED, other=HUNDRED),
    "an inherited wrap-around": call("silent::midpoint", a=HUNDRED, b=HUNDRED),
    "an operator about positions": call("silent::numbered", x=varied(5)),
    "one with padding at its end": call("silent::shifted", x=varied(5)),
    "rows that depend on each other": call("silent::running", x=varied(6, 2)),
    "torch's random numbers": call("silent::noisy", x=varied(5)),
    "Python's random numbers": call("silent::shaken", x=varied(5)),
}  # fmt: skip


@pytest.mark.parametrize("name", NO_BUGS)
def test_rounding_conventions_and_documented_limits_are_no_findings(auditor, name):
    verdict = audited(auditor, NO_BUGS[name])
    assert verdict.outcome.ending == "returned"
    assert [*map(sentence, verdict.findings)] == []


def test_a_result_that_is_rounded_to_float32_on_the_way_has_no_wrong_gradient(auditor):
    # For some gains, each short step moves the result by the same few roundings.
    for gain in range(120, 145):
        case = call("silent::in_float32", x=listed(0.3, dtype="float64"), gain=gain / 100)
        assert [*map(sentence, audited(auditor, case, check="derivatives").findings)] == []


def test_a_fake_kernel_may_be_stricter_than_the_real_one_only_for_a_private_operator(auditor):
    public, private = (
        audited(auditor, call(f"silent::{name}", x=varied(2, 2)), check="contract").findings
        for name in ("trusting", "_trusting")
    )
    assert [*map(rule_of, public)] == ["contract/fake-rejects"] and not private


def whole(*values):
    return listed(*values, dtype="int64")


ONE, ZERO, NAN = listed(1.0), listed(0.0), listed(math.nan)
REPEATED = coo((1,), 1, [0, 0], listed(-1.8))
STORED_IN_PART = compressed("sparse_csr", (1, 2), (1, 1), [0], ONE)
LOSS = {"grad_output": ONE, "self": ZERO, "target": ZERO, "reduction": 0}
TAU = tuple(Complex(a / 155, b / 155) for a, b in ((27, 111), (111.5, 63), (69.5, 105)))
# Each with the check that must not object to it.
EXCUSED = {
    "the edge of an overflow": ("execution", call(
        "kaiser_window.beta", window_length=32768, periodic=True, beta=100.0,
        dtype=Constant("float16"))),
    "a tail that threads or SIMD move": ("execution", call(
        "_add_relu.Scalar", self=full(math.nan, 2**16 + 100), other=0)),
    "rows that are sorted": ("position", call("msort", self=Tensor("float32", (2, 1), (0., -1.)))),
    "unstored zeros": ("forms", call("fill_.Scalar", self=STORED_IN_PART, value=1.0)),
    "a cast of repeated entries": ("forms", call("_cast_Short", self=REPEATED)),
    "a strided tensor given twice": ("forms", call(
        "_log_softmax.out", self=Tensor("float32", (2, 2), (0.0, 1.0), (1, 2)), dim=0,
        half_to_float=False, out=Alias("self"))),
    "a negative eps": ("decompositions", call(
        "logit_backward", grad_output=ZERO, self=listed(-1.0), eps=-1.0)),
    "a call that its forward rejects": ("decompositions", call(
        "mse_loss_backward", grad_output=whole(1), self=whole(2**63 - 1), target=whole(0),
        reduction=0)),
    "a gradient of another shape": ("decompositions", call(
        "binary_cross_entropy_backward", grad_output=varied(2, 1), self=full(0.5, 2, 2),
        target=full(0.0, 2, 2))),
    "a backward at a kink": ("decompositions", call("smooth_l1_loss_backward", **LOSS, beta=0.0)),
    "a backward at NaN": ("decompositions", call(
        "smooth_l1_loss_backward", **LOSS | {"self": NAN}, beta=0.0)),
    "a saved result that is made up": ("width", call(
        "log_sigmoid_backward", grad_output=listed(1e8), self=listed(-1.0), buffer=listed(-1e6))),
    "a wide result that is only rounding": ("width", call(
        "instance_norm", input=row(-1.3e23), weight=None, bias=None, running_mean=None,
        running_var=None, use_input_stats=True, momentum=0.0, eps=0.5, cudnn_enabled=False)),
    "a less exact gradient": ("derivatives", call(
        "ormqr", self=full(Complex(-3.0, -3.0), 1, 5, 3, dtype="complex64"),
        input2=Tensor("complex64", (1, 3), TAU), input3=full(1.0, 1, 5, 2, dtype="complex64"),
        transpose=True)),
    "a number that rounds to it": ("width", call("ne.Scalar", self=listed(0.1), other=0.1)),
    "a dtype that no forward had": ("contract", call(
        "_log_softmax_backward_data", grad_output=ZERO, output=ZERO, dim=0,
        input_dtype=Constant("int64"))),
    "statistics of another length, for no rows": ("contract", call(
        "_native_batch_norm_legit", input=full(0.0, 0, 1), weight=None, bias=None,
        running_mean=ZERO, running_var=full(0.0, 2), training=False, momentum=0.0, eps=0.0)),
    "a singular reflector": ("derivatives", call("orgqr", self=full(0.0, 1, 1), input2=ONE)),
    "a function of steps": ("derivatives", call("nextafter", self=ZERO, other=ZERO)),
    "an input that is reshaped": ("contiguous", call(
        "slow_conv_transpose2d", self=Tensor("float32", (1, 2, 2), (0.0,), (4, 1, 2)),
        weight=full(0.0, 1, 1, 1, 1), kernel_size=(1, 1))),
}  # fmt: skip


@pytest.mark.parametrize("name", EXCUSED)
def test_senseless_calls_and_echoes_of_another_rule_are_no_findings(auditor, name):
    check, case = EXCUSED[name]
    verdict = audited(auditor, case, check=check, inspect=True)
    assert verdict.outcome.ending == "returned"
    assert [*map(sentence, verdict.findings)] == []


@pytest.mark.parametrize(
    ("arguments", "is_sound"),
    [
        ({"data": varied(5, 2), "batch_sizes": whole(2, 2, 1)}, True),
        ({"data": varied(5, 2), "batch_sizes": whole(2, 2)}, False),
        ({"batch_sizes": whole(1, 2)}, False),
        ({"batch_sizes": whole(1, 0)}, False),
        ({"batch_sizes": full(1, 2, 2, dtype="int64")}, False),
        ({"offsets": Tensor("int64", (2,), (0, -1, 3), (2,)), "lengths": None}, True),
        ({"offsets": whole(2, 1)}, False),
        ({"lengths": whole(-1)}, False),
        ({"lengths": ONE}, False),
        ({"lengths": whole(1), "offsets": whole(0, 1)}, False),
        ({"input_lengths": (2, 2), "target_lengths": (1,)}, False),
    ],
)
def test_lengths_of_torchs_operators_have_to_be_well_formed(arguments, is_sound):
    assert is_auditable(Case("aten::f", arguments), on_cpu=True) == is_sound
    assert is_auditable(Case("mine::f", arguments), on_cpu=True)


@pytest.mark.real_bug
def test_a_backward_that_could_follow_its_forward_still_counts(auditor):
    case = call("hardtanh_backward", grad_output=ONE, self=NAN, min_val=0, max_val=1)
    assert [*map(rule_of, audited(auditor, case).findings)] == ["position/tail"]


@pytest.mark.real_bug
def test_backward_answers_for_a_second_derivative_that_both_modes_get_wrong(auditor):
    case, rules = call("sinc", self=ZERO), ("double-backward", "double-forward")
    verdicts = (audited(auditor, case, check="derivatives", rule=rule) for rule in rules)
    assert [len(verdict.findings) for verdict in verdicts] == [1, 0]


@pytest.mark.real_bug
def test_a_strided_out_has_one_bucket_under_both_checks(auditor):
    out = Tensor("float32", (1, 2), (0.0,), (6, 3))
    case = call("_log_softmax.out", self=varied(1, 2), dim=1, half_to_float=False, out=out)
    (finding,) = audited(auditor, case, check="forms").findings
    assert "contiguous/value" in map(rule_of, rule_twins(finding, auditor))


@pytest.mark.real_bug
def test_wrappers_of_one_write_are_joined_before_their_cause_is_known(auditor, store):
    weight = full(1e9, 1, 1)
    cases = (
        call("_saturate_weight_to_fp16", weight=weight),
        call("quantized::linear_prepack_fp16", W=weight),
        call("fbgemm_pack_gemm_matrix_fp16", input=weight),
        call("_quantized::wrapped_fbgemm_pack_gemm_matrix_fp16", W=weight),
    )
    found = (audited(auditor, case, check="inputs", inspect=True).findings[0] for case in cases)
    buckets = [record(store, finding).bucket for finding in found]
    for bucket in buckets:
        join_shared_code(store, bucket)
    first, second, third, fourth = map(store.resolve, buckets)
    assert first == second != third == fourth


@pytest.mark.real_bug
def test_a_composite_passes_a_fault_on_to_the_bucket_of_its_kernel(auditor):
    distance = call("pairwise_distance", x1=row(4.0, 1.0), x2=row(0.0, 0.0), p=90.0)
    norm = call("linalg_vector_norm", self=listed(5.0, 2.0, dtype="bfloat16"), ord=80)
    (outer,), (inner,) = (audited(auditor, case).findings for case in (distance, norm))
    assert signature(outer) == signature(inner) == "v2 width/wider cpu aten: vector_norm"
    assert sentence(outer).endswith("It comes from aten::linalg_vector_norm.")


@pytest.mark.real_bug
def test_forward_formulas_that_hold_one_by_product_constant_share_a_bucket(auditor):
    matrix = Tensor("float64", (2, 2), VARIED[:4])
    cases = call("_linalg_slogdet", A=matrix), call("_linalg_solve_ex", A=matrix, B=matrix)
    verdicts = (audited(auditor, one, check="derivatives", rule="double-forward") for one in cases)
    first, second = (signature(verdict.findings[0]) for verdict in verdicts)
    assert first == second


@pytest.mark.real_bug
def test_a_fault_that_a_users_operator_inherits_is_torchs(auditor):
    arguments = {"a": listed(-128, dtype="int8"), "b": listed(6, dtype="int8")}
    (finding,) = audited(auditor, Case("silent::wrapped_gcd", arguments)).findings
    assert excuse_for(finding).name == "passed-on"


@pytest.mark.real_bug
def test_a_third_opinion_counts_only_where_both_sides_agree_in_double_precision(auditor):
    (overflowing,) = audited(auditor, call("fmod.Scalar", self=listed(3e38), other=0.25)).findings
    assert sentence(overflowing).endswith("Double precision gives 0, so the first is wrong.")
    (always,) = audited(
        auditor, Case("mistakes::scale_shift", BY_MISTAKE["wrong_tail"][1])
    ).findings
    assert "wrong" not in sentence(always)


def test_a_rule_that_says_nothing_is_no_pass_in_a_rerun(auditor):
    case = call("mistakes::total", self=varied(3, dtype="float64"))
    verdict = audited(auditor, case, check="width", rule="wider")
    assert verdict.findings == () and verdict.outcome.unjudged


def test_minimizing_keeps_the_zero_that_matters(auditor, loaded, store):
    matrix = Tensor("float64", (3, 4), (1.5, 0.0, -2.25, 3.0, 0.5))
    case = call("mistakes::row_products", matrix=matrix)
    view = BucketView(store, triage_in(store, loaded, auditor, case, audit=True))
    smallest = view.finding.case.args["matrix"]
    assert view.bucket.verified and smallest.numel <= 2 and 0 in smallest.values


def test_a_stored_relation_cannot_put_code_into_a_script(auditor):
    (finding,) = audited(auditor, SWITCHED[3][1]).findings
    for part in ("silent::halved", '"names":["x"]'):
        text = finding_to_json(finding)
        start = text.index('"relation"')
        forged = text[:start] + text[start:].replace(
            part, part.replace("x", "x)").replace("d", "d()")
        )
        assert forged != text
        with pytest.raises(InputError, match="malformed"):
            finding_from_json(forged)
