"""`python _capped.py COMMAND...` becomes COMMAND: bounded in time, dumping no core, never orphaned.

It runs as a bare script, since a process with threads cannot safely do this between fork and exec.
"""

import ctypes
import os
import resource
import signal
import sys

_MOST_SECONDS = 120
_MOST_FILE_BYTES = 64 << 20

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if resource.getrlimit(resource.RLIMIT_FSIZE)[1] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_FSIZE, (_MOST_FILE_BYTES, _MOST_FILE_BYTES))
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(1, signal.SIGKILL, 0, 0, 0)  # PR_SET_PDEATHSIG
    signal.alarm(_MOST_SECONDS)
    os.execv(sys.argv[1], sys.argv[1:])
