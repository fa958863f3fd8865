"""Notes a script's last calls. Run it as a module, with `FOLDER SCRIPT [LOAD]...`.

The script runs in a child. This process outlives it, and writes FOLDER/trace.
"""

import os
import signal
import sys
from pathlib import Path

import msgspec

from opfuzz._protocol.trace import Trace, WatchedCall
from opfuzz.worker.process.journal import BUILD, PHASE, Journal
from opfuzz.worker.process.limits import die_with_parent, forbid_core_dumps
from optriage.base.log import trace
from optriage.case.codec import pack


def _calls(journal: Journal) -> list[WatchedCall]:
    calls = []
    for packed in reversed(journal.recent_cases()):
        try:
            calls.append(msgspec.msgpack.decode(packed, type=WatchedCall))
        except msgspec.DecodeError as error:  # a stray write can reach the journal too
            trace(error)
            continue
    return calls


def main(folder: Path, script: str, loads: list[str]) -> None:
    forbid_core_dumps()
    dispatched, written = Journal(), Journal()
    # Before torch is imported, so that any device may start in the child.
    if (child := os.fork()) == 0:
        die_with_parent()
        from opfuzz.worker.scripts.watch_child import run_watched

        run_watched(folder, script, loads, dispatched, written)
    signal.signal(signal.SIGALRM, lambda *_: os.kill(child, signal.SIGKILL))
    signal.alarm(int(os.environ["OPFUZZ_WATCH_SECONDS"]))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    timed_out = signal.alarm(0) == 0 and status == -signal.SIGKILL
    ours = BUILD in (dispatched.counters[PHASE], written.counters[PHASE])
    (folder / "trace").write_bytes(
        pack(Trace(status, timed_out, ours, _calls(dispatched), _calls(written)))
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
