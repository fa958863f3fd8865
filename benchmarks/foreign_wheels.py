"""Reads frames and blocks from torch's wheels for other platforms, with no such machine.

    pip download --no-deps --only-binary :all: --platform macosx_14_0_arm64 torch==2.13.0
    pip download --no-deps --only-binary :all: --platform manylinux_2_28_aarch64 torch==2.13.0
    python benchmarks/foreign_wheels.py torch-*.whl

Names are compared with those of the installed torch, which should be of the same version.
"""

import argparse
import importlib.util
import os
import re
import tempfile
import time
import zipfile
from pathlib import Path

from opfuzz._native.coverage_plan import TORCH_KERNELS, blocks_of
from opfuzz._native.demangling import function_of
from opfuzz._native.libraries import library_at
from opfuzz._native.symbol_table import Library
from optriage.evidence.frames import meaningful_functions, without_wrapper_suffixes
from optriage.evidence.outcome import Frame

_WANTED = re.compile(r"torch/lib/lib(torch_cpu|c10)\.(?:so|dylib)")
_OF_ONE_PLATFORM = re.compile(r"(?i)mps|metal|mkl|onednn|acl|kleidi|xnn|nnp|fbgemm|sve|avx")
_EXAMPLES = 8


def _opened(path: Path) -> Library:
    library = library_at(str(path))
    if library is None or library.stripped:
        raise SystemExit(f"{path} is stripped, or no library")
    return library


def _blamed_names(library: Library) -> set[str]:
    """Lists what a signature would name, for a fault in each of the kernels' functions."""
    names = set()
    for address, _ in library.functions(TORCH_KERNELS):
        function, owners = function_of(library.name_at(address) or b"")
        names.update(meaningful_functions((Frame(function, "libtorch_cpu", address, owners),)))
    return set(map(without_wrapper_suffixes, names))


def _allocator(c10: Path) -> str:
    if b"mi_malloc_aligned\0" in (image := c10.read_bytes()):
        return "mimalloc, behind c10::alloc_cpu"
    if b"_malloc_type_posix_memalign\0" in image:
        return "malloc_type_posix_memalign, which the runtime takes for the heap"
    return "posix_memalign" if b"posix_memalign\0" in image else "unknown"


def _describe(title: str, torch_cpu: Path, c10: Path) -> set[str]:
    began = time.process_time()
    library = _opened(torch_cpu)
    functions = sum(1 for _ in library.functions(re.compile(rb"")))
    indexed = time.process_time()
    blocks = blocks_of(library, TORCH_KERNELS)
    decoded = time.process_time()
    names = _blamed_names(library)
    print(title)
    print(f"  {functions:,} named functions, in {indexed - began:.1f} s")
    print(f"  {len(blocks):,} blocks in kernels, in {decoded - indexed:.1f} s")
    print(f"  {len(names):,} names that a signature can have")
    print(f"  tensors come from {_allocator(c10)}")
    return names


def _compare(names: set[str], installed: set[str]) -> None:
    portable = {name for name in names if not _OF_ONE_PLATFORM.search(name)}
    shared, others = len(portable & installed), sorted(portable - installed)
    print(f"  {shared:,} of its {len(portable):,} portable names are the installed torch's too")
    print("  among the others:", *others[:: 1 + len(others) // _EXAMPLES], sep="\n    ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", nargs="+", type=Path)
    wheels = parser.parse_args().wheels
    spec = importlib.util.find_spec("torch")
    assert spec and spec.origin, "torch is not installed"
    own = Path(spec.origin).parent / "lib"
    with tempfile.TemporaryDirectory() as folder:
        os.environ["OPFUZZ_CACHE"] = folder  # so that the times are those of a first run
        libraries = (next(own.glob(f"lib{name}.*")) for name in ("torch_cpu", "c10"))
        installed = _describe("installed", *libraries)
        for wheel in wheels:
            with zipfile.ZipFile(wheel) as archive:
                paths = {
                    member[1]: Path(archive.extract(member[0], Path(folder, wheel.name)))
                    for member in filter(None, map(_WANTED.fullmatch, archive.namelist()))
                }
            _compare(_describe(wheel.name, paths["torch_cpu"], paths["c10"]), installed)


if __name__ == "__main__":
    main()
