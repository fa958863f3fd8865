"""Oracles judge outcomes. Each is one file and one line of ORACLES."""

from collections.abc import Callable

from opfuzz._oracles import bad_result, crash, hang, internal_assert
from optriage._case import Case
from optriage._finding import KINDS, Finding, Kind
from optriage._frames import RUNTIME_LIBRARY
from optriage._outcome import Detectors, Outcome

ORACLES: tuple[Callable[[Case, Outcome], Kind | None], ...] = (
    crash.judge,
    bad_result.judge,
    hang.judge,
    internal_assert.judge,
)


def is_ours(outcome: Outcome) -> bool:
    """Whether a worker died in opfuzz's code rather than in an operator's."""
    if outcome.ending != "died" or crash.ran_out_of_resources(outcome):
        return False
    if outcome.phase not in ("call", "backward"):
        return True
    in_runtime = bool(outcome.frames) and outcome.frames[0].library.startswith(RUNTIME_LIBRARY)
    # The runtime is also on top when it reports exit(), or when a full stack ends in malloc.
    return in_runtime and outcome.signal is not None and not outcome.stack_overflow


def judge(
    cases: tuple[Case, ...], device: str, detectors: Detectors, outcome: Outcome
) -> Finding | None:
    """The worst finding that the last case's outcome amounts to."""
    if not cases or outcome.phase not in ("call", "backward") or is_ours(outcome):
        return None
    kinds = [kind for oracle in ORACLES if (kind := oracle(cases[-1], outcome))]
    if not kinds:
        return None
    return Finding(min(kinds, key=KINDS.index), cases, device, detectors, outcome)
