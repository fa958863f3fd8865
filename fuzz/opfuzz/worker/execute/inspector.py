"""Runs a case: has the executor make its call, and then has each check's observer look at it."""

import functools
from collections.abc import Callable, Container, Mapping
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from opfuzz._protocol.messages import Incident
from opfuzz.worker.execute.cpu import Executor
from opfuzz.worker.execute.observer import Observer, Skip
from opfuzz.worker.execute.outcomes import outcome_of_run
from opfuzz.worker.execute.run import Run
from opfuzz.worker.process.journal import ACCEPTED, RAN, REPEATS, UNBUILT, UNJUDGED
from optriage.case.model import Case
from optriage.evidence.outcome import Detectors, Outcome, Sign, Unjudged


class _Watcher(NamedTuple):
    number: int  # in the registry
    check: str
    observer: Observer


class Inspector:
    def __init__(
        self, executor: Executor, registry: Mapping[str, type[Observer]], checks_off: Container[str]
    ) -> None:
        self.executor, self._counters = executor, executor.journal.counters
        named = ((name, kind(executor, checks_off)) for name, kind in registry.items())
        everyone = (_Watcher(number, *pair) for number, pair in enumerate(named))
        self._watchers = [
            one for one in everyone if one.check not in checks_off and one.observer.suits_process()
        ]
        self._due_under = functools.cache(self._due)

    def has(self, check: str) -> bool:
        return any(one.check == check for one in self._watchers)

    def _due(self, detectors: Detectors) -> list[_Watcher]:
        if detectors.setting:  # only the simulator looks at such a call
            return []
        due = {"every": True, "inspected": detectors.inspect, "repeated": detectors.repeated}
        due["audited"] = detectors.audit
        wanted = (one for one in self._watchers if detectors.check in ("", one.check))
        return [one for one in wanted if due[one.observer.looks_at]]

    def run(self, run: Run, look_last: Callable[[Run], None] | None = None) -> Run:
        """Runs a case. `look_last` sees it before its tensors are released."""
        detectors, counters = run.detectors, self._counters
        watchers = self._due_under(detectors)
        self.executor.begin(
            run, partial(_before, watchers, run.case) if detectors.inspect else None
        )
        judged = self._observe(run, watchers) if watchers else ()
        if look_last:
            look_last(run)
        self.executor.end(run)
        if not run.voided:
            for number in judged:
                counters[UNJUDGED + number] -= 1
                counters[RAN + number] += 1
        if detectors.repeated:
            counters[REPEATS] += 1
        elif run.attempt.error is None:
            counters[ACCEPTED] += 1
        elif run.attempt.unbuilt and not run.voided:
            counters[UNBUILT] += 1
        return run

    def _observe(self, run: Run, watchers: list[_Watcher]) -> list[int]:
        """Returns the numbers of those that have come to a verdict."""
        judged = []
        for number, check, observer in watchers:
            is_in_doubt = run.has_fault or not self.executor.is_sound
            if not is_in_doubt and (run.attempt.unbuilt or not observer.applies(run)):
                continue
            self._counters[UNJUDGED + number] += 1  # and so it stays, if the process dies
            if is_in_doubt:
                continue
            try:
                sign = self._sign(run, observer)
            except Skip:
                self._counters[UNJUDGED + number] -= 1
                continue
            if sign:
                run.note(replace(sign, check=check))
            if type(sign) is not Unjudged:
                run.suspicious |= sign is not None
                judged.append(number)
        return judged

    def _sign(self, run: Run, observer: Observer) -> Sign | None:
        if not run.suspicious:
            return observer.observe(run)
        # This one's crash must not hide what the others have seen.
        so_far = Incident([run.packed], run.detectors, self.outcome(run))
        with self.executor.journal.noting_if_it_dies(so_far):
            return observer.observe(run)

    def outcome(self, run: Run) -> Outcome:
        return outcome_of_run(run, self.executor.traits)


def _before(watchers: list[_Watcher], case: Case, arguments: dict[str, Any]) -> dict[type, Any]:
    return {type(one.observer): one.observer.before(case, arguments) for one in watchers}
