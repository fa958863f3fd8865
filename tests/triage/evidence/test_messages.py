"""The rules that read error messages and device reports."""

import json

import pytest

from helpers import ROOT, floats
from opfuzz._cli.rules_file import read_rules
from opfuzz._generation.repair import read_hints
from opfuzz.worker.fuzzing.feedback import error_key
from optriage.base.errors import InputError
from optriage.case.model import Case
from optriage.evidence.cryptic_rules import Rule, Rules, why_cryptic
from optriage.evidence.device_reports import read_device_report
from optriage.evidence.error_messages import error_site, gist
from optriage.evidence.outcome import Detectors, Outcome, Reference
from optriage.evidence.support_gaps import is_support_gap
from optriage.finding.conflicting_errors import conflict
from optriage.oracle.judging import judge

SHARED = ROOT.parent / "shared"


@pytest.mark.parametrize(
    ("message", "rule"),
    [
        ("RuntimeError: Expected n > 0 to be true, but got false.", "raw-condition"),
        ("IndexError: vector::_M_range_check: __n (which is 2) >= this->size()", "c++-library"),
        ("RuntimeError: cuDNN error: CUDNN_STATUS_BAD_PARAM\nmore", "status-code"),
        ("RuntimeError: could not create a primitive descriptor for the sum", "backend-failure"),
        ("RuntimeError: Cannot access storage of SparseTensorImpl", "internal-names"),
        ("IndexError: tuple index out of range", "python-internals"),
        ("RuntimeError: expected scalar type Half but found Int", "no-subject"),
        ("RuntimeError: weight: expected Float but got Float", "contradiction"),
        ("RuntimeError: unsupported dtype at /build/src/Kernel.cu:12", "says-nothing"),
        ("AssertionError: ", "says-nothing"),
        ("RuntimeError: expected m1 and m2 to have the same dtype: float != c10::Half", None),
        ("RuntimeError: std(): degrees of freedom is <= 0", None),
        ("RuntimeError: invalid padding argument of size 0", None),
        ("NotImplementedError: \"fft\" not implemented for 'Bool'", None),
    ],
)
def test_a_cryptic_message_is_told_from_a_clear_one_with_the_reason(message, rule):
    why = why_cryptic(message)
    assert why is None if rule is None else why.endswith(f"(rule {rule})")


def test_the_labelled_messages_are_classified_well():
    path = SHARED / "error-messages.jsonl"
    if not path.exists():
        pytest.skip("the labelled messages are not part of the repository")
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    flagged = [row["label"] for row in rows if why_cryptic(row["message"])]
    assert flagged.count("cryptic") >= 0.95 * len(flagged)
    assert flagged.count("cryptic") >= 0.75 * sum(row["label"] == "cryptic" for row in rows)


def test_users_add_and_mute_rules(tmp_path):
    path = tmp_path / "rules.toml"
    text = 'mute_rules = ["says-nothing"]\nmute_messages = ["^std::"]\n[[cryptic]]\nname = "mine"\n'
    path.write_text(
        text + 'pattern = "E\\\\d+"\nwhy = "a bare code"\n', "utf-8-sig", newline="\r\n"
    )
    rules = read_rules(path)
    assert rules == Rules((Rule("mine", r"E\d+", "a bare code"),), ("says-nothing",), ("^std::",))
    assert why_cryptic("RuntimeError: kernel gave E17", rules) == "a bare code (rule mine)"
    for muted in ("unknown type", "std::exception"):
        assert why_cryptic(muted)
        assert not why_cryptic(muted, rules)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('mute_rules = ["says-nothin"]', "did you mean says-nothing"),
        ('mute_messages = ["("]', "no regular expression"),
        ("mute = []", "unknown field `mute`"),
        ('[[cryptic]]\nname = "x"', "missing required field `pattern`"),
        ("mute_rules = [", "cannot read rules"),
    ],
)
def test_a_bad_rules_file_is_refused_with_the_cause(tmp_path, text, complaint):
    (tmp_path / "rules.toml").write_text(text)
    with pytest.raises(InputError, match=complaint):
        read_rules(tmp_path / "rules.toml")


def test_one_check_is_one_site_whatever_the_operator_values_or_build():
    first = error_site("RuntimeError: add(): expected float but got 3 at /a/b.cpp:1", "aten::add")
    assert first == error_site("TypeError: mul: expected long int but got -12", "aten::mul.out")
    assert first != error_site("RuntimeError: add(): expected a matrix", "aten::add")


