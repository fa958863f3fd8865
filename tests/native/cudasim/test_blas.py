"""cuBLAS's checks of its arguments. tests/cuda has its products in every dtype, through torch."""

from ctypes import byref, c_float, c_void_p

import pytest

INVALID_VALUE, EXECUTION_FAILED = 7, 13
ONE, ZERO = byref(c_float(1)), byref(c_float(0))


@pytest.fixture
def handle(gpu):
    made = c_void_p()
    assert gpu.api.cublasCreate_v2(byref(made)) == 0
    return made


def gemm(gpu, handle, c, **changes):
    """Of a 2 by 3 matrix, stored transposed, and a 3 by 1 matrix."""
    a, b = gpu.buffer("f", [1, 2, 3, 4, 5, 6]), gpu.buffer("f", [1, 10, 100])
    given = {"ta": 1, "tb": 0, "m": 2, "n": 1, "k": 3, "alpha": ONE, "a": a, "lda": 3, "b": b}
    given |= {"ldb": 3, "beta": ZERO, "c": c, "ldc": 2}
    return gpu.api.cublasSgemm_v2(handle, *(given | changes).values())


def test_a_product_reads_its_result_only_with_a_beta(gpu, handle):
    c = gpu.buffer("f", [float("nan")] * 2)
    assert (gemm(gpu, handle, c), c.read("f")) == (0, [321, 654])
    assert (gemm(gpu, handle, c, beta=ONE), c.read("f")) == (0, [642, 1308])
    assert (gemm(gpu, handle, c, alpha=ZERO, a=None, beta=ONE), c.read("f")) == (0, [642, 1308])


@pytest.mark.parametrize(
    ("change", "number"),
    [
        ({"ta": 3}, 1),
        ({"m": -1}, 3),
        ({"k": -1}, 5),
        ({"lda": 2}, 8),
        ({"ldb": 0}, 10),
        ({"ldc": 1}, 13),
    ],
)
def test_an_illegal_argument_is_refused_by_its_number(gpu, handle, change, number):
    assert gemm(gpu, handle, gpu.buffer("f", [0, 0]), **change) == INVALID_VALUE
    assert f"parameter number {number} had an illegal value" in gpu.printed


def test_an_operand_that_is_too_short_is_a_fault(gpu, handle):
    assert gemm(gpu, handle, gpu.buffer("f", [0])) == EXECUTION_FAILED
    assert "invalid global write" in gpu.printed and "in cublasSgemm_v2" in gpu.printed


def test_a_negative_step_starts_at_the_far_end(gpu, handle):
    x, y, result = gpu.buffer("f", [1, 2, 3]), gpu.buffer("f", [1, 10, 100]), c_float()
    assert gpu.api.cublasSdot_v2(handle, 3, x, -1, y, 1, byref(result)) == 0
    assert result.value == 123
    assert gpu.api.cublasSgemv_v2(handle, 0, 1, 3, ONE, x, 1, y, 0, ZERO, x, 1) == INVALID_VALUE
