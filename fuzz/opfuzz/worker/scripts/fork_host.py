"""A plain interpreter that has imported torch, and runs each script in a fork.

Each line of its input names a folder, whose repro.py it runs, and it answers with the exit status.
Where it may not fork, it answers at once, and runs one script itself. It runs as a bare script, so
that any Python with torch will do. Only a simulated GPU or a replay brings a part of opfuzz in.
"""

import contextlib
import ctypes
import faulthandler
import gc
import importlib.util
import json
import os
import random
import runpy
import signal
import sys
import traceback

_MOST_SECONDS, _MOST_PATIENT_SECONDS = 30, 120  # for a replay, and where a device has to start
_REPLAY = "opfuzz.worker.scripts.replay"
# torch imports these inside a call, which takes about a second each. No script names them.
_LATE_IMPORTS = (
    "torch.fx.experimental.symbolic_shapes",
    "torch.distributed.tensor",
    "torch._decomp.decompositions_for_jvp",
    "torch._dynamo",
)
_STIRRED_BLOCKS, _STIRRED_BITS = 1000, 18


class _ImportNotes:
    """Leaves a file for each late import, since the script may not live to tell of it."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in _LATE_IMPORTS:
            os.close(os.open(os.path.join(self._folder, name), os.O_CREAT))


def _follow_imports(folder: str) -> None:
    for name in _LATE_IMPORTS:
        if os.path.exists(os.path.join(folder, name)):
            with contextlib.suppress(Exception):  # later scripts then try for themselves
                importlib.import_module(name)
            gc.freeze()


def _stir_heap(seed: int) -> None:
    """Gives later blocks other places and neighbours, with memory mapped around them."""
    libc, rng = ctypes.CDLL(None), random.Random(seed)
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    sizes = (int(2 ** rng.uniform(4, _STIRRED_BITS)) for _ in range(_STIRRED_BLOCKS))
    for block in rng.sample([libc.malloc(size) for size in sizes], _STIRRED_BLOCKS // 2):
        libc.free(block)


def _run(folder: str, detectors: str, stirring: int, seconds: int) -> int:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(1, signal.SIGKILL, 0, 0, 0)  # PR_SET_PDEATHSIG
    os.chdir(folder)
    for fd, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT), fd)
    faulthandler.enable()
    signal.alarm(seconds)
    sys.meta_path.insert(0, _ImportNotes(folder))
    if stirring:
        _stir_heap(stirring)
    try:
        if detectors:
            return int(sys.modules[_REPLAY].verify(detectors, "repro.py"))
        runpy.run_path("repro.py", run_name="__main__")
    except Exception:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
    return 0


def _prepare_simulator() -> None:
    """Sets it up as `opfuzz replay` does, as far as this Python has opfuzz."""
    sys.modules["torch"]._C._set_cudnn_enabled(False)
    if importlib.util.find_spec("opfuzz"):
        backends = importlib.import_module("opfuzz.worker.backends")
        backends.backend_for("cudasim").prepare_for_users_code(has_python=True)
        backends.backend_for("cudasim").prepare()


def _serve(forks: bool, replays: bool, follows_imports: bool) -> None:
    gc.disable()  # which takes a fifth off the import
    importlib.import_module("torch")
    if replays:
        importlib.import_module(_REPLAY)
    gc.freeze()
    gc.enable()
    if hasattr(ctypes.CDLL(None), "cudasim_status") and not replays:
        _prepare_simulator()
    signal.alarm(0)  # the limit that it was started under is for single scripts
    seconds = _MOST_SECONDS if forks and not replays else _MOST_PATIENT_SECONDS
    for folder, detectors, stirring in map(json.loads, sys.stdin):
        if not forks:
            print("begun", flush=True)
        if not forks or (pid := os.fork()) == 0:
            status = 1
            try:
                status = _run(folder, detectors, stirring, seconds)
            finally:
                os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        if follows_imports:
            _follow_imports(folder)
        print(status, flush=True)


if __name__ == "__main__":
    _serve(**json.loads(sys.argv.pop()))
