"""Runs what is known to have failed: the baseline's entries, and the database's buckets."""

from collections.abc import Iterable
from typing import NamedTuple

from opfuzz._catalog.scope import Scope
from opfuzz._jobs.job import Job
from opfuzz._native.libraries import library_at
from opfuzz._workflows.smoke.triage_queue import SmokeQueue
from optriage.case.schema import namespace_of
from optriage.confirm.recheck import (
    Answer,
    answer_after,
    by_simulation,
    cases_to_recheck,
    death_in,
    recheck,
    recheck_with,
)
from optriage.environment.loads import TARGET_OVERLOAD
from optriage.finding.model import Finding
from optriage.finding.runner import Trial
from optriage.finding.visibility import AGAINST, has_reference
from optriage.oracle.judging import title
from optriage.oracle.signature import signature
from optriage.smoke.baseline import Entry
from optriage.smoke.result import EntryState, UncheckedBucket
from optriage.store.records import StoredFinding
from optriage.store.writer import Writer

# A confirmed case fails at least every other time. Each try at a hang may take seconds.
_TRIES, _TRIES_OF_HANG = 10, 2


class Replayed(NamedTuple):
    entry: Entry
    state: EntryState
    detail: str = ""
    found: Finding | None = None

    @property
    def signatures(self) -> set[str]:
        """The signatures that it accepts. In this build the same fault may have another."""
        moved = [signature(self.found)] if self.found and self.state != "stale" else []
        return {*self.entry.signatures, *moved}

    def is_for_another_check(self, store: Writer, bucket: str) -> bool:
        """Whether a bucket with one of its signatures is known to lack another check."""
        if not (blamed := self.entry.cause):
            return False
        lead = store.lead(bucket)
        if self.state == "stale":  # its own call no longer shows anything to compare with
            cause = store.cause(lead.id)
            now = cause and cause.blame(lead.finding.argument)
            if not now or lead.finding.case.operator != self.entry.operator:
                return False
            return blamed.parameters.isdisjoint(now.parameters)
        if not (self.found and store.other_parts(bucket)):
            return False
        return store.bucket_nearest(self.found) != bucket


