"""A runner that makes no experiment twice. Searches overlap, within a bucket and between them."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from itertools import islice, takewhile

from optriage.case.codec import pack
from optriage.case.model import Case
from optriage.case.schema import Operator
from optriage.evidence.outcome import Detectors
from optriage.finding.model import Finding
from optriage.finding.runner import Runner, ScriptRun, Trial, Verdict
from optriage.finding.visibility import Capabilities

_MOST_VERDICTS = 4096
# Trials that are run ahead. They grow in number while none ends its process.
_FEWEST_TOGETHER, _MOST_TOGETHER = 4, 32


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
        if verdict.outcome.ending == "not-run":  # another try may fare better
            return
        with self._lock:
            self._verdicts[key] = verdict
            if len(self._verdicts) > _MOST_VERDICTS:
                self._verdicts.popitem(last=False)


def _is_light(trial: Trial) -> bool:
    """Whether its round trip costs more than its call, so that a needless one loses little."""
    is_plain = len(trial.cases) == 1 and not (trial.fresh or trial.traces or trial.asks_reference)
    return is_plain and not (trial.detectors.audit or trial.detectors.repeated)


class MemoRunner:
    """A trial in a fresh process is always run, since those are what confirms."""

    def __init__(
        self, runner: Runner, memo: Memo, run_together: Callable[[Sequence[Trial]], list[Verdict]]
    ) -> None:
        self._runner, self._memo, self._run_together = runner, memo, run_together
        self._together = _FEWEST_TOGETHER
        self.environment, self.public = runner.environment, runner.public

    def run(self, trial: Trial) -> Verdict:
        if trial.fresh:
            return self._runner.run(trial)
        if (verdict := self._memo.get(key := pack(trial))) is None:
            self._memo.put(key, verdict := self._runner.run(trial))
        return verdict

    def foresee(self, trials: Iterable[Trial]) -> None:
        upcoming = takewhile(_is_light, trials)
        if (first := next(upcoming, None)) is None or self._memo.get(pack(first)):
            return
        ahead = (
            one for one in islice(upcoming, self._together - 1) if not self._memo.get(pack(one))
        )
        batch = [first, *ahead]
        verdicts = self._run_together(batch)
        for trial, verdict in zip(batch, verdicts, strict=False):
            self._memo.put(pack(trial), verdict)
        is_whole = len(verdicts) == len(batch) and not verdicts[-1].outcome.ends_the_process
        self._together = min(2 * self._together, _MOST_TOGETHER) if is_whole else _FEWEST_TOGETHER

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
