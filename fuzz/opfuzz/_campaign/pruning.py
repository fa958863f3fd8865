"""Drops the corpus cases that reach nothing which the others do not reach too."""

from collections.abc import Collection, Iterable, Sequence

from opfuzz._catalog.operators import Catalog
from opfuzz._catalog.seeds import suitable_case
from opfuzz._generation.pools import FEWEST_VALID_PARENTS
from opfuzz._jobs.job import Job
from opfuzz._protocol.messages import Kept
from optriage.case.codec import pack
from optriage.store.writer import Writer

# A corpus has to double, and to outgrow what a first campaign learns, for a pruning to pay.
_NEW_CASES_PER_OPERATOR, _FEWEST_NEW_CASES = 40, 1000


def is_overgrown(store: Writer, catalog: Catalog, operators: Collection[str]) -> bool:
    counts = [row for row in store.learned_counts(catalog.build.traits.type) if row[0] in operators]
    cases, needed = sum(row[1] for row in counts), sum(row[2] for row in counts)
    return cases - needed > max(needed, _NEW_CASES_PER_OPERATOR * len(counts), _FEWEST_NEW_CASES)


def _spare(results: Sequence[Kept]) -> set[bytes]:
    """A case may have run more than once."""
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


def prune(store: Writer, catalog: Catalog, operators: Iterable[str], job: Job) -> tuple[int, int]:
    """Runs every case on a blank map, the shortest first. Returns how many stay and how many go.

    A case that this build cannot run, or dies of, stays.
    """
    stayed = dropped = 0
    try:
        for operator in operators:
            stored = store.learned_cases(catalog.build.traits.type, operator)
            ids = {pack(c): one.id for one in stored if (c := suitable_case(one.body, catalog))}
            spare = {ids.get(case) for case in _spare(job.survey(list(ids)))} if ids else set()
            needed = [learned.id for learned in stored if learned.id not in spare]
            store.prune_corpus(needed, filter(None, spare))
            stayed, dropped = stayed + len(needed), dropped + len(stored) - len(needed)
    finally:
        job.end_survey()
    return stayed, dropped