class KnownFailures:
    def __init__(self, scope: Scope, job: Job, queue: SmokeQueue) -> None:
        self._catalog, self._job, self._queue = scope.catalog, job, queue
        self._picked = {operator.name for operator in scope.operators}
        self._device = scope.catalog.build.traits.type
        self.cases = 0
        self.unchecked: list[UncheckedBucket] = []
        self.rejecting: list[str] = []  # buckets whose operator now rejects their valid call
        self.notes: list[str] = []

    def _is_for_this_device(self, device: str, operator: str) -> bool:
        """Whether to replay it here. A user's CPU kernel counts, as the device's reference."""
        own = operator in self._catalog.build.loaded_operators
        return device == self._device or (device == "cpu" and own)

    def entries(self, entries: Iterable[Entry]) -> list[Replayed]:
        replayed = [*map(self._entry, entries)]
        for one in replayed:
            if one.state == "fails" or (one.found and one.state != "stale"):
                self._queue.accept(one.signatures, one.found if one.entry.cause else None)
        for found in filter(None, (one.found for one in replayed)):
            self._queue.add_replayed(found)
        return replayed

    def _entry(self, entry: Entry) -> Replayed:
        job, operator = self._job, entry.operator
        if (AGAINST in entry.needs.checks) != job.capabilities.against:
            return Replayed(entry, "skipped")
        if not self._is_for_this_device(entry.device, operator) or (
            entry.reference and not has_reference(entry.reference, job.environment.loads)
        ):
            return Replayed(entry, "skipped")
        if operator not in self._catalog.operators:
            namespaces = {namespace_of(name) for name in self._picked}
            if namespace_of(operator) in namespaces and not operator.endswith(TARGET_OVERLOAD):
                return Replayed(entry, "stale", "is for an operator that is gone")
            return Replayed(entry, "skipped")
        if operator in self._picked:
            return self._picked_entry(entry)
        # Its fault may lie in a function that a picked operator shares, under a new name.
        found = self._run(entry, 1).finding if entry.death else None
        return Replayed(
            entry, "skipped", "", found if found and self._is_same(entry, found) else None
        )

    def _picked_entry(self, entry: Entry) -> Replayed:
        answer = self._run(entry, _TRIES_OF_HANG if entry.kind == "hang" else _TRIES)
        if found := answer.finding:
            if found.outcome.blame.passed_on:
                return Replayed(entry, "stale", "is a fault of torch's own, and needs no entry")
            if self._is_same(entry, found):
                return Replayed(entry, "fails", "", found)
            return Replayed(entry, "stale", f"now fails in another way: {title(found)}", found)
        if answer.result == "could not run":
            return Replayed(entry, "unchecked", f"cannot be checked here: {answer.detail}")
        if answer.fails:
            self.notes.append(f"Baseline entry {entry.id} ({entry.operator}) now {answer.detail}.")
            return Replayed(entry, "fails", answer.detail)
        return Replayed(entry, "stale", "no longer fails")

    def _run(self, entry: Entry, tries: int) -> Answer:
        self.cases += 1
        on_cpu, job = entry.device == "cpu", self._job
        trial = Trial(
            entry.cases, entry.detectors, on_cpu=on_cpu, asks_reference=entry.needs.values
        )
        for _ in range(tries):
            verdict = job.run(trial)
            own = tuple(filter(entry.accepts, verdict.findings))
            verdict = verdict._replace(findings=own or verdict.findings)
            answer = answer_after(verdict, entry.needs_for(verdict.outcome), job.capabilities)
            if answer.result != "passes":
                break
        return answer

    def _is_same(self, entry: Entry, found: Finding) -> bool:
        if entry.accepts(found):
            return True
        before, now = entry.death, death_in(found)
        if before is None or now is None:
            return before == now and entry.kind == found.kind
        return before.is_like(now) and (before.is_near(now) or self._is_gone(before.frames[0]))

    def _is_gone(self, function: str) -> bool:
        """Whether the function was renamed or inlined. Otherwise the call has got past it."""
        libraries = filter(None, map(library_at, self._catalog.build.libraries))
        return not any(library.mentions(function) for library in libraries)

    def buckets(self, store: Writer) -> None:
        """Replays the buckets, whatever was decided about them: only the baseline accepts any."""
        for bucket in store.buckets():
            if bucket.expected or self._picked.isdisjoint(bucket.operators):
                continue
            cases = [s for s in cases_to_recheck(store, bucket.id) if not s.finding.case.via]
            for simulated, alike in by_simulation(cases).items():
                ours = [stored for stored in alike if self._is_due(stored.finding)]
                if not ours or (bucket.tries and not bucket.reproduced):
                    continue
                rechecked = recheck(ours, self._recheck)
                answer, operator = rechecked.answer, ours[0].finding.case.operator
                if answer.result == "could not run":
                    if bucket.observed != "fixed":
                        unchecked = UncheckedBucket(
                            bucket.id, operator, bucket.title, answer.detail
                        )
                        self.unchecked.append(unchecked)
                    continue
                if answer.fails and not answer.finding:
                    self.notes.append(f"Bucket {bucket.id} ({operator}) now {answer.detail}.")
                    self.rejecting.append(bucket.id)
                is_news = answer.fails == (bucket.observed == "fixed")
                is_news |= answer.fails and any(s.id == cases[0].id for s in rechecked.mended)
                if is_news and len(ours) == len(alike):  # a pass counts only if all had their turn
                    rechecked.save(store, bucket.id, self._job.environment, simulated)

    def _is_due(self, finding: Finding) -> bool:
        """Whether to replay this case. Its bucket may join accepted cases with others."""
        operator = finding.case.operator
        return (
            operator in self._picked
            and (finding.check == AGAINST) == self._job.capabilities.against
            and self._is_for_this_device(finding.device_type, operator)
            and not self._queue.is_accepted(finding)
        )

    def _recheck(self, stored: StoredFinding) -> Answer:
        self.cases += 1
        answer = recheck_with(self._job, stored.finding)
        if answer.finding:
            self._queue.add_replayed(answer.finding)
        return answer
