"""Times how soon `--changed` finds a defect that one commit plants in one of many operators.

python benchmarks/changed_code.py [--operators 120] [--debug] [--time 30] [--jobs 2]
"""

import argparse
import importlib.util
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_HEAD = """\
#include <ATen/core/Tensor.h>
#include <torch/library.h>

namespace {
"""
# The helper is inlined, and only one value of `mode` leads to it.
_OPERATOR = """
inline float window_{n}(const float* data, int64_t size, int64_t start, int64_t width) {{
  TORCH_CHECK(start >= 0 && start < size && width > 0, "window_{n}: no such window");
  TORCH_CHECK(width <= size - start, "window_{n}: the window ends past the input");
  float sum = {n};
  for (int64_t i = 0; i < width; i++) sum += data[start + i];
  return sum;
}}

at::Tensor op_{n}(const at::Tensor& x, int64_t start, int64_t width, int64_t mode) {{
  TORCH_CHECK(x.layout() == at::kStrided && !x.is_nested(), "x has to be a dense tensor");
  TORCH_CHECK(x.dim() == 1 && x.scalar_type() == at::kFloat, "x has to be a float32 vector");
  at::Tensor dense = x.contiguous();
  float sum = mode == 2 ? window_{n}(dense.data_ptr<float>(), dense.numel(), start, width) : 0;
  return dense.new_full({{1}}, sum);
}}
"""
_SCHEMA = "(Tensor x, int start, int width, int mode) -> Tensor"


def source(operators: int) -> str:
    numbers = range(operators)
    definitions = "".join(f'  m.def("op_{n}{_SCHEMA}");\n' for n in numbers)
    kernels = "".join(f'  m.impl("op_{n}", op_{n});\n' for n in numbers)
    return (
        f"{_HEAD}{''.join(_OPERATOR.format(n=n) for n in numbers)}\n}}\n\n"
        f"TORCH_LIBRARY(many, m) {{\n{definitions}}}\n\n"
        f"TORCH_LIBRARY_IMPL(many, CPU, m) {{\n{kernels}}}\n"
    )


def make_checkout(folder: Path, operators: int, debug: bool) -> int:
    """Commits the extension and then its defect, and builds it. Returns the operator's number."""
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org"]
    subprocess.run([*git, "init", "--quiet"], cwd=folder, check=True)
    sound, victim = source(operators), operators * 2 // 3
    check = f'width <= size - start, "window_{victim}:'
    for text in (sound, sound.replace(check, check.replace("start", "start + 1"))):
        (folder / "many.cpp").write_text(text)
        subprocess.run([*git, "add", "many.cpp"], cwd=folder, check=True)
        subprocess.run([*git, "commit", "--quiet", "-m", "Work"], cwd=folder, check=True)
    spec = importlib.util.find_spec("torch")
    assert spec and spec.origin
    torch = Path(spec.origin).parent
    command = [
        "c++", "-std=c++20", "-O2", "-shared", "-fPIC", *["-g1"] * debug, f"-I{torch}/include",
        "many.cpp", "-o", "libmany.so", f"-L{torch}/lib", "-lc10", "-ltorch_cpu",
    ]  # fmt: skip
    subprocess.run(command, cwd=folder, check=True)
    return victim


def seconds_to_find(folder: Path, victim: int, flags: list[str]) -> float | None:
    """Counts from the start of the command to the first memory fault, if that is the victim's."""
    opfuzz, started, found = [sys.executable, "-m", "opfuzz"], time.monotonic(), None
    command = [*opfuzz, "run", "--load", "./libmany.so", "--changed", "HEAD~1", *flags]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as run:
        for line in run.stderr or ():
            print(line, end="", file=sys.stderr)
            if found is None and line.startswith("found") and "  memory  " in line:
                found = time.monotonic() - started
    listed = subprocess.run([*opfuzz, "list", "--json"], cwd=folder, capture_output=True).stdout
    blamed = {op for b in json.loads(listed) if b["kind"] == "memory" for op in b["operators"]}
    return found if blamed == {f"many::op_{victim}"} else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operators", type=int, default=120)
    parser.add_argument("--debug", action="store_true", help="build with debug lines")
    parser.add_argument("--time", default="30")
    parser.add_argument("--jobs", default="2")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        victim = make_checkout(Path(folder), asked.operators, asked.debug)
        seconds = seconds_to_find(
            Path(folder), victim, ["--time", asked.time, "--jobs", asked.jobs]
        )
    print("Missed" if seconds is None else f"Found after {seconds:.1f} s, start-up included")
    return int(seconds is None)


if __name__ == "__main__":
    sys.exit(main())
