"""A runner that makes no experiment twice. Searches overlap, within a bucket and between them."""

import threading
from collections import OrderedDict

from optriage.case.codec import pack
from optriage.case.model import Case
from optriage.case.schema import Operator
from optriage.evidence.outcome import Detectors
from optriage.finding.model import Finding
from optriage.finding.runner import Runner, ScriptRun, Trial, Verdict
from optriage.finding.visibility import Capabilities

_MOST_VERDICTS = 4096


class Memo:
    """The verdicts that were used last. The jobs of one build may share it."""

    def __init__(self) -> None:
        self._verdicts: OrderedDict[bytes, Verdict] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: bytes) -> Verdict | None:
        with self._lock:
            if key in self._verdicts:
                self._verdicts.move_to_end(key)
            return self._verdicts.get(key)

    def put(self, key: bytes, verdict: Verdict) -> None:
        with self._lock:
            self._verdicts[key] = verdict
            if len(self._verdicts) > _MOST_VERDICTS:
                self._verdicts.popitem(last=False)


class MemoRunner:
    """A trial in a fresh process is always run, since those are what confirms."""

    def __init__(self, runner: Runner, memo: Memo) -> None:
        self._runner, self._memo = runner, memo
        self.environment, self.public = runner.environment, runner.public

    def run(self, trial: Trial) -> Verdict:
        if trial.fresh:
            return self._runner.run(trial)
        if (verdict := self._memo.get(key := pack(trial))) is None:
            verdict = self._runner.run(trial)
            if verdict.outcome.ending != "not-run":
                self._memo.put(key, verdict)
        return verdict

    @property
    def confirming_checker(self) -> str:
        return self._runner.confirming_checker

    @property
    def capabilities(self) -> Capabilities:
        return self._runner.capabilities

    def clock(self) -> float:
        return self._runner.clock()

    def operator(self, name: str) -> Operator:
        return self._runner.operator(name)

    def can_run(self, case: Case) -> bool:
        return self._runner.can_run(case)

    def script_runner(self, finding: Finding) -> Runner:
        return self._runner.script_runner(finding)

    def run_script(self, script: str, under: Detectors | None, other_heap: bool) -> ScriptRun:
        return self._runner.run_script(script, under, other_heap)
