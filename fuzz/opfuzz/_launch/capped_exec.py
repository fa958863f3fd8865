"""Takes `[--roomy] COMMAND...` and becomes COMMAND: capped, with no core, never orphaned.

--roomy lifts the caps on memory and files, for a GPU's driver, a large case or a user's script.
It runs as a bare script, since a process with threads cannot safely do this between fork and exec.
"""

import ctypes
import os
import resource
import signal
import sys

_MOST_SECONDS = 120
# Of writable memory, which leaves out torch's code and the reserve of the guard pool.
_MOST_DATA_BYTES = 6 << 30
_MOST_FILE_BYTES = 64 << 20

if __name__ == "__main__":
    roomy = sys.argv[1] == "--roomy"
    command = sys.argv[1 + roomy :]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    caps = {resource.RLIMIT_FSIZE: _MOST_FILE_BYTES}
    if sys.platform == "linux":
        caps[resource.RLIMIT_DATA] = _MOST_DATA_BYTES
        ctypes.CDLL(None).prctl(1, signal.SIGKILL, 0, 0, 0)  # PR_SET_PDEATHSIG
    for limit, most in caps.items():
        if not roomy and resource.getrlimit(limit)[1] == resource.RLIM_INFINITY:
            resource.setrlimit(limit, (most, most))
    signal.alarm(int(os.environ.pop("OPFUZZ_MOST_SECONDS", _MOST_SECONDS)))
    os.execv(command[0], command)
