"""`opfuzz replay`: runs a script under the detectors, and describes a crash."""

import importlib
import runpy
import sys

import msgspec

from opfuzz._native import runtime
from opfuzz.worker._crash_reader import print_crashes
from opfuzz.worker._detectors import start_guards
from opfuzz.worker._limits import forbid_core_dumps
from opfuzz.worker._loading import load
from optriage._outcome import Detectors


def main(settings: str, script: str) -> None:
    native = runtime.loaded()
    assert native, "the command that starts this preloads the runtime"
    forbid_core_dumps()
    load(())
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
    try:
        runpy.run_path(script, run_name="__main__")
    finally:
        native.opfuzz_end_call()


if __name__ == "__main__":
    main(*sys.argv[1:])