@pytest.mark.parametrize(
    ("message", "is_gap"),
    [
        ("NotImplementedError: The operator 'aten::mm' is not currently implemented for MPS", True),
        ("RuntimeError: \"addmm_cuda\" not implemented for 'Long'", True),
        ("RuntimeError: MPS device does not support mm for non-float inputs", True),
        ("TypeError: the MPS framework doesn't support float64", True),
        ("RuntimeError: unimplemented data type at /x/Blas.mm:377", False),
        ("RuntimeError: invalid padding argument of size 0", False),
    ],
)
def test_a_refusal_is_a_gap_only_if_it_names_what_is_unsupported(message, is_gap):
    assert is_support_gap(message, "aten::mm") is is_gap


CAT = Case("aten::cat", {"tensors": (floats(0, 200), floats(1, 1024)), "dim": -1})
ON_CPU = "Sizes of tensors must match except in dimension 1. Expected size 0 but got size 1"


def test_an_error_that_misstates_an_argument_conflicts():
    found = conflict(CAT, "Sizes of tensors must match except in dimension 0. Got 1 and 0", ON_CPU)
    assert found == ("except in dimension", 0, 1)


@pytest.mark.parametrize(
    ("message", "cpu_message"),
    [
        ("cat: the sizes 0 and 1 differ in dimension 0", ON_CPU),
        ("Sizes of tensors must match except in dimension -1", ON_CPU),
        ("expected a tensor of size 1024", "expected a tensor of size 200"),  # two true faults
    ],
)
def test_other_wording_or_another_true_fact_is_no_conflict(message, cpu_message):
    assert conflict(CAT, message, cpu_message) is None


@pytest.mark.parametrize(
    ("text", "reading"),
    [
        (
            "========= Invalid __global__ write of size 8 bytes\n"
            "=========     at void at::native::<unnamed>::fill<float>(T1 *, long)+0x40 in f.cu:9\n",
            ("bad-access", "at::native::fill", "write"),
        ),
        (
            "[CUDA_KERNEL_ASSERT] /a/Index.cu:7: f: block: [0,0,0], thread: [3,0,0]: "
            "Assertion failed: `i < 40`: too far",
            ("assert", "Index.cu: i < N", None),
        ),
        (
            "/AppleInternal/Library/BuildRoots/1f/MPSGemm.mm:88: failed assertion `rank 5 > 4'",
            ("failure", "MPSGemm.mm: rank N > N", None),
        ),
        ("CUDA error: an illegal memory access was encountered", ("bad-access", "", None)),
        ("Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.", None),
        ("========= ERROR SUMMARY: 0 errors", None),
    ],
)
def test_device_reports_are_read(text, reading):
    report = read_device_report(text)
    assert (report and (report.fault, report.site, report.access)) == reading


FAULT_OF_LABEL = {
    **dict.fromkeys(("device_oob_read", "device_oob_write", "illegal_address"), "bad-access"),
    **dict.fromkeys(("mps_mlir_error", "nsexception", "command_buffer_error"), "failure"),
    "device_assert": "assert",
    "uninitialized_read": "uninitialized",
    "shared_memory_race": "race",
    **dict.fromkeys(("cryptic_error", "device_unusable", "launch_error", "segv"), None),
}


def test_public_logs_are_read_as_labelled():
    if not (SHARED / "logs").exists():
        pytest.skip("the public logs are not part of the repository")
    rows = map(json.loads, (SHARED / "logs" / "index.jsonl").read_text().splitlines())
    for row in (row for row in rows if row["kind"] in FAULT_OF_LABEL):
        report = read_device_report((SHARED / "logs" / row["file"]).read_text())
        assert (report and report.fault) == FAULT_OF_LABEL[row["kind"]], row["file"]
        if row["tool"].startswith("compute-sanitizer"):
            assert report.site.endswith(row["kernel"]), row["file"]


def test_the_stable_abis_locations_are_no_part_of_what_a_check_says():
    def raised(function, line, text):
        return f"RuntimeError: {function}, /{'long/' * 40}kernel.cpp:{line}, {text}"

    first, second, other = raised("f", 10, ""), raised("f", 11, ""), raised("g", 90, "")
    assert error_key(first) != error_key(second) and "says-nothing" in why_cryptic(first, Rules())
    assert error_site(first, "m::f") == error_site(second, "m::f") != error_site(other, "m::f")
    assert gist(raised("f", 12, "x must be 2D")) == "x must be 2D"
    assert gist("RuntimeError: no good (originally from call() at /a/b.h, line 3)") == "no good"


