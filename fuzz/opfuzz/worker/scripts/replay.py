"""`opfuzz replay`: runs a script under the detectors, and describes a crash."""

import importlib
import runpy
import sys
import traceback

import msgspec

from opfuzz._native import cudasim, runtime
from opfuzz.worker.backends import backend_for
from opfuzz.worker.operators.loading import load
from opfuzz.worker.process.crash_printer import print_crashes
from opfuzz.worker.process.limits import forbid_core_dumps
from opfuzz.worker.process.native_detectors import start_guards
from optriage.base.errors import CannotFuzz
from optriage.environment.loads import NO_LOADS
from optriage.evidence.outcome import Detectors


def _verdict(status: cudasim.Status, has_failed: bool) -> None:
    """Ends with a failure if the device has had one, which the script may have caught or missed."""
    if status.events & cudasim.FAULT:
        sys.exit("opfuzz: a kernel faulted on the simulated GPU")
    was_skipped = status.events & cudasim.SKIPPED_KERNEL and not has_failed
    if status.events & cudasim.VOIDED or was_skipped:
        reason = status.why_void or "kernels were skipped"
        print(f"opfuzz: the script could not be checked: {reason}", file=sys.stderr)
        sys.exit(CannotFuzz.exit_status)


def main(settings: str, script: str, device: str) -> None:
    native = runtime.loaded()
    assert native, "the command that starts this preloads the runtime"
    forbid_core_dumps()
    load(NO_LOADS)
    if simulator := cudasim.loaded():
        try:
            backend_for(device).prepare()
        except CannotFuzz as error:
            print(f"Error: {error}", file=sys.stderr)
            sys.exit(error.exit_status)
        print("cudasim: CUDA calls go to a simulated GPU", file=sys.stderr)  # marks a saved log
    with open(script, "rb") as source:
        if b"backward" in source.read():
            # Imported on first use, when it would use up the guarded slots.
            importlib.import_module("torch.fx.experimental.symbolic_shapes")
    for note in start_guards(allocation_limit=sys.maxsize):
        print(f"Running without {note}", file=sys.stderr)
    print_crashes()
    sys.argv = [script]
    native.opfuzz_begin_case(runtime.mode_bits(msgspec.json.decode(settings, type=Detectors)))
    native.opfuzz_begin_call()
    has_failed = False
    try:
        runpy.run_path(script, run_name="__main__")
    except Exception:
        has_failed = True
        traceback.print_exc()
        sys.exit(1)
    finally:
        native.opfuzz_end_call()
        if simulator:
            _verdict(simulator.cudasim_status().contents, has_failed)


if __name__ == "__main__":
    main(*sys.argv[1:])
