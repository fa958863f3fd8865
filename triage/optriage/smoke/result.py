"""How a smoke ended: what `opfuzz smoke --json` prints, and every report is made from."""

from typing import Literal, TypeAlias

import msgspec

from optriage.base.text import count, listed
from optriage.finding.model import Kind
from optriage.store.records import CheckCalls

# new: it fails the smoke. added: it would have, and is now in the baseline.
# fix: only the build that --against names has it. with-fix: the check of a fix rejects it.
Standing: TypeAlias = Literal[
    "new", "added", "accepted", "other-kind", "flaky", "unconfirmed", "fix", "with-fix"
]
# stale: it no longer fails. unchecked: this run cannot tell. skipped: it is for another run.
EntryState: TypeAlias = Literal["fails", "stale", "unchecked", "skipped"]
SEED_ADVICE = (
    "To give an operator a valid call, run `opfuzz record --out seeds.jsonl -- COMMAND` with the "
    "same --load, and pass --seeds seeds.jsonl."
)


class SmokeBucket(msgspec.Struct):
    id: str
    standing: Standing
    kind: Kind
    title: str
    operator: str
    operators: list[str]
    device: str
    facts: list[str]
    source: str  # file:line, or empty
    reproducer: str
    text: str  # as `opfuzz show` prints it


class CheckedEntry(msgspec.Struct):
    id: str
    state: EntryState
    operator: str
    title: str
    detail: str
    line: int

    @property
    def sentence(self) -> str:
        return f"Baseline entry {self.id} ({self.operator}: {self.title}) {self.detail}."


class OverloadCalls(msgspec.Struct):
    name: str
    calls: int
    accepted: int
    commonest_error: str = ""  # where none was accepted
    checks: dict[str, CheckCalls] = {}

    @property
    def checks_text(self) -> str:
        """Says how many calls each check has judged, skipped and could not judge."""
        busy = (f"{name} {one}" for name, one in self.checks.items() if one.ran or one.unjudged)
        return ", ".join(busy)

    @property
    def sentence(self) -> str:
        return f"{self.accepted:,} of {count(self.calls, 'call')} returned"

    @property
    def summary(self) -> str:
        checks = f". Checks (ran/skipped/could not judge): {self.checks_text}"
        return self.sentence + (checks if self.checks_text else "")

    @property
    def why_untested(self) -> str | None:
        if self.accepted:
            return None
        if not self.calls:
            return "the budget ended before it was called"
        error = (
            f'; the commonest error was "{self.commonest_error}"' if self.commonest_error else ""
        )
        return f"no call returned{error}"


class UncheckedBucket(msgspec.Struct):
    """One of the database's, which this run could not have seen."""

    id: str
    operator: str
    title: str
    detail: str

    @property
    def sentence(self) -> str:
        bucket = f"Bucket {self.id} ({self.operator}: {self.title})"
        return f"{bucket} cannot be checked here: {self.detail}."


class ReachedGoal(msgspec.Struct):
    """What became of a glob of `--reaching`, or of a function that `--changed` has found."""

    name: str
    place: str  # file:line, or empty for a glob
    # caller: only a function ran in which it may be inlined. no-code: no library has it.
    state: Literal["reached", "caller", "never", "no-code"]
    operators: list[str]
    functions: list[str] = []  # that were seen to run
    missed: list[str] = []  # that the glob matches too

    @property
    def sentence(self) -> str:
        name = f"{self.name} ({self.place})" if self.place else self.name
        by = f"by {listed(self.operators, 4)}"
        if self.state == "no-code":
            return f"Never reached: {name}, for which no loaded library has code."
        if self.state == "caller":
            callers = listed(self.functions, 4)
            return f"Probably reached: {name}, which may be inlined in {callers}, {by}."
        if self.state == "never":
            return f"Never reached: {name}."
        inside = f" in {listed(self.functions, 4)}," if self.functions and not self.place else ""
        missed = f" It also matches {listed(self.missed, 4)}, never reached." if self.missed else ""
        return f"Reached: {name},{inside} {by}.{missed}"


class SmokeResult(msgspec.Struct):
    baseline: str
    seed: int
    error: str | None = None  # why it could not fuzz, or could not finish
    updated: bool = False
    repeatable: bool = False
    torch: str = ""
    opfuzz: str = ""
    device: str = ""
    seconds: float = 0.0
    calls: int = 0
    replayed: int = 0
    overloads: list[OverloadCalls] = []
    buckets: list[SmokeBucket] = []
    entries: list[CheckedEntry] = []
    notes: list[str] = []
    unchecked: list[UncheckedBucket] = []
    reach: list[ReachedGoal] = []

    @property
    def untested(self) -> list[OverloadCalls]:
        return [overload for overload in self.overloads if overload.why_untested]

    def with_standing(self, standing: Standing) -> list[SmokeBucket]:
        return [bucket for bucket in self.buckets if bucket.standing == standing]

    def in_state(self, *states: EntryState) -> list[CheckedEntry]:
        return [entry for entry in self.entries if entry.state in states]

    @property
    def headline(self) -> str:
        if new := self.with_standing("new"):
            return f"Failed: {count(len(new), 'bucket')} not in the baseline"
        if self.error:
            return f"Could not finish: {self.error}"
        if self.updated:
            added, gone = len(self.with_standing("added")), len(self.in_state("stale"))
            return f"Updated {self.baseline}: {added} added, {gone} removed"
        untested = len(self.untested)
        unreached = sum(not goal.operators for goal in self.reach)
        gaps = [f"{count(untested, 'overload')} untested"] * bool(untested)
        gaps += [f"{count(unreached, 'changed function')} never reached"] * bool(unreached)
        return "Passed: no new bucket" + (f", but {' and '.join(gaps)}" if gaps else "")

    @property
    def totals(self) -> str:
        called = sum(overload.calls > 0 for overload in self.overloads)
        known = len(self.in_state("fails"))
        return (
            f"{count(self.calls, 'call')} and {self.replayed:,} replayed, in {called:,} of "
            f"{count(len(self.overloads), 'overload')}, with seed {self.seed}"
            + (f"; {count(known, 'known failure')} in the baseline" if known else "")
            + "."
        )

    @property
    def remarks(self) -> list[str]:
        """Lists all that is worth saying and fails nothing."""
        said = [goal.sentence for goal in self.reach]
        said += [entry.sentence for entry in self.in_state("stale", "unchecked")]
        said += [bucket.sentence for bucket in self.unchecked]
        refusing = [overload for overload in self.untested if overload.calls]
        said += [f"{one.name} is untested: {one.why_untested}." for one in refusing]
        if refusing:
            said.append(SEED_ADVICE)
        if self.in_state("stale") and not self.updated:
            said.append("Pass --update-baseline to remove entries that no longer fail.")
        reasons: dict[Standing, str] = {
            "flaky": "does not reproduce reliably",
            "fix": "shows only in the other build, and fails nothing",
            "with-fix": "comes of a check that also mends a crash, and fails nothing",
            "other-kind": "is of a kind that --fail-on leaves out",
        }
        for standing, reason in reasons.items():
            said += [
                f"Bucket {b.id} ({b.kind} in {b.operator}: {b.title}) {reason}."
                for b in self.with_standing(standing)
            ]
        return said + self.notes
