"""Has Triton hand the simulated GPU its PTX, and tune its kernels without a clock."""

import ctypes
import functools
import importlib
import importlib.util
import inspect
import os
from collections.abc import Callable
from typing import Any

from opfuzz._files.cache import cache_folder
from opfuzz._native import cudasim
from optriage.base.log import suppressed
from optriage.case.codec import digest

_MOST_TRIED = 4  # each configuration has to be compiled


def _driver_folder() -> str:
    """Makes a folder in which Triton's linker finds the simulator under the driver's names."""
    library = cudasim.library_path()
    assert library
    folder = cache_folder() / f"cudasim-driver-{digest(str(library))}"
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
    source = importlib.import_module("triton.compiler").ASTSource
    source_hash = source.hash
    # Or a kernel that has moved to another file would keep its old one.
    source.hash = lambda self: f"{source_hash(self)}-{inspect.getfile(self.fn.fn)}"


def _tune_without_clock() -> None:
    """Has the sizes of a call's arguments pick its configuration, so that each has its turn.

    Most calls run only that one, as on a GPU once the tuning is done. The others first try all of
    a few, as the first call of a process does.
    """
    tuner = importlib.import_module("triton.runtime.autotuner").Autotuner
    bench, run = tuner._bench, tuner.run

    def bench_once(self: Any, *args: Any, config: Any, **options: Any) -> Any:
        def once(kernel_call: Callable[[], None], **settings: Any) -> list[int]:
            kernel_call()
            return [_rank(config, args, options)] * 3

        self.do_bench = once
        return bench(self, *args, config=config, **options)

    def run_afresh(self: Any, *args: Any, **options: Any) -> Any:
        self.cache.clear()
        self.cache_results, every = False, self.configs
        if len(every) < 2 or (len(every) <= _MOST_TRIED and not _rank("", args, options) % 4):
            return run(self, *args, **options)
        self.nargs = dict(zip(self.arg_names, args, strict=False))
        *others, last = sorted(self.prune_configs(options), key=lambda c: _rank(c, args, options))
        try:
            for config in others:
                self.configs = [config]
                with suppressed(*unfit):
                    return run(self, *args, **options)
            self.configs = [last]
            return run(self, *args, **options)
        finally:
            self.configs = every

    errors = importlib.import_module("triton.compiler.errors")
    unfit = importlib.import_module("triton").OutOfResources, errors.CompileTimeAssertionFailure
    tuner._bench, tuner.run = bench_once, run_afresh


def _rank(config: Any, args: Any, options: Any) -> int:
    sizes = [getattr(one, "shape", None) for one in (*args, *options.values())]
    return int(digest(f"{sizes} {config}"), 16)


@functools.cache
def install() -> None:
    """Adapts Triton, if it is installed, and does the set-up that each fork would repeat."""
    simulator = cudasim.loaded()
    if not (simulator and importlib.util.find_spec("triton")):
        return
    os.environ["TRITON_LIBCUDA_PATH"] = _driver_folder()
    os.environ["TRITON_CACHE_DIR"] = str(cache_folder() / "cudasim-triton")
    triton: Any = importlib.import_module("triton")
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
