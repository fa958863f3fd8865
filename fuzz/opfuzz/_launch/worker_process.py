"""Starts the processes that import torch."""

import os
import selectors
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from opfuzz._files.cache import cache_folder
from opfuzz._files.scratch import tail, trim_output
from opfuzz._launch.interpreter import THIS_PYTHON, Interpreter
from opfuzz._launch.log_relay import LogRelay
from opfuzz._native import cudasim, runtime, self_test
from opfuzz._protocol.channel import Channel
from opfuzz._protocol.device_traits import Checker, DeviceTraits
from opfuzz._protocol.messages import Describe, Message, Refusal, Setup
from optriage.base.errors import CannotFuzz, InputError
from optriage.base.log import log, suppressed
from optriage.base.text import printable
from optriage.environment.loads import ASAN_OPTIONS

# A thread pool would make forking hang, and hide a kernel's callers from its stack.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
WAKE_SECONDS = 0.25
_SOCKET_SECONDS = 30  # for the rest of a message
_LAST_WORDS_BYTES = 2000


def child_environment(preload: bool, traits: DeviceTraits | None = None) -> dict[str, str]:
    environment = {**os.environ, **_ONE_THREAD, "PYTHONHASHSEED": "0"}
    environment["OMP_WAIT_POLICY"] = "PASSIVE"  # or threads that an audit has started spin on
    # The last is from Dask, and would have the heap handed back and faulted in again all the time.
    for unwanted in ("TORCH_SHOW_CPP_STACKTRACES", "PYTHONFAULTHANDLER", "MALLOC_TRIM_THRESHOLD_"):
        environment.pop(unwanted, None)
    if traits:
        for name, value in traits.environment.items():
            environment.pop(name, None)
            if value is not None:
                environment[name] = value
    environment["MALLOC_ARENA_MAX"] = "1"  # or each parked thread would reserve a heap of its own
    environment["OPFUZZ_CACHE"] = str(cache_folder())
    # Children run in a scratch folder, so relative entries would point elsewhere.
    if entries := environment.get("PYTHONPATH"):
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, entries.split(os.pathsep)))
    if traits and traits.profile.simulated:
        environment = cudasim.preloading(environment, traits.profile)
    return self_test.preloading(environment) if preload else environment


def checked_environment(environment: dict[str, str], checker: Checker) -> dict[str, str]:
    """Adapts the environment to a checker. One that wraps the process has its own allocator."""
    if checker.command:
        environment = runtime.not_preloading(environment)
    return environment | checker.environment


def _signal_group(process: subprocess.Popen[Any], number: signal.Signals) -> None:
    if process.returncode is None:  # until it is waited for, its id cannot be reused
        with suppressed(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)


def kill_group(process: subprocess.Popen[Any]) -> None:
    """Ends a process that leads its own session, with all that it started."""
    _signal_group(process, signal.SIGKILL)


def wake_group(process: subprocess.Popen[Any]) -> None:
    """Sends SIGCONT to the process's group, in case someone has stopped it."""
    _signal_group(process, signal.SIGCONT)


def has_answered(process: subprocess.Popen[Any], source: Any) -> bool:
    """Whether an answer comes within a moment. If not, wakes the process with SIGCONT."""
    with selectors.DefaultSelector() as selector:
        selector.register(source, selectors.EVENT_READ)
        if selector.select(WAKE_SECONDS):
            return True
    wake_group(process)
    return False


class WorkerGone(Exception):
    """The worker's parent process ended. No case runs there, so no case is to blame."""


class WorkerProcess:
    def __init__(
        self,
        scratch: Path,
        first_message: Describe | Setup,
        preload: bool,
        python: Interpreter = THIS_PYTHON,
    ) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="worker-", dir=scratch))
        ours, theirs = socket.socketpair()
        describes = isinstance(first_message, Describe)
        traits = (
            DeviceTraits(first_message.device)
            if isinstance(first_message, Describe)
            else first_message.traits
        )
        environment = child_environment(preload, traits) | {"TMPDIR": str(self.folder)}
        self._relay = LogRelay(self.folder)
        environment |= self._relay.environment
        if describes:  # whether a library needs ASan shows only once it is loaded
            environment["ASAN_OPTIONS"] = f"{ASAN_OPTIONS}:verify_asan_link_order=0"
        self._log = (self.folder / "log").open("a+b", buffering=0)
        with theirs:
            self._process = subprocess.Popen(
                [*python.worker_command, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                cwd=self.folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,  # Ctrl-C is for the supervisor alone
            )
        task = "describe torch" if describes else f"run cases on {first_message.device}"
        log.info("Started %s, process %d, to %s", self.folder.name, self._process.pid, task)
        self._channel = Channel(ours)
        self.send(first_message)

    def send(self, message: Message) -> None:
        """Sends a message. A failure shows only when the answer is awaited."""
        wake_group(self._process)
        self._channel.socket.settimeout(_SOCKET_SECONDS)
        with suppressed(EOFError, TimeoutError):
            self._channel.send(message)

    def started(self, seconds: float = 300) -> Any:
        """Waits for the answer to the first message, and returns it."""
        try:
            answer = self.receive(seconds)
        except WorkerGone as gone:
            raise CannotFuzz(f"no worker would start: {gone}") from None
        if isinstance(answer, Refusal):
            raise (InputError if answer.bad_input else CannotFuzz)(answer.message)
        return answer

    def ask(self, message: Message, seconds: float) -> Any:
        self.send(message)
        return self.receive(seconds)

    def receive(self, seconds: float) -> Any:
        try:
            # By turns and not by the clock, which runs on while the machine is suspended.
            turns_left = seconds / WAKE_SECONDS
            trim_output(self._log.fileno())
            while not has_answered(self._process, self._channel):
                trim_output(self._log.fileno())
                if (turns_left := turns_left - 1) <= 0:
                    raise TimeoutError
            return self._channel.receive()
        except TimeoutError:
            raise WorkerGone(f"it gave no answer in {seconds:.0f} s") from None
        except EOFError:
            raise WorkerGone(self._last_words()) from None
        finally:
            self._relay.pass_on()

    def _last_words(self) -> str:
        said = tail(self._log.fileno(), _LAST_WORDS_BYTES).decode(errors="replace")
        log.info("%s has ended. Its last output:\n%s", self.folder.name, said.strip())
        lines = said.strip().splitlines()
        with suppressed(subprocess.TimeoutExpired):
            status = self._process.wait(1)
            # A group's id is not reused while it has members, such as what an operator started.
            with suppressed(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            if status < 0:
                return f"it was ended by {signal.Signals(-status).name}"
        return printable(lines[-1]) if lines else "it ended without a word"

    def kill(self) -> None:
        """Kills the worker, from any thread. Whoever waits for an answer gets WorkerGone."""
        kill_group(self._process)

    def close(self) -> None:
        self.kill()
        self._process.wait()
        self._channel.socket.close()
        self._log.close()
        shutil.rmtree(self.folder, ignore_errors=True)


def stop_signals() -> list[signal.Signals]:
    """Lists the signals that end a command, less those that it was told to ignore."""
    usual = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    return [number for number in usual if signal.getsignal(number) != signal.SIG_IGN]