@pytest.mark.parametrize(
    ("template", "parts"),
    [
        ("Cannot access storage of {}TensorImpl", ("Opaque", "Sparse")),
        ("expand({}, size=[1]): too few sizes", ("torch.cuda.HalfTensor", "CUDABFloat16Type")),
        ("[F{} 13:10:19.28 Sgd.cu:220] Check failed: momentum > 0", ("0101", "1227")),
    ],
)
def test_a_tensors_class_and_the_date_are_no_part_of_a_check(template, parts):
    assert len({error_site(template.format(part), "m::f") for part in parts}) == 1


def test_hints_come_from_a_missing_dimension_and_a_shape_with_letters():
    assert 3 in read_hints("Dimension out of range (expected to be in [-2, 1], but got 2)").ranks
    assert read_hints("boxes must be [N, 4], see f(a, b)").shapes == ((1, 4),)


def verdict_on(message, cpu_error=None):
    """Judges a device's error, or its acceptance, as a campaign does."""
    ending = "raised" if message else "returned"
    outcome = Outcome(ending, message=message).having(Reference(cpu_error, True))
    finding = judge((Case("aten::mm", {}),), "mps", Detectors(), outcome).finding
    if finding:
        return finding.kind
    return "gap" if is_support_gap(message, "aten::mm") else None


@pytest.mark.parametrize(
    ("message", "verdict"),
    [
        # Features
        ("ConvTranspose 3D with BF16 or FP16 types is not supported on MPS", "gap"),
        ("LSTM with projections is not currently supported with MPS.", "gap"),
        ("only strided tensors are supported on MPS", "gap"),
        ("linalg.lu_factor(): MPS doesn't allow pivot == False.", "gap"),
        ("Only fp32, half & bf16 supported at the moment", "gap"),
        # Limits
        ("Output channels > 65536 not supported at the MPS device.", "gap"),
        ("gather: tensor rank 17 exceeds Metal max of 16", "gap"),
        ("input tensor must fit into 32-bit index math", "gap"),
        ("CUDA Tensors cannot have more than 25 dimensions", "gap"),
        ("MPS supports tensors with dimensions <= 16, but got 17.", "gap"),
        # The machine
        ("sparse_mm: CUDA Float16 requires compute capability >= 53 (current: 52)", "gap"),
        ("Failed to find C compiler. Please specify via CC environment variable.", "gap"),
        ("CUDA error: no kernel image is available for execution on the device", "gap"),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", None),
        ("Invalid buffer size: 64.00 GiB", None),
        # Refusals that do not say what is refused
        ("CUDA error: operation not supported when calling `f(handle, a_ptr)`", "cryptic-error"),
        ("Unsupported data type", "cryptic-error"),
        ('false INTERNAL ASSERT FAILED at "/a_b/C.mm":6, please report a bug to PyTorch. '
         "Unsupported type", "internal-assert"),
        # Internals
        ("Failed to created pipeline state object, error: none", "cryptic-error"),
        ("linalg_qr: MPS kernel failed with error code 2", "cryptic-error"),
        ("Got CUTLASS error: Error Misaligned Operand", "cryptic-error"),
        ("cutlassB: no kernel found to launch!", "cryptic-error"),
        ("at::cuda::blas::gemm<float> argument lda must be positive", "cryptic-error"),
        ("Should never be called", "cryptic-error"),
        # Checks that the CPU does not make
        ("Input, index and src must have same rank", "mismatch"),
        ("grad_input must be contiguous", "mismatch"),
        ("index_select(): Index to scalar can have only 1 value, got 2 value(s)", "mismatch"),
        ("cuDNN varlen attention requires cum_seq_k unless a block_table is given.", "mismatch"),
    ],
)  # fmt: skip
def test_a_devices_refusal_of_a_valid_call_has_the_verdict_of_its_sort(message, verdict):
    assert verdict_on(f"RuntimeError: {message}") == verdict


def test_a_device_has_to_copy_the_cpus_rules_but_not_its_missing_kernels():
    assert verdict_on("", "RuntimeError: negative padding is not supported") == "mismatch"
    assert verdict_on("", "NotImplementedError: \"mm\" not implemented for 'Bool'") is None


def test_what_the_machine_lacks_is_no_finding_where_the_cpu_has_no_kernel_either():
    outcome = Outcome("raised", message="RuntimeError: CUDA error: no kernel image is available")
    assert judge((Case("mine::f", {}),), "cuda", Detectors(), outcome).finding is None
