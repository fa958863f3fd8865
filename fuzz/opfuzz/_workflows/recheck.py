"""Rechecks a bucket in one environment, and records what came of it."""

import sys
from typing import Protocol

from opfuzz._catalog.build import describe_build
from opfuzz._workflows.lazy_jobs import LazyJobs
from optriage.base.errors import CannotFuzz, InputError
from optriage.base.log import suppressed
from optriage.confirm.recheck import (
    Answer,
    by_simulation,
    cases_to_recheck,
    overall,
    recheck,
    recheck_with,
)
from optriage.finding.model import Environment
from optriage.oracle.signature import signature
from optriage.store.records import StoredFinding
from optriage.store.writer import Writer


class Interpreter(Protocol):
    python: str

    @property
    def environment(self) -> Environment: ...

    def recheck(self, stored: StoredFinding) -> Answer: ...

    def lead_with_failing_case(self, bucket: str) -> None:
        """Asks for a new reproducer, if the old one is mended and this place can make one."""


class ThisPython:
    def __init__(self, jobs: LazyJobs) -> None:
        self._jobs = jobs
        self.python, self.environment = sys.executable, describe_build().environment

    def recheck(self, stored: StoredFinding) -> Answer:
        try:
            device_job = self._jobs.for_finding(stored)
        except (InputError, CannotFuzz) as error:
            return Answer("could not run", str(error))
        answer = recheck_with(device_job.job, stored.finding)
        found = answer.finding
        if found and answer.result == "different fault" and not found.case.via:
            recorded = device_job.queue.record(found)
            return answer._replace(detail=f"{answer.detail}, bucket {recorded.bucket}")
        if (
            found
            and answer.result == "same fault"
            and signature(found) != signature(stored.finding)
        ):
            # Its frames have moved in this build, where it should not get a second bucket.
            self._jobs.store.add_twin(stored, found)
        return answer

    def lead_with_failing_case(self, bucket: str) -> None:
        store = self._jobs.store
        if store.reproducer(bucket) is None:
            with suppressed(InputError, CannotFuzz):  # it may be another device's
                self._jobs.for_finding(store.lead(bucket)).queue.ask_for_reproducer(bucket)


def recheck_bucket(store: Writer, bucket: str, place: Interpreter) -> Answer:
    answers = []
    groups = by_simulation(cases_to_recheck(store, store.resolve(bucket))) or {False: []}
    for simulated, cases in groups.items():
        rechecked = recheck(cases, place.recheck)
        rechecked.save(store, bucket, place.environment, simulated)
        answers.append(rechecked.told(store.operator))
        if rechecked.mended and rechecked.answer.result == "same fault":
            place.lead_with_failing_case(store.resolve(bucket))
    return overall(answers)
