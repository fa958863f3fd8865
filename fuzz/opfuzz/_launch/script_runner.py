"""Runs reproducers, capped and in a scratch folder."""

import subprocess
import sys
import tempfile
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
        self._host: subprocess.Popen[str] | None = None
        self._latest: subprocess.Popen[str] | None = None

    def run(self, script: str, under: Detectors | None, new_interpreter: bool) -> ScriptRun:
        with tempfile.TemporaryDirectory(prefix="script-", dir=self._scratch) as name:
            folder = Path(name)
            (folder / "repro.py").write_text(script, encoding="utf-8")
            outputs = [folder / "out", folder / "err"]
            for output in outputs:
                output.touch()
            status = None if new_interpreter or under or self._large else self._run_in_host(folder)
            if status is None and not self._killed:
                status = self._run_in_new_interpreter(folder, under)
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
        environment = child_environment(preload, self._traits)
        return subprocess.Popen(
            [*capped(self._roomy), *checker.command, self._python, *arguments],
            env=environment | checker.environment,
            start_new_session=True,
            text=True,
            **options,
        )

    def _run_in_new_interpreter(self, folder: Path, under: Detectors | None) -> int:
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

    def _start_host(self) -> subprocess.Popen[str]:
        self._host = self._start(
            ["-c", (_HERE.parent / "worker/scripts/fork_host.py").read_text(), self._traits.start],
            None,
            cwd=self._scratch,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        if self._killed:
            self.kill()
        return self._host

    def _run_in_host(self, folder: Path) -> int | None:
        """Runs the script where torch is imported already. Returns its status, or None."""
        host = self._host or self._start_host()
        assert host.stdin and host.stdout
        with suppressed(BrokenPipeError, ValueError):
            print(folder, file=host.stdin, flush=True)
            while not has_answered(host, host.stdout):
                pass
            if self._traits.start == "fork":
                return int(host.stdout.readline())
            if host.stdout.readline():  # it has begun the script itself, so the next can start
                self._latest = host
                self._start_host()
                with host:
                    return self._wait_for(host)
        self._drop_host()
        return None

    def kill(self) -> None:
        """Kills the running script. Any thread may call it."""
        self._killed = True
        for process in filter(None, (self._host, self._latest)):
            kill_group(process)

    def close(self) -> None:
        self.kill()
        self._drop_host()

    def _drop_host(self) -> None:
        if host := self._host:
            self._host = None
            kill_group(host)
            with suppressed(BrokenPipeError):
                host.communicate()
