"""A worker that died: a memory fault where the evidence shows one, or else a crash."""

import re

from optriage._case import Case
from optriage._finding import Kind
from optriage._outcome import Outcome

_OUT_OF_MEMORY = re.compile(r"bad_alloc|[Cc]an(?:not|'t) allocate memory|[Oo]ut of memory")
_DAMAGED_MEMORY = re.compile(
    r"(?:free|malloc|realloc|munmap_chunk|malloc_consolidate)\(\): |double free|corrupted "
    r"|stack smashing detected|buffer overflow detected|Fatal glibc error: malloc"
)
# An operator does not send itself these: they come from the OOM killer, a limit or a person.
_FROM_OUTSIDE = {"SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGXFSZ"}


def ran_out_of_resources(outcome: Outcome) -> bool:
    return (
        outcome.signal in _FROM_OUTSIDE
        or (outcome.allocation_failed and not outcome.overrun)
        or _OUT_OF_MEMORY.search(outcome.message) is not None
    )


def judge(case: Case, outcome: Outcome) -> Kind | None:
    if outcome.ending != "died" or ran_out_of_resources(outcome):
        return None
    if outcome.overrun or outcome.access == "free" or _DAMAGED_MEMORY.search(outcome.message):
        return "memory"
    return "crash"
