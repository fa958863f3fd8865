"""A process that runs cases, as its parent sees it."""

import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from opfuzz._files.scratch import tail, trim_output
from opfuzz._launch.worker_process import checked_environment
from opfuzz._native import cudasim, runtime
from opfuzz._native.crash_report import death_by, read_death
from opfuzz._protocol.channel import Channel
from opfuzz._protocol.messages import (
    CarryOn,
    DeviceUnresponsive,
    Incident,
    Message,
    OwnFault,
    Reached,
    Reply,
    Rerun,
    Setup,
    Slice,
    Spawned,
    Voided,
)
from opfuzz.worker.checks import OBSERVERS
from opfuzz.worker.execute.outcomes import outcome_of_death
from opfuzz.worker.fuzzing.detector_mix import DetectorMix
from opfuzz.worker.process.journal import (
    ACCEPTED,
    ATTEMPTS,
    CALLS,
    CHECK,
    CPU,
    DETECTORS,
    DISTINCT,
    HISTORY,
    IMPORTING,
    LARGE_CALLS,
    PID,
    RAN,
    REACHING,
    REPEATS,
    SIDE,
    SKIPPED,
    SLOT_BYTES,
    THREAD,
    UNBUILT,
    UNJUDGED,
    Journal,
    stand_in,
)
from opfuzz.worker.process.limits import die_with_parent, mapped_bytes
from opfuzz.worker.process.native_detectors import report_crashes
from opfuzz.worker.process.time_limits import Stopwatch, WarmUp
from opfuzz.worker.process.watch import marks_in
from opfuzz.worker.serve.child_loop import DONE, RETIRING, STARTED
from opfuzz.worker.serve.parking import PARKED, may_carry_on
from optriage.base.log import log, suppressed
from optriage.base.text import last_line
from optriage.case.codec import pack, unpack_case
from optriage.case.model import Case
from optriage.case.tree import total_elements
from optriage.case.workload import may_be_slow
from optriage.evidence.outcome import DeviceState, Outcome
from optriage.finding.runner import HANG_SECONDS

# Where a spawned child finds its files: above any that a worker has open.
_ORDERS, _JOURNAL, _CRASH_REPORT = range(200, 203)

_POLL_SECONDS = 0.02
# While fuzzing. A call on large arguments is dropped early, as it may be honest work. One on small
# arguments becomes a suspect, which triage reruns under a far longer limit.
_LARGE_CALL_SECONDS, _SMALL_CALL_SECONDS = 0.06, 0.5
_REPEATABLE_SECONDS = 1.0  # for either, where few calls should end on one side of it by luck
_REPORTING_SECONDS = 2.0
_SPAWNING_SECONDS, _IMPORTING_SECONDS = 180, 60
_CARRYING_ON_SECONDS = {True: 1.0, False: 0.1}  # by whether a restart is slow
# For a device to start or to answer, in seconds and in multiples of its grace.
_ANSWERING_SECONDS, _ANSWERING_GRACES = 5, 8
# A simulated GPU's time is not the operator's. It has a budget, so this is only a backstop.
_SIMULATOR_LEEWAY = 200
_ELEMENTS_PER_SECOND = 3e7  # what --large allows for
_OUTPUT_TAIL_BYTES, _REPORT_BYTES = 2000, 1 << 16


class Forked(BaseException):
    """Leads a new child out of its parent's code."""

    def __init__(self, orders: Channel, journal: Journal, setup: Setup) -> None:
        self.orders, self.journal, self.setup = orders, journal, setup


