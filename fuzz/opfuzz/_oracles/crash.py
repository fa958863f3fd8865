"""A worker that died: a memory fault where the evidence shows one, or else a crash."""

import re

from opfuzz._oracles.evidence import Evidence
from optriage.evidence.error_messages import is_out_of_memory
from optriage.evidence.outcome import Outcome
from optriage.finding.model import Kind

_DAMAGED_MEMORY = re.compile(
    r"(?:free|malloc|realloc|munmap_chunk|malloc_consolidate)\(\): |double free|corrupted "
    r"|stack smashing detected|buffer overflow detected|Fatal glibc error: malloc"
    r"|malloc: (?:\*\*\* error for|Incorrect checksum|Heap corruption)"
)
# An operator does not send itself these: they come from the OOM killer, a limit or a person.
_FROM_OUTSIDE = {"SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGXFSZ"}
_LAST_LINES = 2  # earlier ones are about something else


def ran_out_of_resources(outcome: Outcome) -> bool:
    # What an uncaught exception says goes on with its stack.
    _, uncaught, said = outcome.message.rpartition("what():")
    last_words = said if uncaught else "\n".join(said.splitlines()[-_LAST_LINES:])
    return (
        outcome.signal in _FROM_OUTSIDE
        or (outcome.allocation_failed and not outcome.overrun)
        or is_out_of_memory(last_words)
    )


def judge(evidence: Evidence) -> Kind | None:
    outcome = evidence.outcome
    if outcome.ending != "died" or ran_out_of_resources(outcome):
        return None
    if outcome.overrun or outcome.access == "free" or _DAMAGED_MEMORY.search(outcome.message):
        return "memory"
    return "crash"
