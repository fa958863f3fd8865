"""The steps from a stored finding to a reproducer: confirm, minimize, write and verify a script."""

import time
from collections.abc import Callable
from itertools import islice

from msgspec.structs import replace

from optriage._confirm import Replayer, isolate, rerun
from optriage._finding import KINDS, Finding
from optriage._minimize import is_scriptable, is_valid_on_cpu, louder_forms, minimize
from optriage._reproducer import (
    crashes_without_guards,
    make_reproducer,
    shows_when_aligned,
    standalone_reproducer,
)
from optriage._runner import Runner, Trial
from optriage._signature import signature
from optriage._simplicity import complexity
from optriage._store.records import StoredFinding, StoredReproducer
from optriage._store.writer import Writer
from optriage._twins import dtype_twins

# Another case of a bucket may give a better script than the first. A campaign tries this many.
_MOST_CASES_MINIMIZED = 3
_MOST_LOUDER_FORMS = 2


def _promise(finding: Finding) -> tuple[bool, int]:
    """Lower promises a better reproducer."""
    return not is_scriptable(finding), KINDS.index(finding.kind)


def _plainness(finding: Finding) -> tuple[object, ...]:
    return (
        not is_valid_on_cpu(finding),
        finding.case.backward,
        "." in finding.case.operator,
        complexity(finding.cases),
    )


class Triage:
    def __init__(self, store: Writer, runner: Runner, on_other: Callable[[Finding], None]) -> None:
        """`on_other` gets failures met on the way that belong to another bucket."""
        self._store, self._runner, self._on_other = store, runner, on_other

    def _replayer(self, finding: Finding) -> Replayer:
        return Replayer(self._runner, finding, self._on_other)

    def confirm(self, stored: StoredFinding) -> bool:
        replayer, runner = self._replayer(stored.finding), self._runner
        finding = self._store.with_history(stored)
        finding = isolate(
            replace(finding, cases=tuple(filter(runner.can_run, finding.cases))), replayer
        )
        reruns = rerun(finding, replayer)
        if len(finding.cases) == len(stored.finding.cases):
            self._store.save_reruns(stored, reruns)
        else:
            self._store.save_derived(
                stored, "isolated", finding, reruns, runner.environment, runner.operator
            )
        return reruns.confirmed

    def candidates(self, bucket: str) -> list[StoredFinding]:
        """The bucket's confirmed cases as they were found, the most promising first."""
        usable = [s for s in self._store.findings(bucket) if s.confirmed and s.step != "minimized"]
        usable = [s for s in usable if all(map(self._runner.can_run, s.finding.cases))]
        return sorted(usable, key=lambda s: (_promise(s.finding), _plainness(s.finding)))

    def next_to_minimize(self, bucket: str) -> StoredFinding | None:
        """A case worth minimizing: any, or one that promises more than the present reproducer."""
        done = {s.origin for s in self._store.findings(bucket) if s.step == "minimized"}
        candidates, present = self.candidates(bucket), self._store.reproducer(bucket)
        if present is None:
            return next(iter(candidates), None)
        untried = next((s for s in candidates if s.id not in done), None)
        if untried is None or len(done) >= _MOST_CASES_MINIMIZED:
            return None
        _, *achieved, _ = self._quality(present)
        better = not present.verified or _promise(untried.finding) < tuple(achieved)
        return untried if better else None

    def _quality(self, reproducer: StoredReproducer) -> tuple[bool, bool, int, object]:
        """Lower is better."""
        finding = self._store.finding(reproducer.finding).finding
        needs_opfuzz = reproducer.form == "opfuzz"
        return not reproducer.verified, needs_opfuzz, KINDS.index(finding.kind), _plainness(finding)

    def _ask_checker(self, stored: StoredFinding, smallest: Finding) -> None:
        """A checker names the kernel and the access behind a fault that only showed its effect."""
        checker = self._runner.confirming_checker
        if not checker or smallest.detectors.checker or smallest.device == "cpu":
            return
        if smallest.kind in ("memory", "crash", "wrong-result"):
            trial = Trial(smallest.cases, replace(smallest.detectors, checker=checker))
            found = self._runner.run(trial).finding
            if found and found.kind == "memory" and signature(found) != signature(smallest):
                self._store.add_signature(stored.id, signature(found))
                self._on_other(found)

    def minimize(self, stored: StoredFinding) -> bool:
        """Gives the bucket a reproducer from this case, unless it has a better one.

        False if the case no longer fails.
        """
        replayer, runner = self._replayer(stored.finding), self._runner
        started = time.monotonic()
        # A process that is reused is faster, but may fail because of an earlier try.
        for fresh in (False, True):
            smallest = minimize(stored.finding, replayer, fresh=fresh)
            seconds = time.monotonic() - started
            reruns = rerun(smallest, replayer)
            if reruns.confirmed:
                break
        else:
            smallest, reruns = stored.finding, rerun(stored.finding, replayer)
            if not reruns.confirmed:
                self._store.save_reruns(stored, reruns)  # so that the next candidate gets its turn
                return False
        for twin in dtype_twins(smallest, runner):
            self._store.add_signature(stored.id, signature(twin))
        self._ask_checker(stored, smallest)
        aligned = shows_when_aligned(smallest, replayer)
        if aligned is False:  # zeros can hide a stray read that the original values show
            aligned = shows_when_aligned(stored.finding, replayer) or False
        written = None
        if not is_scriptable(smallest) and not crashes_without_guards(smallest, replayer):
            for louder in islice(louder_forms(smallest, replayer), _MOST_LOUDER_FORMS):
                if written := standalone_reproducer(louder, replayer):
                    smallest, reruns, aligned = louder, rerun(louder, replayer), None
                    break
        script, form, verified = written or make_reproducer(smallest, replayer)
        finding_id = self._store.save_derived(
            stored, "minimized", smallest, reruns, runner.environment, runner.operator
        )
        made = StoredReproducer(finding_id, form, script, verified, seconds, aligned)
        present = self._store.reproducer(self._store.finding(finding_id).bucket)
        if present is None or self._quality(made) <= self._quality(present):
            self._store.save_reproducer(made)
        return True
