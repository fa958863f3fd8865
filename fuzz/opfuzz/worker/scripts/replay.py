"""`opfuzz replay`: runs a script or a module under the detectors, and describes a crash."""

import ctypes
import importlib
import os
import runpy
import sys
import tempfile
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec

from opfuzz._native import cudasim, runtime
from opfuzz._native.kernel_libraries import advice_on
from opfuzz._native.kernel_trace import FOLDER_VARIABLE, KernelTrace
from opfuzz.worker.backends.cudasim import Cudasim
from opfuzz.worker.operators.catalog_export import mapped_libraries
from opfuzz.worker.operators.loading import load
from opfuzz.worker.process.crash_printer import print_crashes, unnamed_file
from opfuzz.worker.process.limits import forbid_core_dumps
from opfuzz.worker.process.native_detectors import report_crashes, start_guards
from optriage.base.errors import CannotFuzz
from optriage.environment.loads import NO_LOADS
from optriage.evidence.outcome import Detectors

_PYTEST_PLUGIN = "opfuzz.worker.scripts.pytest_replay"


def _say(line: str) -> None:
    print(line, file=sys.stderr)


def _run(
    program: str, arguments: list[str], detectors: Detectors, report: Callable[[], object]
) -> int | str | None:
    """Returns what the program exits with. `report` sets up what happens at a crash."""
    native, is_file = runtime.loaded(), os.path.isfile(program)
    assert native, "the command that starts this preloads the runtime"
    if not is_file or b"backward" in Path(program).read_bytes():
        # Imported on first use, when it would use up the guarded slots.
        importlib.import_module("torch.fx.experimental.symbolic_shapes")
    for note in start_guards(allocation_limit=sys.maxsize):
        _say(f"Running without {note}")
    report()
    sys.argv = [program, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.abspath(program)) if is_file else os.getcwd())
    native.opfuzz_begin_case(runtime.mode_bits(detectors))
    native.opfuzz_begin_call()
    try:
        if is_file:
            runpy.run_path(program, run_name="__main__")
        else:
            runpy.run_module(program, run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        return ending.code
    except Exception:
        traceback.print_exc()
        return 1
    finally:
        native.opfuzz_end_call()
    return 0


def _verdict(trace: KernelTrace, status: int | str | None) -> int | str | None:
    """Makes a failure of any on the device, which the program may have caught or missed."""
    if trace.events & (cudasim.FAULT | cudasim.HAZARD):
        return "opfuzz: a kernel faulted on the simulated GPU"
    if trace.events & cudasim.REFUSED_LAUNCH and not status:
        return "opfuzz: a launch failed on the simulated GPU"
    if reason := cudasim.why_unchecked(trace.events, trace.why_void, bool(status)):
        _say(f"opfuzz: the script could not be checked: {reason}")
        return CannotFuzz.exit_status
    return status


def _run_simulated(
    simulator: ctypes.PyDLL, run: Callable[[], int | str | None], lcov: str
) -> int | str | None:
    try:
        backend = Cudasim("cudasim")
        backend.prepare()
        backend.prepare_for_users_code(has_python=True)
    except CannotFuzz as error:
        _say(f"Error: {error}")
        return error.exit_status
    _say("cudasim: CUDA calls go to a simulated GPU")  # marks a saved log
    simulator.cudasim_forget_events()
    plugins = filter(None, (os.environ.get("PYTEST_PLUGINS"), _PYTEST_PLUGIN))
    with tempfile.TemporaryDirectory(prefix="opfuzz-trace-") as folder:
        os.environ |= {FOLDER_VARIABLE: folder, "PYTEST_PLUGINS": ",".join(plugins)}
        status = run()
        simulator.cudasim_write_trace()
        del os.environ[FOLDER_VARIABLE]
        trace = KernelTrace(Path(folder))
    sys.stdout.flush()
    for line in trace.summary():
        _say(line)
    for note in advice_on(simulator, mapped_libraries()):
        _say(f"Ran without {note}")
    if lcov:
        Path(lcov).write_text(trace.lcov(), encoding="utf-8")
    return _verdict(trace, status)


def main(
    settings: str,
    program: str,
    lcov: str,
    *arguments: str,
    report: Callable[[], object] = lambda: print_crashes(is_on_cpu=not cudasim.loaded()),
) -> int | str | None:
    forbid_core_dumps()
    load(NO_LOADS)
    detectors = msgspec.json.decode(settings, type=Detectors)
    run = partial(_run, program, [*arguments], detectors, report)
    simulator = cudasim.loaded()
    return _run_simulated(simulator, run, lcov) if simulator else run()


def verify(settings: str, program: str) -> int:
    """Replays it for triage, which reads only how it ends. Describing a crash takes a process."""
    status = main(settings, program, "", report=lambda: report_crashes(unnamed_file()))
    if isinstance(status, str):
        _say(status)
        return 1
    return status or 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
