"""Replays, fuzzes, and judges what was found against the baseline."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from opfuzz._campaign.pool import JobPool
from opfuzz._campaign.reach import Reach
from opfuzz._campaign.schedule import OperatorState
from opfuzz._campaign.settings import Settings
from opfuzz._campaign.status import Listener, Status
from opfuzz._campaign.supervisor import Campaign
from opfuzz._catalog.scope import Scope
from opfuzz._files.scratch import scratch_folder
from opfuzz._jobs.job import Job
from opfuzz._workflows.smoke.known_failures import KnownFailures, Replayed
from opfuzz._workflows.smoke.triage_queue import SmokeQueue
from optriage.base.errors import CannotFuzz
from optriage.base.text import count
from optriage.explain.mending_checks import rejections_of_fixes
from optriage.export.bucket_view import BucketView
from optriage.export.plain_text import plain_text
from optriage.finding.model import KINDS, Kind
from optriage.finding.visibility import AGAINST
from optriage.oracle.signature import baseline_signatures, check_in
from optriage.parting import may_part
from optriage.smoke.baseline import Baseline, Entry, entry_for
from optriage.smoke.result import CheckedEntry, OverloadCalls, SmokeBucket, SmokeResult, Standing
from optriage.store.copying import copy_bucket
from optriage.store.records import Bucket
from optriage.store.writer import Writer


def _why_rejected(state: OperatorState) -> str:
    return "" if state.accepted_calls else state.commonest_error.partition("\n")[0]


class Smoke:
    """Fills `result` in as it goes, so that there is something to report however it ends."""

    def __init__(
        self,
        store: Writer,
        scope: Scope,
        settings: Settings,
        baseline: Baseline,
        fail_on: Collection[Kind],
        result: SmokeResult,
    ) -> None:
        self._store, self._scope, self._settings = store, scope, settings
        self._baseline, self._fail_on, self._result = baseline, fail_on, result
        self._replayed: list[Replayed] = []
        self._renewed: dict[int, Entry] = {}  # by the line of the entry that each replaces
        self._additions: list[Entry] = []
        self._rejecting: list[str] = []
        self._reach: Reach | None = None
        result.torch = scope.catalog.build.environment.torch
        result.device = scope.catalog.build.traits.type

    def run(self, pool: JobPool, listener: Listener) -> None:
        scope, result = self._scope, self._result
        with (
            scratch_folder() as folder,
            Writer.open(Path(folder, "smoke.db"), create=True) as found,
        ):
            queue = SmokeQueue(found, self._store, scope.catalog, self._fail_on)

            def replay(job: Job) -> None:
                for complaint in scope.useless_references(self._store, job):
                    raise CannotFuzz(complaint)
                picked = [one for one in scope.operators if one.name in campaign.picked]
                known = KnownFailures(scope._replace(operators=picked), job, queue)
                self._replayed = known.entries(self._baseline.entries)
                known.buckets(self._store)
                result.replayed, result.unchecked = known.cases, known.unchecked
                result.notes += known.notes
                self._rejecting = known.rejecting

            campaign = Campaign(self._store, scope, self._settings, pool, listener, queue)
            try:
                status = campaign.run(replay)
            finally:
                self._judge(found, is_cut_short=queue.is_cut_short)
            self._count(status, queue)
            result.notes += pool.remarks
            if compared := status.tally.checks.ran[AGAINST]:
                result.notes.append(f"Compared {count(compared, 'call')} with the other build.")
            if status.interrupted:
                raise KeyboardInterrupt
            if not status.tally.calls:
                raise CannotFuzz("no call could be made; `opfuzz stats` says why")
            if status.tally.voided == status.tally.calls:
                raise CannotFuzz("no call could be simulated; `opfuzz ops --gaps` says why")
            if self._settings.against and not status.tally.checks.ran[AGAINST]:
                raise CannotFuzz("no call could be compared with the other build")
            if not (status.tally.checks.ran.total() or result.buckets):
                raise CannotFuzz(
                    "none of the chosen checks could judge a call, so nothing was tested"
                )
            if waiting := len(result.with_standing("unconfirmed")) + len(found.suspects()):
                were = f"{count(waiting, 'fault')} {'was' if waiting == 1 else 'were'}"
                if status.triage.unchecked:
                    raise CannotFuzz(f"{were} not rerun, since {status.triage.unchecked[0]}")
                raise CannotFuzz(f"the time ended before {were} rerun; raise --triage-time")

    def complaint_of_untested(self, require_tested: bool) -> str | None:
        """Says what went untested. A smoke that has seen no call return has tested nothing."""
        if unreached := self._reach and self._reach.complaint(require_tested):
            return unreached
        untested = sorted(self._result.untested, key=lambda overload: -overload.calls)
        if not untested or not (require_tested or len(untested) == len(self._result.overloads)):
            return None
        first, *others = untested
        more = f", as {'is' if len(others) == 1 else 'are'} {len(others):,} more" if others else ""
        return f"{first.name} is untested{more}: {first.why_untested}"

    def _judge(self, found: Writer, is_cut_short: bool) -> None:
        mending = rejections_of_fixes(found, self._scope.seeds)
        for bucket in sorted(found.buckets(), key=lambda one: KINDS.index(one.kind)):
            findings = [stored.finding for stored in found.findings(bucket.id)]
            signatures = set().union(*map(baseline_signatures, findings + found.twins(bucket.id)))
            accepting = [one for one in self._replayed if one.signatures & signatures]
            accepting = [a for a in accepting if not a.is_for_another_check(found, bucket.id)]
            standing = "accepted" if accepting else self._standing(found, bucket)
            is_narrow = accepting and all(one.entry.cause for one in accepting)
            may_hide = is_narrow and is_cut_short and bucket.kind in self._fail_on
            if may_hide and (bucket.cause is None or may_part(found, bucket.id)):
                standing = "unconfirmed"  # it may hold a check that no entry is for
            if standing == "new" and bucket.id in mending:
                standing = "with-fix"
            id_ = copy_bucket(found, bucket.id, self._store)
            if standing == "new":
                self._additions.append(entry_for(found, bucket)._replace(id=id_))
            if accepting and bucket.is_confirmed and not any(map(_still_fails, accepting)):
                old = accepting[0].entry
                new = entry_for(found, bucket)
                kept = {one for one in old.signatures if not check_in(one)}  # with their breadth
                new = new._replace(signatures=tuple(sorted({*new.signatures, *kept})))
                self._renewed[old.line] = new._replace(
                    id=old.id, comments=old.comments, cause=old.cause and new.cause
                )
            if standing != "flaky" or bucket.reproduced:  # or it may be blamed on the wrong call
                self._result.buckets.append(_described(BucketView(found, bucket), id_, standing))
        self._judge_rejecting()
        self._result.entries = [*map(self._checked, self._replayed)]

    def _judge_rejecting(self) -> None:
        """Keeps a wrong result failing where its valid call is now refused, which mends nothing."""
        store, listed = self._store, {bucket.id for bucket in self._result.buckets}
        for bucket in map(store.bucket, sorted({*map(store.resolve, self._rejecting)} - listed)):
            if bucket.kind in self._fail_on:
                self._additions.append(entry_for(store, bucket))
                self._result.buckets.append(_described(BucketView(store, bucket), bucket.id, "new"))

    def _standing(self, found: Writer, bucket: Bucket) -> Standing:
        if bucket.change == "fix" and bucket.is_confirmed:
            return "fix"
        findings = [s for s in found.findings(bucket.id) if s.finding.kind in self._fail_on]
        if not findings:
            return "other-kind"
        if bucket.change == "fix":
            return "flaky"
        if any(stored.confirmed for stored in findings):
            return "new"
        return "flaky" if all(stored.tries for stored in findings) else "unconfirmed"

    def _checked(self, replayed: Replayed) -> CheckedEntry:
        entry, state, detail, _ = replayed
        if entry.line in self._renewed:
            state, detail = "fails", "still fails, but for another call"
            self._result.notes.append(
                f"Baseline entry {entry.id} ({entry.operator}) {detail}, "
                "which --update-baseline stores."
            )
        return CheckedEntry(entry.id, state, entry.operator, entry.title, detail, entry.line)

    def _count(self, status: Status, queue: SmokeQueue) -> None:
        result, settings = self._result, self._settings
        result.calls = status.tally.calls
        result.replayed += status.tally.replayed
        result.repeatable = settings.repeatable and status.tally.calls >= (settings.calls or 0)
        result.overloads = [
            OverloadCalls(
                name,
                state.calls,
                state.accepted_calls,
                _why_rejected(state),
                state.checks.by_check(),
            )
            for name, state in status.operators.items()
        ]
        if reach := status.reach:
            self._reach, result.reach = reach, reach.goals()
            result.notes += [*reach.aim.remarks, *reach.notes()]
        result.notes += self._notes(status, queue)
        result.notes += [
            f"The values of {count(calls, 'call')} of {name} were not compared: {reason}."
            for name, state in status.operators.items()
            if name in self._scope.catalog.users_names
            for reason, calls in state.uncompared.most_common()
        ]
        lacking = defaultdict(list)
        for name, state in status.operators.items():
            for lack in state.lacks if name in self._scope.catalog.users_names else ():
                lacking[lack.removeprefix("it has ")].append(name)
        result.notes += [
            f"Not checked, as there is {lack}: {', '.join(sorted(names))}."
            for lack, names in sorted(lacking.items())
        ]

    def _notes(self, status: Status, queue: SmokeQueue) -> Iterator[str]:
        overloads = self._result.overloads
        if self._settings.repeatable and not self._result.repeatable:
            yield "The time ended before the calls did, so a rerun may get further or less far."
        if uncalled := sum(not overload.calls for overload in overloads):
            yield f"The budget left {count(uncalled, 'overload')} uncalled; raise it, or use --ops."
        if faults := len(queue.passed_on):
            yield f"Left out: {count(faults, 'fault')} of torch's own: opfuzz list --all"
        if status.tally.voided:
            yield f"{count(status.tally.voided, 'call')} could not be simulated: opfuzz ops --gaps"
        if faults := len(queue.faults_of_the_cpu):
            yield f"Left out: {count(faults, 'fault')} in torch's own CPU code."
        if status.tally.own_faults:
            times = count(status.tally.own_faults, "time")
            yield f"opfuzz itself failed {times}; see `opfuzz stats`."

    def updated_baseline(self) -> Baseline:
        """Entries that still fail stay as they are, so that the file changes only for a reason."""
        stale = {entry.line for entry in self._result.in_state("stale")}
        kept = (entry for entry in self._baseline.entries if entry.line not in stale)
        entries = (*(self._renewed.get(entry.line, entry) for entry in kept), *self._additions)
        return self._baseline._replace(entries=entries)


def _still_fails(replayed: Replayed) -> bool:
    return replayed.state in ("fails", "skipped")


def _described(view: BucketView, id_: str, standing: Standing) -> SmokeBucket:
    bucket = view.bucket
    return SmokeBucket(
        id=id_,
        standing=standing,
        kind=bucket.kind,
        title=bucket.title,
        operator=view.operator,
        operators=bucket.operators,
        device=view.finding.device,
        facts=view.facts,
        source=view.source,
        reproducer=view.script,
        text=plain_text(view).replace(bucket.id, id_),
    )
