"""Scripts, tests and libraries as people write them, with PyPI's torch."""

import re
import subprocess
import sys
import textwrap

import pytest

SIMULATED = "--device", "cudasim"
SCALE = """extern "C" __global__ void scale(float* x, int n) {
  int i = threadIdx.x;
  if (n < 0)
    for (int j = 0; j < i; j++) x[j] = 0;
  if (i <= n) x[i] *= 2;
}
"""
LAUNCHER = (
    SCALE
    + """extern "C" __global__ void idle(float* x) { *x = 0; }
extern "C" void launch(float* x, int n, int threads) { scale<<<1, threads>>>(x, n); }
"""
)
CMAKE = """cmake_minimum_required(VERSION 3.18)
project(scale CUDA)
add_library(scale SHARED scale.cu)
"""
CALLS = """import ctypes, torch
def scaled(count, threads):
    x = torch.ones(count, device="cuda") + 1
    ctypes.CDLL("./libscale.so").launch(ctypes.c_void_p(x.data_ptr()), count, threads)
    return x
"""


def write(opfuzz, name, text):
    (opfuzz.folder / name).write_text(textwrap.dedent(text))
    return name


def build(opfuzz, toolkit, *flags):
    source, runtime = write(opfuzz, "scale.cu", LAUNCHER), f"-L{toolkit['CUDA_HOME']}/lib"
    command = ["nvcc", "-shared", "-Xcompiler=-fPIC", runtime, *flags, source, "-o", "libscale.so"]
    subprocess.run(command, cwd=opfuzz.folder, env=toolkit, check=True)


def test_torchs_operators_give_real_values(opfuzz):
    script = """
        import torch
        import torch.nn.functional as F
        def compute(x, index):
            x = x.clone().requires_grad_()
            y = F.layer_norm(x.t().contiguous() * 2 + 1, [4]).pow(3)
            y.sum().backward()
            z = torch.zeros_like(x)
            z[index, 1:3] = 7
            torch.add(z, x.detach(), alpha=2, out=z)
            z.fmod_(4.5)
            made = torch.arange(5, device=x.device) * 2.5, z.half().max(1), x[x > 0], x @ x.t()
            return y, x.grad, z, *made, torch.linalg.inv(x[:, :4]), torch.cat([z, z]).cumsum(0)
        arguments = torch.randn(4, 5, generator=torch.manual_seed(0)), torch.tensor([0, 2])
        on_device = compute(*(one.cuda() for one in arguments))
        on_cpu = compute(*arguments)
        torch.testing.assert_close(on_device, on_cpu, check_device=False, atol=1e-3, rtol=1e-3)
        draws = [torch.rand(3, device="cuda").tolist() for _ in range(2)]
        torch.manual_seed(0)
        assert draws[0] != draws[1] and draws[0] == torch.rand(3, device="cuda").tolist()
    """
    opfuzz("replay", *SIMULATED, write(opfuzz, "values.py", script))


def test_a_kernel_that_is_compiled_at_run_time_is_checked_with_its_lines(opfuzz, toolkit):
    script = f"""
        import torch
        kernel = torch.cuda._compile_kernel({SCALE!r}, "scale")
        x = torch.empty(8, device="cuda")
        x[:4] = 1
        kernel(grid=(1, 1, 1), block=(4, 1, 1), args=[x, 4])
        assert x[:4].sum().item() == 8
        print("so far", x.sum().item() is not None)
    """
    said = opfuzz("replay", *SIMULATED, write(opfuzz, "jit.py", script), status=1, env=toolkit)
    assert "so far True" in said.stdout and said.stderr.count("cudasim: unwritten") == 1
    assert re.search(r"cudasim: +at \S+\.cu:\d+", said.stderr)


