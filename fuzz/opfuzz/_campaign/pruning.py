"""Drops the corpus cases that reach nothing which the others do not reach too."""

import math
import threading
import time
from collections.abc import Callable, Sequence

from opfuzz._catalog.scope import Scope
from opfuzz._catalog.seeds import suitable_case
from opfuzz._generation.pools import FEWEST_VALID_PARENTS
from opfuzz._jobs.job import Job
from opfuzz._protocol.messages import Kept
from optriage.case.codec import pack
from optriage.store.learning import Learning

# A corpus has to double, and to outgrow what a first campaign learns, for a pruning to pay.
_NEW_CASES_PER_OPERATOR, _FEWEST_NEW_CASES = 40, 1000
_CHECK_SECONDS = 300


def _spare(results: Sequence[Kept]) -> set[bytes]:
    """Picks the cases that none of their runs has shown to be needed."""
    needed, errors, accepted = set(), set(), set()
    for result in results:
        if result.error is None:
            accepted.add(result.case)
            is_first = len(accepted) <= FEWEST_VALID_PARENTS
        else:
            is_first = result.error not in errors
            errors.add(result.error)
        if result.new_blocks or is_first:
            needed.add(result.case)
    return {result.case for result in results} - needed


class Pruner:
    def __init__(self, learning: Learning, scope: Scope, note: Callable[[str], None]) -> None:
        self._learning, self._catalog, self._note = learning, scope.catalog, note
        self._operators = dict.fromkeys(operator.name for operator in scope.operators)
        self._device = scope.catalog.build.traits.type
        self._lock, self._next_check = threading.Lock(), -math.inf

    def is_due(self, job: Job) -> bool:
        """Whether the corpus is overgrown. It says yes to one job only, which has to `prune`."""
        with self._lock:
            if time.monotonic() < self._next_check or job.setup.coverage is None:
                return False
            counts = [
                row
                for row in self._learning.learned_counts(self._device)
                if row[0] in self._operators
            ]
            cases, needed = sum(row[1] for row in counts), sum(row[2] for row in counts)
            allowed = max(needed, _NEW_CASES_PER_OPERATOR * len(counts), _FEWEST_NEW_CASES)
            is_due = cases - needed > allowed
            self._next_check = math.inf if is_due else time.monotonic() + _CHECK_SECONDS
            return is_due

    def prune(self, job: Job) -> None:
        """Runs every case on a blank map, shortest first. One that cannot run, or dies, stays."""
        stayed = dropped = 0
        try:
            for operator in self._operators:
                stored = self._learning.learned_cases(self._device, operator)
                ids = {
                    pack(c): one.id
                    for one in stored
                    if (c := suitable_case(one.body, self._catalog))
                }
                spare = {ids.get(case) for case in _spare(job.survey(list(ids)))} if ids else set()
                needed = [learned.id for learned in stored if learned.id not in spare]
                self._learning.prune_corpus(needed, filter(None, spare))
                stayed, dropped = stayed + len(needed), dropped + len(stored) - len(needed)
        finally:
            self._next_check = time.monotonic() + _CHECK_SECONDS
            job.end_survey()
        self._note(f"Pruned the corpus: {dropped:,} cases go, {stayed:,} stay")