class Child:
    def __init__(
        self, name: Path, supervisor: Channel, setup: Setup, checker: str, warm_up: WarmUp
    ) -> None:
        self._warm_up = warm_up
        self._oversized: dict[bytes, bytes] = {}  # cases by their stand-ins in the journal
        self._supervisor, self.setup, self._choices = supervisor, setup, DetectorMix(setup).choices
        self._checker = setup.traits.checkers[checker] if checker else None
        spawned = self._checker or setup.traits.start == "spawn"
        self._journal_file = os.open(f"{name}.journal", os.O_RDWR | os.O_CREAT) if spawned else -1
        self.journal = Journal(self._journal_file)
        self.used = False  # it has run a case
        self.died_starting = self._started = False
        self._launched = self._start_seconds = 0.0
        flags = os.O_RDWR | os.O_CREAT | os.O_APPEND
        self._output, self._crash = (os.open(f"{name}.{k}", flags) for k in ("out", "crash"))
        watched = setup.traits.caps_host and runtime.loaded_for(runtime.MEMORY_CAP) is None
        self._most_mapped = (mapped_bytes() or 0) + setup.options.memory_bytes if watched else None
        self._pid = 0
        self._channel: Channel | None = None

    @property
    def alive(self) -> bool:
        if self._pid and os.waitpid(self._pid, os.WNOHANG)[0]:  # killed while it had no work
            self._forget()
        return bool(self._pid)

    def start(self) -> None:
        """Starts the child, and does not wait for it. In a fork, it raises Forked."""
        self.journal.clear()
        self.used = self.died_starting = self._started = False
        self._launched = time.monotonic()
        os.ftruncate(self._output, 0)
        if native := runtime.loaded():
            native.opfuzz_remove_seen_breakpoints()
        ours, theirs = socket.socketpair()
        spawned = self._journal_file >= 0
        self._pid = self._spawn(theirs.fileno()) if spawned else os.fork()
        if self._pid:
            theirs.close()
            self._channel = Channel(ours)
            if spawned:
                self._send(Spawned(self.setup, _JOURNAL, _CRASH_REPORT))
            return
        die_with_parent()
        ours.close()
        self._supervisor.socket.close()
        os.dup2(self._output, 1)
        os.dup2(self._output, 2)
        report_crashes(self._crash)
        raise Forked(Channel(theirs), self.journal, self.setup)

    def _send(self, message: Message) -> None:
        """Sends a message. A death shows when the answer is awaited."""
        assert self._channel
        with suppressed(EOFError):
            self._channel.send(message)

    def _spawn(self, orders: int) -> int:
        command = [sys.executable, "-m", "opfuzz.worker", str(_ORDERS)]
        environment = dict(os.environ)
        if self._checker:
            command = [*self._checker.command, *command]
            environment = checked_environment(environment, self._checker)
        files = {1: self._output, 2: self._output, _ORDERS: orders}
        files |= {_JOURNAL: self._journal_file, _CRASH_REPORT: self._crash}
        actions = [(os.POSIX_SPAWN_DUP2, ours, theirs) for theirs, ours in files.items()]
        return os.posix_spawn(command[0], command, environment, file_actions=actions)

    def stop(self) -> None:
        if self._pid:
            self._kill()
            self._reap()

    def _kill(self) -> None:
        """Kills the child, and the checker that wraps it, if one does."""
        wrapped = self.journal.counters[PID] if self._checker and self._checker.command else 0
        # While its socket is open, the id is still its own.
        if wrapped and self._channel and not select.select([self._channel], [], [], 0)[0]:
            with suppressed(ProcessLookupError):
                os.kill(wrapped, signal.SIGKILL)
        os.kill(self._pid, signal.SIGKILL)

    def _reap(self) -> int:
        status = os.waitpid(self._pid, 0)[1]
        self._forget()
        return status

    def _forget(self) -> None:
        assert self._channel
        self._channel.socket.close()
        self._pid, self._channel = 0, None

    def carry_out(self, order: Slice | Rerun) -> Reply:
        """Raises EOFError if the supervisor goes away meanwhile."""
        asked = time.monotonic()
        if not (self._started or self._await_start()):
            return self._silence("would not start")
        counters = self.journal.counters
        calls, accepted = counters[CALLS] - counters[REPEATS], counters[ACCEPTED]
        os.ftruncate(self._output, 0)
        os.ftruncate(self._crash, 0)
        self.journal.clear_counts()
        marks = self.journal.marks[: len(aim.marks) if (aim := self.setup.options.aim) else 0]
        marks[:] = bytes(len(marks))
        began = self.journal.clock[0] = time.monotonic()
        self._send(order)
        if isinstance(order, Rerun) and not order.cases:
            answered = self._wait(lambda: self._answering_seconds) == DONE
            return Reply(0, 0, []) if answered else self._silence("stopped answering")
        self.used = True
        if isinstance(order, Rerun):
            self._oversized |= {stand_in(c): c for c in order.cases if len(c) > SLOT_BYTES}
        answer = self._wait_for_calls(order)
        ended, survived = time.monotonic(), answer in (DONE, RETIRING)
        last_call = ended if survived else min(ended, max(began, self.journal.clock[0]))
        death = None if survived else self._death(order, answer)
        reason = death.outcome.device.voided if isinstance(death, Incident) else ""
        if isinstance(death, Incident):
            how = death.outcome.death.signal or death.outcome.ending
            log.debug(
                "Process of %s ended in phase %s: %s", self.setup.device, death.outcome.phase, how
            )
        reply = Reply(
            counters[CALLS] - counters[REPEATS] - calls,
            counters[ACCEPTED] - accepted,
            [
                *self.journal.take_notes(),
                *filter(None, [death, Voided(reason) if reason else None]),
            ],
            call_seconds=last_call - began,
            timeout_seconds=ended - last_call if answer is None else 0,
            waited_seconds=began - asked,
            large_calls=counters[LARGE_CALLS],
            reaching=counters[REACHING],
            unbuilt=counters[UNBUILT],
            distinct=counters[DISTINCT],
            skipped=counters[SKIPPED],
            checks_ran=self._by_check(RAN),
            checks_unjudged=self._by_check(UNJUDGED),
        )
        if death and isinstance(order, Slice) and any(marks):
            reply.notes.append(Reached(marks_in(bytes(marks))))
        reply.carried_on = death is not None and self._carries_on(death, order)
        if answer != DONE and not reply.carried_on:
            self.stop()
            reply.restart_seconds = self._start_seconds
        return reply

    def _await_start(self) -> bool:
        seconds = _SPAWNING_SECONDS if self._journal_file >= 0 else self._answering_seconds
        answer = self._wait(lambda: seconds)
        self._started, self.died_starting = answer == STARTED, answer == b""
        self._start_seconds = self.journal.clock[0] - self._launched
        return self._started

    def _carries_on(self, death: Incident | OwnFault, order: Slice | Rerun) -> bool:
        """Has a new thread take over in a child that a fault has only parked, if that is safe."""
        if not self._pid or isinstance(death, OwnFault) or self._checker:
            return False
        if not may_carry_on(death, order, self.setup.traits):
            return False
        self.journal.clear(end=PID)
        self.journal.clear(start=THREAD + 1)
        self._send(CarryOn())
        seconds = _CARRYING_ON_SECONDS[self.setup.traits.restarts_slowly]
        return self._wait(lambda: seconds) == STARTED

    def _by_check(self, first: int) -> dict[str, int]:
        return dict(zip(OBSERVERS, self.journal.counters[first:], strict=False))

    @property
    def _answering_seconds(self) -> float:
        return _ANSWERING_SECONDS + _ANSWERING_GRACES * self.setup.traits.grace_seconds

    def _silence(self, what: str) -> Reply:
        self.stop()
        errors = [n.summary for n in self.journal.take_notes() if isinstance(n, OwnFault)]
        said = errors[-1] if errors else last_line(self._tail(self._output))
        return Reply(
            0,
            0,
            [DeviceUnresponsive(f"{self.setup.device} {what}" + (f": {said}" if said else ""))],
        )

    def _wait(
        self, time_limit: Callable[[], float], on_long_call: Callable[[float], None] | None = None
    ) -> bytes | None:
        """Waits for the child's answer: empty if it died, and None if a call ran out of time."""
        assert self._channel
        attempt, waited, stopwatch = -1, 0.0, None
        while True:
            ready = select.select([self._channel, self._supervisor], [], [], _POLL_SECONDS)[0]
            if self._supervisor in ready:  # it sends nothing while it waits, so it is gone
                raise EOFError
            if ready or self.journal.counters[ATTEMPTS] != attempt:
                if waited and on_long_call:
                    on_long_call(waited)
                attempt, waited, stopwatch = self.journal.counters[ATTEMPTS], 0.0, None
            if ready:
                with suppressed(ConnectionError):
                    return self._channel.socket.recv(1)
                return b""
            trim_output(self._output)
            if self._most_mapped and (mapped_bytes(self._pid) or 0) > self._most_mapped:
                self._kill()  # as the system would, so that nobody is blamed
            if stopwatch is None:
                stopwatch = Stopwatch(self._pid, 5 * _POLL_SECONDS, self.journal.counters[THREAD])
                continue
            os.killpg(0, signal.SIGCONT)  # a call is not to blame for time in which it was stopped
            passed = stopwatch.lap()
            waited += passed / _SIMULATOR_LEEWAY if self.journal.simulator.activity else passed
            if waited > time_limit():
                return None

    def _wait_for_calls(self, order: Slice | Rerun) -> bytes | None:
        counters, warm_up = self.journal.counters, self._warm_up
        accepted, fair_operator, allowance = counters[ACCEPTED], "", 0.0

        def time_limit() -> float:
            nonlocal fair_operator, allowance
            if os.fstat(self._crash).st_size:  # it is dying, not working
                return (
                    _REPORTING_SECONDS
                    + (order.seconds if isinstance(order, Rerun) else 0)
                    + allowance
                )
            if counters[IMPORTING] == counters[ATTEMPTS] > 0:
                return _IMPORTING_SECONDS
            case = self._running_case()
            if case is None:
                return self._usual_limit(order, None)
            if counters[ACCEPTED] > accepted:
                warm_up.has_returned(case.operator)
            is_fair = self._is_fair(order, case)
            fair_operator = case.operator if is_fair else ""
            allowed = is_fair or isinstance(order, Rerun)
            allowance = warm_up.allowance(case.operator, is_fair) if allowed else 0
            return max(self._usual_limit(order, case), allowance)

        def on_long_call(seconds: float) -> None:
            if fair_operator:
                warm_up.has_taken(fair_operator, seconds)

        answer = self._wait(time_limit, on_long_call)
        if answer is None and fair_operator:
            warm_up.has_timed_out(fair_operator)
        if counters[ACCEPTED] > accepted and isinstance(order, Slice):
            warm_up.has_returned(order.operator.name)
        return answer

    def _is_fair(self, order: Slice | Rerun, case: Case) -> bool:
        """Whether it is worth waiting for: a small call, a seed, or one that is given full time."""
        if isinstance(order, Rerun):
            return order.seconds >= HANG_SECONDS or not may_be_slow(case)
        return not may_be_slow(case) or self._recent_cases(1)[-1] in order.untried

    def _usual_limit(self, order: Slice | Rerun, case: Case | None) -> float:
        extra = 0.0
        on_cpu = self.journal.counters[SIDE] == CPU or self.setup.traits.is_cpu
        if not on_cpu or (self._checker and self._checker.guards_heap):
            extra = self.setup.traits.grace_seconds * (4 if self._checker else 1)
        if case and self.setup.options.large_elements:
            extra += total_elements(case) / _ELEMENTS_PER_SECOND
        if isinstance(order, Rerun):
            return order.seconds + extra
        if self.setup.options.repeatable or (order.audits and self.journal.counters[SIDE] == CHECK):
            return _REPEATABLE_SECONDS + extra
        large = case and may_be_slow(case)
        return (_LARGE_CALL_SECONDS if large else _SMALL_CALL_SECONDS) + extra

    def _recent_cases(self, most: int = HISTORY) -> list[bytes]:
        return [self._oversized.get(case, case) for case in self.journal.recent_cases(most)]

    def _running_case(self) -> Case | None:
        with suppressed(msgspec.DecodeError, IndexError):
            return unpack_case(self._recent_cases(1)[-1])
        return None

    def _end_call(self, answer: bytes | None) -> int:
        """Ends the child, unless its thread is parked. Returns the status of its exit."""
        if answer is None and not (self._checker and self._checker.command):
            assert self._channel
            os.kill(self._pid, signal.SIGXCPU)  # the runtime answers with the frames
            if select.select([self._channel], [], [], _REPORTING_SECONDS)[0]:
                with suppressed(ConnectionError):
                    answer = self._channel.socket.recv(1)
        if answer == PARKED:
            return -signal.SIGKILL  # its report has the real signal
        # No change for a process that is ending; the end for one that only closed its socket.
        self._kill()
        return os.waitstatus_to_exitcode(self._reap())

    def _death(self, order: Slice | Rerun, answer: bytes | None) -> Incident | OwnFault:
        status, timed_out = self._end_call(answer), answer is None
        counters, case = self.journal.counters, self._running_case()
        if case is None and counters[CALLS]:
            return OwnFault("a worker's journal was overwritten", self._tail(self._output))
        detectors = (
            order.detectors
            if isinstance(order, Rerun)
            else self._choices[counters[DETECTORS] % len(self._choices)]
        )
        cases, moves = self._recent_cases(), self.journal.moves()
        if variant := self.journal.variant():
            case, detectors = variant
            cases.append(pack(case))
        elif counters[SIDE] == CPU:
            detectors = detectors.guarding("end")
        output = self._tail(self._output, _REPORT_BYTES)
        died = read_death(self._tail(self._crash, 1 << 20), case, death_by(status), output)
        if timed_out and self.journal.simulator.activity == cudasim.PREPARING:
            compiling = DeviceState(voided="its kernel takes too long to compile")
            return Incident(cases, detectors, Outcome("timed-out", (compiling,)), moves)
        if self.journal.simulator.activity:
            frames = "\n".join(frame.function for frame in died.death.frames)
            return OwnFault("a worker died or hung inside cudasim", f"{frames}\n{case}")
        outcome = outcome_of_death(died, output, timed_out, case, self.journal, self.setup.traits)
        return Incident(cases, detectors, outcome, moves)

    @staticmethod
    def _tail(fd: int, size: int = _OUTPUT_TAIL_BYTES) -> str:
        return tail(fd, size).decode(errors="replace")