def test_under_pytest_a_fault_fails_its_own_test_and_lines_are_counted(opfuzz, toolkit):
    write(opfuzz, "scale.cu", LAUNCHER), write(opfuzz, "CMakeLists.txt", CMAKE)
    settings = "ARCHITECTURES=80-virtual", "RUNTIME_LIBRARY=Shared", "FLAGS=-lineinfo"
    configure = ["cmake", "-B", ".", *(f"-DCMAKE_CUDA_{one}" for one in settings)]
    link = 'ln -sf libcudart.so.13 "$CUDA_HOME/lib/libcudart.so"'
    for command in (["bash", "-c", link], configure, ["cmake", "--build", "."]):
        subprocess.run(command, cwd=opfuzz.folder, env=toolkit, check=True, capture_output=True)
    tests = """
        def test_overrun(): scaled(4, 5)
        def test_sound(): assert scaled(4, 4).tolist() == [4] * 4
        def test_with_no_cpu_kernel():
            gates = torch.ones(1, 3).cuda()
            torch.ops.aten._thnn_fused_gru_cell(gates, gates, gates[:, :1])
    """
    write(opfuzz, "test_scale.py", CALLS + textwrap.dedent(tests))
    said = opfuzz("replay", *SIMULATED, "--lcov=k.info", "--", "pytest", "-q", status=1)
    assert "1 failed, 1 passed, 1 skipped" in said.stdout
    assert "FAILED test_scale.py::test_overrun" in said.stdout and "scale.cu:5" in said.stdout
    assert "with their launches: scale (2)\nNever launched: idle\n" in said.stderr
    assert "never reached: 4, 7" in said.stderr and "only one way: 3" in said.stderr
    lcov = (opfuzz.folder / "k.info").read_text().split("\n")
    assert {f"SF:{opfuzz.folder}/scale.cu", "FNDA:0,idle", "DA:4,0", "DA:2,2"} <= {*lcov}


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["-arch=compute_80"], "-cudart shared"),
        (["-gencode=arch=compute_80,code=sm_80", "-cudart=none", "-l:libcudart.so.13"], "+PTX"),
    ],
)
def test_a_library_that_cannot_run_gets_one_line_with_its_flag(opfuzz, toolkit, flags, advice):
    build(opfuzz, toolkit, *flags)
    script = write(opfuzz, "use.py", CALLS + "scaled(4, 4)")
    said = opfuzz("replay", *SIMULATED, script, status=3).stderr
    assert len([line for line in said.split("\n") if advice in line and "libscale.so" in line]) == 1


def test_the_fixture_checks_a_triton_function_against_its_reference(opfuzz):
    tests = """
        import torch, triton, triton.language as tl

        @triton.jit
        def kernel(y, x, n, OTHER: tl.constexpr):
            at = tl.arange(0, 8)
            tl.store(y, tl.max(tl.load(x + at, mask=at < n, other=OTHER)))

        def launch(x, other):
            if x.dtype != torch.float32 or x.layout != torch.strided or not 0 < x.numel() <= 8:
                raise ValueError("x must be a dense float32 tensor with 1 to 8 elements")
            with torch.cuda.device_of(x):
                kernel[1,](y := x.new_empty(()), x.contiguous(), x.numel(), other)
            return y

        def faulty(x): return launch(x, 0.0)
        def sound(x): return launch(x, float("-inf"))
        def plain(x): return x.nan_to_num(-torch.inf, torch.inf, -torch.inf).max()

        OPTIONS = dict(seeds=[torch.rand(5)], reference=plain, device="cudasim", calls=1500)
        def test_faulty(opfuzz_check): opfuzz_check(faulty, **OPTIONS)
        def test_sound(opfuzz_check): opfuzz_check(sound, **OPTIONS)
    """
    command = [sys.executable, "-m", "pytest", "-q", write(opfuzz, "test_max.py", tests)]
    said = subprocess.run(command, cwd=opfuzz.folder, capture_output=True, text=True).stdout
    assert "1 failed, 1 passed" in said and "FAILED test_max.py::test_faulty" in said, said
    assert "wrong-result" in said
