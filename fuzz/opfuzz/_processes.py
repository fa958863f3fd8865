"""Starts the processes that import torch."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from opfuzz._cache import cache_folder
from opfuzz._device import Checker, DeviceTraits
from opfuzz._native import runtime
from opfuzz._protocol import Channel, Message, Refusal, Setup
from optriage._errors import CannotFuzz, InputError
from optriage._loads import ASAN_OPTIONS
from optriage._text import printable

# A thread pool would make forking hang, and hide a kernel's callers from its stack.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


def child_environment(preload: bool, traits: DeviceTraits | None = None) -> dict[str, str]:
    environment = {**os.environ, **_ONE_THREAD, "PYTHONHASHSEED": "0"}
    for noisy in ("TORCH_SHOW_CPP_STACKTRACES", "PYTHONFAULTHANDLER"):
        environment.pop(noisy, None)
    for name, value in traits.environment.items() if traits else ():
        environment.pop(name, None)
        if value is not None:
            environment[name] = value
    environment["OPFUZZ_CACHE"] = str(cache_folder())
    # Children run in a scratch folder, so relative entries would point elsewhere.
    if entries := environment.get("PYTHONPATH"):
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, entries.split(os.pathsep)))
    return runtime.preloading(environment) if preload else environment


def checked_environment(environment: dict[str, str], checker: Checker) -> dict[str, str]:
    """A checker that wraps the process brings allocator hooks of its own."""
    if checker.command:
        environment = runtime.not_preloading(environment)
    return environment | checker.environment


def kill_group(process: subprocess.Popen[Any]) -> None:
    """Ends a process that leads its own session, with all that it started."""
    if process.returncode is None:  # until it is waited for, its id cannot be reused
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)


class WorkerGone(Exception):
    """The worker's parent process ended. No case runs there, so no case is to blame."""


class WorkerProcess:
    def __init__(self, scratch: Path, first_message: Message, preload: bool) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="worker-", dir=scratch))
        ours, theirs = socket.socketpair()
        traits = first_message.traits if isinstance(first_message, Setup) else None
        environment = child_environment(preload, traits) | {"TMPDIR": str(self.folder)}
        if traits is None:  # whether a library needs ASan shows only once it is loaded
            environment["ASAN_OPTIONS"] = f"{ASAN_OPTIONS}:verify_asan_link_order=0"
        with theirs, (self.folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "opfuzz.worker", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                cwd=self.folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for the supervisor alone
            )
        self._channel = Channel(ours)
        with contextlib.suppress(EOFError):
            self._channel.send(first_message)

    def started(self, seconds: float = 300) -> Any:
        """The answer to the first message."""
        try:
            answer = self._receive(seconds)
        except WorkerGone as gone:
            raise CannotFuzz(f"no worker would start: {gone}") from None
        if isinstance(answer, Refusal):
            raise (InputError if answer.bad_input else CannotFuzz)(answer.message)
        return answer

    def ask(self, message: Message, seconds: float) -> Any:
        with contextlib.suppress(EOFError):
            self._channel.send(message)
        return self._receive(seconds)

    def _receive(self, seconds: float) -> Any:
        self._channel.socket.settimeout(seconds)
        try:
            return self._channel.receive()
        except TimeoutError:
            raise WorkerGone(f"it gave no answer in {seconds:.0f} s") from None
        except EOFError:
            raise WorkerGone(self._last_words()) from None

    def _last_words(self) -> str:
        lines = []
        with contextlib.suppress(OSError):
            lines = (self.folder / "log").read_text(errors="replace").strip().splitlines()
        with contextlib.suppress(subprocess.TimeoutExpired):
            if (status := self._process.wait(1)) < 0:
                return f"it was ended by {signal.Signals(-status).name}"
        return printable(lines[-1]) if lines else "it ended without a word"

    def kill(self) -> None:
        """From any thread. Whoever waits for an answer gets WorkerGone."""
        kill_group(self._process)

    def close(self) -> None:
        self.kill()
        self._process.wait()
        self._channel.socket.close()


def stop_signals() -> list[signal.Signals]:
    """The signals that end a command, less those that nohup or a shell has told it to ignore."""
    usual = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    return [number for number in usual if signal.getsignal(number) != signal.SIG_IGN]
