"""Ranks buckets by what a maintainer cares about, and says why."""

from typing import NamedTuple

from optriage.case.model import Case
from optriage.case.ordinary import why_odd
from optriage.finding.model import KINDS, Kind
from optriage.store.records import Bucket


class Merit(NamedTuple):
    points: int
    reason: str


# What goes unnoticed comes before what ends the program, and that before a poor error.
_HARM: dict[Kind, Merit] = {
    "wrong-result": Merit(28, "a silent wrong result"),
    "memory": Merit(24, "a bad read"),
    "crash": Merit(20, "a crash"),
    "hang": Merit(12, "a hang"),
    "leak": Merit(10, "a leak"),
    "internal-assert": Merit(6, "an internal assert"),
    "mismatch": Merit(4, "a call that is accepted or rejected wrongly"),
    "cryptic-error": Merit(2, "a cryptic error"),
}
# Wrong results that few programs meet, or that maintainers often hold to be by design.
_LESSER_RULES = {
    "forward": Merit(22, "a wrong derivative in forward mode"),
    "dispatch-mode": Merit(22, "a wrong result under a dispatch mode"),
    "double-backward": Merit(18, "a wrong second derivative"),
    "double-forward": Merit(16, "a wrong second derivative in forward mode"),
    "wider": Merit(16, "a result that a narrow dtype may be unable to reach"),
}
_AT_SPECIAL_VALUE = 6
_CORRUPTION = Merit(30, "it can corrupt memory")
_FIXED = Merit(-100, "only the other build has it")  # below every regression
_READS = ("read", "uninitialized")
_PUBLIC, _ORDINARY, _CONFIRMED = 25, 20, 10
_SCRIPTS = {
    "plain": Merit(8, "it shows in plain Python"),
    "guarded": Merit(4, "it shows in plain Python only with a guard page"),
    "opfuzz": Merit(0, "it shows only under opfuzz"),
}


def _harm(bucket: Bucket) -> Merit:
    if bucket.kind == "wrong-result":
        points, reason = _LESSER_RULES.get(bucket.rule, _HARM[bucket.kind])
        if bucket.cause == "special value":
            return Merit(points - _AT_SPECIAL_VALUE, f"{reason}, only at a special value")
        return Merit(points, reason)
    corrupts = bucket.kind == "memory" and bucket.detail not in (*_READS, None)
    return _CORRUPTION if corrupts else _HARM[bucket.kind]


def _reach(bucket: Bucket) -> Merit:
    if bucket.public:
        return Merit(_PUBLIC, "a documented call")
    known = "is known" if bucket.cause else "has been looked for yet"
    return Merit(0, f"no documented call {known}")


def _arguments(bucket: Bucket) -> Merit:
    return Merit(0, bucket.oddity) if bucket.oddity else Merit(_ORDINARY, "ordinary arguments")


def _reliability(bucket: Bucket) -> Merit:
    if bucket.observed == "flaky":
        return Merit(-_CONFIRMED, "it seldom fails again")
    return Merit(0, "not rerun yet") if bucket.observed == "new" else Merit(_CONFIRMED, "confirmed")


def merits(bucket: Bucket) -> list[Merit]:
    has_script = bucket.script and bucket.verified
    script = _SCRIPTS[str(bucket.script)] if has_script else Merit(0, "no verified script")
    if bucket.simulated:  # whose scripts no GPU has run
        script = Merit(0, "only simulated")
    fixed = [_FIXED] if bucket.change == "fix" else []
    return [_harm(bucket), _reach(bucket), _arguments(bucket), script, _reliability(bucket), *fixed]


def score(bucket: Bucket) -> int:
    return sum(merit.points for merit in merits(bucket))


def prospect(bucket: Bucket, case: Case, chance_of_public_call: float) -> int:
    """Estimates the score from one case. Minimizing often makes arguments ordinary."""
    ordinary = _ORDINARY // 2 if why_odd(case) else _ORDINARY
    public, fixed = round(_PUBLIC * chance_of_public_call), _FIXED.points * (bucket.change == "fix")
    return _harm(bucket).points + public + ordinary + fixed


def best_first(bucket: Bucket) -> tuple[object, ...]:
    """Sorts buckets. What needs no more work comes last."""
    reliability = bucket.reproduced / bucket.tries if bucket.tries else 0
    has_cause = bucket.cause not in (None, "unknown")
    order = bucket.is_settled, -score(bucket), not has_cause, KINDS.index(bucket.kind), -reliability
    return *order, bucket.title, bucket.id
