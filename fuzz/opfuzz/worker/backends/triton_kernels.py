"""Has Triton hand the simulated GPU its PTX, and tune its kernels without a clock."""

import ctypes
import functools
import importlib
import importlib.util
import os
import zlib
from collections.abc import Callable
from typing import Any

from opfuzz._files.cache import cache_folder
from opfuzz._native import cudasim
from optriage.base.log import suppressed


def _driver_folder() -> str:
    """Makes a folder in which Triton's linker finds the simulator under the driver's names."""
    library = cudasim.library_path()
    assert library
    folder = cache_folder() / f"cudasim-driver-{zlib.crc32(os.fsencode(library)):x}"
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("libcuda.so", "libcuda.so.1"):
        with suppressed(FileExistsError):
            (folder / name).symlink_to(library)
    return str(folder)


def _as_compiling(simulator: ctypes.PyDLL, work: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(work)
    def compiling(*args: Any, **kwargs: Any) -> Any:
        simulator.cudasim_compiling(True)
        try:
            return work(*args, **kwargs)
        finally:
            simulator.cudasim_compiling(False)

    return compiling


def _leave_ptx_as_it_is() -> None:
    backend = importlib.import_module("triton.backends").backends["nvidia"].compiler
    own_hash = backend.hash
    backend.hash = lambda self: f"{own_hash(self)}-cudasim"  # no real GPU may find it in a cache
    backend.make_cubin = staticmethod(lambda ptx, *rest: ptx.encode() + b"\0")


def _tune_without_clock() -> None:
    """Has every call try each configuration once, as the first call of a process does.

    Which one wins goes by the arguments' sizes, so that all of them have their values checked.
    """
    tuner = importlib.import_module("triton.runtime.autotuner").Autotuner
    bench, run = tuner._bench, tuner.run

    def bench_once(self: Any, *args: Any, config: Any, **options: Any) -> Any:
        sizes = [getattr(one, "shape", None) for one in (*args, *options.values())]
        rank = zlib.crc32(f"{sizes} {config}".encode())

        def once(kernel_call: Callable[[], None], **settings: Any) -> list[int]:
            kernel_call()
            return [rank] * 3

        self.do_bench = once
        return bench(self, *args, config=config, **options)

    def run_afresh(self: Any, *args: Any, **options: Any) -> Any:
        self.cache.clear()
        self.cache_results = False
        return run(self, *args, **options)

    tuner._bench, tuner.run = bench_once, run_afresh


@functools.cache
def install() -> None:
    """Adapts Triton, if it is installed, and does the set-up that each fork would repeat."""
    simulator = cudasim.loaded()
    if not (simulator and importlib.util.find_spec("triton")):
        return
    os.environ["TRITON_LIBCUDA_PATH"] = _driver_folder()
    os.environ["TRITON_CACHE_DIR"] = str(cache_folder() / "cudasim-triton")
    triton = importlib.import_module("triton")
    _leave_ptx_as_it_is()
    _tune_without_clock()
    triton.compile = triton.compiler.compile = _as_compiling(simulator, triton.compiler.compile)
    kernel = triton.compiler.CompiledKernel
    kernel._init_handles = _as_compiling(simulator, kernel._init_handles)  # may build a launcher


def warm_up() -> None:
    """Starts Triton's driver and hashes its files, which takes each process a second."""
    triton = importlib.import_module("triton")
    with suppressed(Exception):  # the first kernel then says what is wrong
        triton.compiler.make_backend(triton.runtime.driver.active.get_current_target()).hash()
        triton.compiler.compiler.triton_key()
