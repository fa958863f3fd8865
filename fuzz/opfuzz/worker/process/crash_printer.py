"""Has a process with no supervisor describe its own crash, by way of a second process."""

import os
import sys
import tempfile

import msgspec

from opfuzz._native.crash_report import read_death
from optriage.base.text import printable
from optriage.case.codec import to_json, unpack_case
from optriage.case.model import Case
from optriage.evidence.outcome import Death, Detectors
from optriage.finding.model import Finding
from optriage.finding.stack import faulting_function
from optriage.oracle.judging import sentence
from optriage.oracle.signature import signature

_MOST_BYTES = 1 << 20
_PRINTED_FRAMES = 16


def unnamed_file() -> int:
    with tempfile.TemporaryFile() as file:
        fd = os.dup(file.fileno())
    os.set_inheritable(fd, True)
    return fd


def print_crashes(is_on_cpu: bool) -> int:
    """Returns a file whose start should always hold the packed case that is running, if any.

    Beside a device no signature is printed, since only reruns tell whose fault a crash is.
    """
    from opfuzz.worker.process.native_detectors import report_crashes

    report, case = unnamed_file(), unnamed_file()
    numbers = map(str, (report, case, int(is_on_cpu)))
    report_crashes(report, [sys.executable, "-m", __name__, *numbers])
    return case


def note_running_case(fd: int, packed: bytes) -> None:
    os.pwrite(fd, len(packed).to_bytes(4) + packed, 0)


def _print_crash(report_fd: int, case_fd: int, is_on_cpu: int) -> None:
    case: Case | None = None
    if noted := os.pread(case_fd, _MOST_BYTES, 0):
        try:
            case = unpack_case(noted[4 : 4 + int.from_bytes(noted[:4])])
        except msgspec.DecodeError:
            case = None
    report = os.pread(report_fd, _MOST_BYTES, 0).decode(errors="replace")
    outcome = read_death(report, case, Death())
    finding = Finding("crash", (case or Case("", {}),), "cpu", Detectors(), outcome, "crash")
    # Outside a case, no tensor has a name, and none can be called internal.
    text = sentence(finding) if case else sentence(finding).replace("an internal ", "a ")
    lines = [f"opfuzz: {outcome.death.signal or 'exit'}. {text}"]
    for depth, frame in enumerate(outcome.death.frames[:_PRINTED_FRAMES]):
        lines.append(f"  #{depth:<2} {frame.function or hex(frame.offset)} ({frame.library})")
    if is_on_cpu and faulting_function(finding):
        lines.append(f"signature: {signature(finding)}")
    if case:
        lines.append(f"case: {to_json(case)}")
    print("", *map(printable, lines), sep="\n", file=sys.stderr)


if __name__ == "__main__":
    _print_crash(*map(int, sys.argv[1:]))
