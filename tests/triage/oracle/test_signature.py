import math

import pytest
from msgspec.structs import replace

from helpers import aten, crash, floats
from optriage.case.model import Case, Tensor
from optriage.case.sparse import sparse_like
from optriage.evidence.cpp_names import leading_name, simplify
from optriage.evidence.outcome import DeviceReport, Frame
from optriage.oracle.judging import excuse_for
from optriage.oracle.signature import signature


@pytest.mark.parametrize(
    ("symbol", "function", "owners"),
    [
        (
            "void at::native::(anonymous namespace)::f<float, 2>(float*) [clone .isra.0]",
            "at::native::f",
            (),
        ),
        (
            "at::native::AVX2::f(at::Tensor const&)::{lambda()#1}::operator()() const",
            "at::native::f",
            (),
        ),
        (
            "std::vector<long, std::allocator<long> >::operator[](unsigned long)",
            "std::vector::operator",
            (),
        ),
        ("bool c10::operator< <float>(c10::Half, float)", "c10::operator", ()),
        (
            "void c10::function_ref<void (char**)>::callback_fn<at::native::g<double>(int)"
            "::{lambda()#2}::operator()() const::{lambda(char**)#1}>(long, char**)",
            "c10::function_ref::callback_fn",
            ("at::native::g",),
        ),
    ],
)
def test_symbols_lose_what_varies_with_dtype_and_build(symbol, function, owners):
    assert simplify(symbol) == (function, owners)


def test_a_symbol_too_long_to_demangle_keeps_its_name():
    assert (
        leading_name("_ZZN2at6native12_GLOBAL__N_1L4poolIfEEvRKNS_6TensorE") == "at::native::pool"
    )


def test_one_bug_has_one_signature():
    first = crash("at::native::pool", "at::native::pool_cpu", address=16)
    for same in (
        crash("at::native::pool_out", "at::_ops::pool::call", operator="aten::f.out", address=99),
        crash("c10::ArrayRef::at", "at::native::copy_", "at::native::pool", "at::native::other"),
        crash("cblas_sgemm", "mkl_blas_sgemm", "at::native::cpublas::gemm", "at::native::pool"),
        crash("at::native::pool", kind="memory", operator="aten::g"),
    ):
        assert signature(same) == signature(first)


def test_different_bugs_have_different_signatures():
    def in_loop(kernel):
        frame = Frame("c10::function_ref::callback_fn", "libtorch_cpu.so", 0, (kernel,))
        return crash(frames=(frame, Frame("at::native::op", "libtorch_cpu.so")))

    findings = [
        in_loop("at::native::a"),
        in_loop("at::native::b"),
        crash("::static_kernel"),
        crash("at::native::a", kind="hang"),
        replace(crash("at::native::a"), device="cuda:0"),
        crash(operator="aten::f"),
        crash(operator="aten::g"),
    ]
    assert len(set(map(signature, findings))) == len(findings)


def test_without_frames_the_masked_message_decides():
    def aborted(message, operator):
        return signature(crash(signal="SIGABRT", message=message, operator=operator))

    first = aborted("bad size [2, 3] of Float at 0x7f12", "aten::f")
    assert first == aborted("noise\nbad size [-7] of Long at 0xab", "aten::f_.Tensor")
    assert first != aborted("bad stride [2, 3] of Float at 0x7f12", "aten::f")


def test_a_recursion_has_one_signature_wherever_the_stack_ends():
    cycle = ["lib::even", "lib::odd"] * 10
    ends = (cycle, cycle[1:], ["lib::leaf", *cycle])
    assert len({signature(crash(*end, library="x.so", stack_overflow=True)) for end in ends}) == 1


def test_an_assert_is_known_by_its_file_and_check():
    def failed(condition, place, text):
        message = (
            f'RuntimeError: {condition} INTERNAL ASSERT FAILED at "{place}, '
            f"please report a bug to PyTorch. {text}"
        )
        return signature(crash(kind="internal-assert", message=message))

    assert failed("n > 0", '/a/X.cpp":1', "n is 0") == failed("n > 0", '/b/X.cpp":9', "n is -1")
    assert failed("n > 0", 'X.cpp":1', "") != failed("m > 0", 'X.cpp":1', "")
    assert failed("false", 'X.cpp":1', "Bad type: bool") == failed(
        "false", 'X.cpp":1', "Bad type: x"
    )
    assert failed("false", 'X.cpp":1', "Bad type") != failed("false", 'X.cpp":2', "Bad mode")


SOUND = sparse_like("sparse_coo", (2,), "float32", 1)
BROKEN = replace(SOUND, indices=(Tensor("int64", (1, 1), (2,)),))


@pytest.mark.parametrize(
    ("operator", "value", "reason"),
    [
        ("aten::_unsafe_index.Tensor", floats(1), "_unsafe"),
        ("aten::linalg_eig", floats(1, values=(math.nan,)), "NaN"),
        ("aten::mm", BROKEN, "invariants"),
        ("aten::unsafe_split.Tensor", floats(1), None),
        ("aten::linalg_eig", floats(1, values=(1.0, math.nan)), None),  # the NaN is not used
        ("aten::histc", floats(1, values=(math.nan,)), None),
        ("aten::mm", SOUND, None),
    ],
)
def test_only_documented_misuse_is_expected(operator, value, reason):
    real = crash("at::native::f")
    finding = replace(real, cases=(Case(operator, {"self": value}),))
    assert reason in excuse_for(finding).reason if reason else excuse_for(finding) is None
    assert (signature(finding) == signature(real)) == (reason is None)


def test_a_generic_device_loop_does_not_join_operators():
    def in_kernel(kernel, operator):
        report = DeviceReport("memcheck", "bad-access", f"at::native::{kernel}", "")
        return signature(crash(operator=operator, kind="memory", report=report))

    assert in_kernel("renorm_kernel", "aten::a") == in_kernel("renorm_kernel", "aten::b")
    assert in_kernel("elementwise_kernel", "aten::a") != in_kernel("elementwise_kernel", "aten::b")


@pytest.mark.parametrize("library", ["core_with_libfuzzer.cpython-311.so", "libc10_cuda.so"])
def test_plumbing_is_no_site(library):
    assert "plumbing" not in signature(crash("some::plumbing", library=library))


def test_an_assert_that_quotes_an_argument_is_one_bucket():
    def failing(name):
        message = f'false INTERNAL ASSERT FAILED at "a/B.cpp":7, {name}: bad'
        finding = crash(kind="internal-assert", ending="raised", message=message)
        return replace(finding, cases=(aten("check", api_name=name),))

    assert signature(failing("linalg.inv")) == signature(failing("linalg.svd"))
