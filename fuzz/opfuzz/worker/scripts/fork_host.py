"""A plain interpreter that has imported torch and nothing else, and runs each script in a fork.

It reads a folder's path from each line of its input, runs repro.py there, and answers with the exit
status. With the argument `spawn` it answers at once, and runs one script itself. It runs as a bare
script, so that any Python with torch will do. Only a simulated GPU brings a part of opfuzz in.
"""

import ctypes
import faulthandler
import gc
import importlib.util
import os
import runpy
import signal
import sys
import traceback

_MOST_SECONDS = {"fork": 30, "spawn": 120}  # a new process has to start its device


def _run(folder: str, start: str) -> int:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(1, signal.SIGKILL, 0, 0, 0)  # PR_SET_PDEATHSIG
    os.chdir(folder)
    for fd, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT), fd)
    faulthandler.enable()
    signal.alarm(_MOST_SECONDS[start])
    try:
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


if __name__ == "__main__":
    gc.disable()  # which takes a fifth off the import
    import torch  # noqa: F401

    gc.freeze()
    gc.enable()

    if hasattr(ctypes.CDLL(None), "cudasim_status"):
        _prepare_simulator()

    signal.alarm(0)  # the limit that it was started under is for single scripts
    start = sys.argv.pop()
    for line in sys.stdin:
        if start == "spawn":
            print("begun", flush=True)
        if start == "spawn" or (pid := os.fork()) == 0:
            status = 1
            try:
                status = _run(line.rstrip("\n"), start)
            finally:
                os._exit(status)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
