"""How long a call may take: in time that it had, and with time to warm up."""

import os
import sys
import time
from collections.abc import Callable, Container

from opfuzz._native import macos

# A user's operator may compile or load something when it is first called, and again for a new
# dtype or shape. Python code may well start a compiler.
_FIRST_PYTHON_CALL_SECONDS, _SECOND_CHANCE_SECONDS = 60.0, 5.0
_HEADROOM, _MOST_SECONDS = 3, 180.0


class Stopwatch:
    """Counts the time in which a process ran or slept, but not its waiting for a core."""

    def __init__(self, pid: int, longest_lap: float, thread: int = 0) -> None:
        """Starts the clock. A lap over `longest_lap` means that the whole machine was stopped.

        `thread` is the one that works, if that is not the first.
        """
        self._stat = f"/proc/{thread or pid}/stat"  # its own state, and all threads' times
        self._pid, self._longest_lap = pid, longest_lap
        self._time, self._cpu_seconds = time.monotonic(), self._state()[1]

    def _state(self) -> tuple[bytes, float]:
        if sys.platform == "darwin" and (activity := macos.activity(self._pid)):
            return b"R" if activity[0] else b"S", activity[1]
        try:
            with open(self._stat, "rb") as file:
                fields = file.read().rpartition(b") ")[2].split()
        except OSError:  # not on Linux
            return b"", 0.0
        return fields[0], (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def lap(self) -> float:
        now, (state, cpu_seconds) = time.monotonic(), self._state()
        passed, ran = now - self._time, cpu_seconds - self._cpu_seconds
        self._time, self._cpu_seconds = now, cpu_seconds
        if state == b"R":
            return min(ran, 2 * passed)  # it comes in ticks, and adds up all threads
        crowding = 1 if state else max(1, os.getloadavg()[0] / (os.cpu_count() or 1))
        return min(passed, self._longest_lap) / crowding


class WarmUp:
    """What one worker has learnt of how long the calls of users' operators take."""

    def __init__(self, operators: Container[str], runs_python: Callable[[str], bool]) -> None:
        self._operators, self._runs_python = operators, runs_python
        self._longest: dict[str, float] = {}
        self._returned: set[str] = set()
        self._timeouts: dict[str, int] = {}

    def allowance(self, operator: str, is_fair: bool) -> float:
        """Returns a call's time limit. It `is_fair` if its work is small, or is vouched for."""
        if operator not in self._operators:
            return 0.0
        timeouts, on_trust = self._timeouts.get(operator, 0), 0.0
        if is_fair and not timeouts:
            is_first = operator not in self._returned and self._runs_python(operator)
            on_trust = _FIRST_PYTHON_CALL_SECONDS if is_first else _SECOND_CHANCE_SECONDS
        elif is_fair and timeouts == 1 and operator not in self._returned:
            on_trust = _SECOND_CHANCE_SECONDS
        return max(on_trust, min(_HEADROOM * self._longest.get(operator, 0.0), _MOST_SECONDS))

    def has_returned(self, operator: str) -> None:
        self._returned.add(operator)

    def has_taken(self, operator: str, seconds: float) -> None:
        self._longest[operator] = max(seconds, self._longest.get(operator, 0.0))

    def has_timed_out(self, operator: str) -> None:
        self._timeouts[operator] = self._timeouts.get(operator, 0) + 1
