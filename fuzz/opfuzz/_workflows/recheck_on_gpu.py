"""Runs a simulated bucket's script on a real GPU, under compute-sanitizer where that can see it."""

import contextlib
import re
from collections.abc import Callable
from pathlib import Path

from opfuzz._catalog.build import describe_build
from opfuzz._launch.script_runner import ScriptRunner
from opfuzz._native.cudasim import device_meant
from optriage.base.errors import CannotFuzz
from optriage.base.text import last_line, shorten
from optriage.confirm.recheck import Answer, missing_target
from optriage.confirm.verify_script import fails_as_stated
from optriage.environment.loads import Loads
from optriage.evidence.device_reports import read_device_report
from optriage.evidence.error_messages import is_out_of_memory
from optriage.evidence.outcome import Detectors
from optriage.finding.model import Finding
from optriage.finding.runner import ScriptRun
from optriage.finding.visibility import sanitizer_tool
from optriage.script.assemble import write_script
from optriage.store.writer import Writer

# What a GPU or its tools call a fault that the simulator has another name for.
_ON_A_GPU = {
    "unwritten": "uninitialized",
    "barrier": "race",
    "mask": "race",
    "device": "bad-access",
}
_SHOWN_WITHOUT_TOOL = ("assert", "failure", "device", "bad-access")
_CANNOT_RUN = re.compile(
    r"invalid device ordinal|ModuleNotFoundError|has no attribute|No such file"
)
_SAID_CHARACTERS = 120


def _answer(finding: Finding, run: ScriptRun, tool: str) -> Answer:
    """Judges a run. `tool` is the one that it was under, if any."""
    said, stored = shorten(last_line(run.stderr).strip(), _SAID_CHARACTERS), finding.outcome.report
    under = f"under {tool}" if tool else ""
    if is_out_of_memory(said) or _CANNOT_RUN.search(run.stderr) or run.signal == "SIGALRM":
        return Answer("could not run", said)
    if stored is None and fails_as_stated(finding, run):
        return Answer("same fault")
    if report := read_device_report(run.stdout + run.stderr):
        is_alike = stored and report.fault in (stored.fault, _ON_A_GPU.get(stored.fault))
        is_there = stored and report.kernel in ("", stored.kernel)
        if (is_alike and is_there) or (stored and stored.fault == report.fault == "assert"):
            return Answer("same fault", under)
        return Answer("different fault", shorten(report.text, _SAID_CHARACTERS))
    if run.exit_status != 0:
        return Answer("different fault", run.signal or said)
    if stored and not tool and stored.fault not in ("assert", "failure"):
        return Answer("could not run", "a GPU need not show it without compute-sanitizer")
    return Answer("passes", under)


class RealGpu(contextlib.ExitStack):
    def __init__(
        self, store: Writer, device: str, loads: Loads, scratch: Path, say: Callable[[str], None]
    ) -> None:
        """Raises CannotFuzz where there is no such GPU."""
        super().__init__()
        if device_meant(device) != device:
            raise CannotFuzz(f"{device} is the simulated GPU here, which proves nothing")
        build = describe_build(loads, device, say=say)
        self._store, self.environment, self._traits = store, build.environment, build.traits
        self._operators = {operator.name for operator in build.operators}
        self._scripts = ScriptRunner(scratch, build.traits)
        self.callback(self._scripts.close)

    def replay(self, bucket: str) -> Answer:
        """Runs the bucket's script, and stores the answer."""
        stored = self._store.lead(bucket)
        answer = self._replayed(stored.finding)
        if stored.finding.profile.simulated:
            self._store.save_gpu_replay(stored, self.environment, answer.result, answer.detail)
        return answer

    def _replayed(self, finding: Finding) -> Answer:
        report, loads = finding.outcome.report, self.environment.loads
        if finding.log or not finding.profile.simulated:
            return Answer("could not run", "it has no call that was simulated")
        if finding.case.operator not in self._operators:
            return Answer("could not run", f"this torch has no operator {finding.case.operator}")
        if missing := missing_target(finding, self._store.operator, loads):
            return Answer("could not run", missing)
        tool = sanitizer_tool(finding)
        if report and not tool and report.fault not in _SHOWN_WITHOUT_TOOL:
            return Answer("could not run", "no tool of compute-sanitizer looks for this")
        tool = tool if tool and not self._traits.checkers[tool].missing else ""
        needs_guards = finding.outcome.access.in_guard_pool
        under = Detectors(checker=tool) if tool else finding.detectors if needs_guards else None
        script = write_script(finding, "plain", self._store.operator, loads)
        return _answer(finding, self._scripts.run(script, under), tool)
