"""Runs reproducers, capped and in a scratch folder."""

import itertools
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from opfuzz._launch.worker_process import (
    WAKE_SECONDS,
    child_environment,
    has_answered,
    kill_group,
    wake_group,
)
from opfuzz._native.crash_report import signal_name
from opfuzz._protocol.device_traits import Checker, DeviceTraits
from optriage.base.log import suppressed
from optriage.evidence.outcome import NO_DETECTORS, Detectors
from optriage.finding.runner import ScriptRun

_HERE = Path(__file__).parent
_HOST = _HERE.parent / "worker/scripts/fork_host.py"


def capped(roomy: bool) -> list[str]:
    """Goes before a command."""
    command = [sys.executable, "-I", "-S", str(_HERE / "capped_exec.py")]
    return [*command, "--roomy"] if roomy else command


def replay_arguments(program: str, detectors: Detectors, lcov: str = "") -> list[str]:
    """Goes between the interpreter and the program's own arguments."""
    settings = msgspec.json.encode(detectors).decode()
    return ["-m", "opfuzz.worker.scripts.replay", settings, program, lcov]


class ScriptRunner:
    def __init__(
        self,
        scratch: Path,
        traits: DeviceTraits | None = None,
        large: bool = False,
        *,
        python: str = sys.executable,
        preload: bool = False,
    ) -> None:
        """Prepares to run scripts, with the device's preloads in place for them to turn on."""
        self._python, self._preload = python, preload
        self._scratch, self._traits = scratch, traits or DeviceTraits()
        self._large = large  # takes longer than a fork is given
        self._roomy = large or not self._traits.caps_host or self._traits.sanitized
        self._killed = False
        self._hosts: dict[bool, subprocess.Popen[str]] = {}  # by whether they replay
        self._stirrings = itertools.count(1)
        self._latest: subprocess.Popen[str] | None = None

    def run(self, script: str, under: Detectors | None) -> ScriptRun:
        """Runs it in a new interpreter: plainly, or as `replay` does with the detectors `under`."""
        return self._captured(script, partial(self._run_in_new_interpreter, under))

    def run_in_fork(
        self, script: str, under: Detectors | None, other_heap: bool = False
    ) -> ScriptRun:
        """Spares it the import of torch where it can. An `other_heap` differs on every run."""
        can_fork = self._traits.start == "fork"
        if self._large or (under and (under.checker or not can_fork)):
            return self.run(script, under)
        stirring = next(self._stirrings) if other_heap else 0
        return self._captured(script, partial(self._run_in_host, under, stirring))

    def _captured(self, script: str, run: Callable[[Path], int | None]) -> ScriptRun:
        with tempfile.TemporaryDirectory(prefix="script-", dir=self._scratch) as name:
            folder = Path(name)
            (folder / "repro.py").write_text(script, encoding="utf-8")
            outputs = [folder / "out", folder / "err"]
            for output in outputs:
                output.touch()
            status = run(folder)
            out, err = (output.read_text(errors="replace") for output in outputs)
        if status is None:
            return ScriptRun("SIGKILL", None, out, err)
        if status < 0:
            return ScriptRun(signal_name(-status), None, out, err)
        return ScriptRun(None, status, out, err)

    def _start(
        self, arguments: list[str], under: Detectors | None, **options: Any
    ) -> subprocess.Popen[str]:
        checker = self._traits.checkers[under.checker] if under and under.checker else Checker()
        preload = self._preload or bool(under and not under.checker)
        # A script that crashes or is killed leaves its temporary files behind.
        environment = child_environment(preload, self._traits) | {"TMPDIR": str(self._scratch)}
        return subprocess.Popen(
            [*capped(self._roomy), *checker.command, self._python, *arguments],
            env=environment | checker.environment,
            start_new_session=True,
            text=True,
            **options,
        )

    def _run_in_new_interpreter(self, under: Detectors | None, folder: Path) -> int | None:
        if self._killed:
            return None
        if self._traits.profile.simulated and self._python == sys.executable:
            under = under or NO_DETECTORS  # a user's kernels need what a replay sets up
        is_replayed = under and not under.checker
        arguments = replay_arguments("repro.py", under) if under and is_replayed else ["repro.py"]
        with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
            self._latest = self._start(
                ["-X", "faulthandler", *arguments],
                under,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )
        if self._killed:  # just before there was a process to kill
            self.kill()
        return self._wait_for(self._latest)

    @staticmethod
    def _wait_for(process: subprocess.Popen[str]) -> int:
        while True:
            try:
                return process.wait(WAKE_SECONDS)
            except subprocess.TimeoutExpired:
                wake_group(process)

    def _start_host(self, replays: bool) -> subprocess.Popen[str]:
        traits = self._traits
        # An import might start a real device, which no fork could then use.
        follows_imports = traits.is_cpu or traits.profile.simulated
        forks = traits.start == "fork"
        settings = {"forks": forks, "replays": replays, "follows_imports": follows_imports}
        self._hosts[replays] = host = self._start(
            ["-c", _HOST.read_text(), json.dumps(settings)],
            NO_DETECTORS if replays else None,
            cwd=self._scratch,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        if self._killed:
            self.kill()
        return host

    def _run_in_host(self, under: Detectors | None, stirring: int, folder: Path) -> int | None:
        """Runs the script where torch is imported already, or else in a new interpreter."""
        replays = under is not None
        host = self._hosts.get(replays) or self._start_host(replays)
        assert host.stdin and host.stdout
        detectors = msgspec.json.encode(under).decode() if under else ""
        with suppressed(BrokenPipeError, ValueError):
            print(json.dumps([str(folder), detectors, stirring]), file=host.stdin, flush=True)
            while not has_answered(host, host.stdout):
                pass
            if self._traits.start == "fork":
                return int(host.stdout.readline())
            if host.stdout.readline():  # it has begun the script itself, so the next can start
                self._latest = host
                self._start_host(replays)
                with host:
                    return self._wait_for(host)
        self._drop_host(replays)
        return self._run_in_new_interpreter(under, folder)

    def kill(self) -> None:
        """Kills the running script. Any thread may call it."""
        self._killed = True
        for process in filter(None, (*self._hosts.values(), self._latest)):
            kill_group(process)

    def close(self) -> None:
        self.kill()
        for replays in list(self._hosts):
            self._drop_host(replays)

    def _drop_host(self, replays: bool) -> None:
        if host := self._hosts.pop(replays, None):
            kill_group(host)
            with suppressed(BrokenPipeError):
                host.communicate()
