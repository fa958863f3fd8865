"""The steps from a stored finding to a reproducer: confirm, minimize, explain, write a script."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from msgspec.structs import replace

from optriage.case.complexity import complexity
from optriage.case.model import Case
from optriage.case.ordinary import why_odd
from optriage.case.schema import family
from optriage.confirm.rerun import NO_RERUNS, Rerunner, Standing, isolate, rerun
from optriage.confirm.verify_script import (
    Reproducer,
    last_resort_reproducer,
    shows_when_aligned,
    standalone_reproducer,
)
from optriage.explain.dtype_twins import dtype_twins
from optriage.explain.innermost import innermost
from optriage.explain.join_duplicates import join_duplicates, join_neighbours, join_shared_code
from optriage.explain.near_valid import near_valid
from optriage.explain.public_call import obvious_public_finding, public_findings
from optriage.explain.public_searches import PublicSearches
from optriage.explain.rule_twins import rule_twins
from optriage.explain.search import find_cause, keeper_of, past_check
from optriage.finding.cause import Cause
from optriage.finding.model import KINDS, MILD_KINDS, SLOW_KINDS, Finding, Reruns
from optriage.finding.runner import Runner, Trial
from optriage.oracle.signature import signature
from optriage.parting import Explained, part
from optriage.shrink.minimizer import is_scriptable, louder_forms, minimize
from optriage.store.records import StoredFinding, StoredReproducer
from optriage.store.writer import Writer

# Another case of a bucket may give a better script than the first. A campaign tries this many.
_MOST_CASES_MINIMIZED = 3
_MOST_LOUDER_FORMS = 2
_MOST_OTHER_STARTS, _MOST_MILD_STARTS, _MOST_OPERATORS_SEARCHED = 5, 2, 2


def _promise(finding: Finding) -> tuple[bool, int]:
    """Ranks a finding by the reproducer that it promises, lower first."""
    return not is_scriptable(finding), KINDS.index(finding.kind)


def _is_common(finding: Finding) -> bool:
    """Whether it is like the CPU's cryptic errors, which are too many for a long search."""
    return finding.kind in MILD_KINDS and finding.device == "cpu"


def _plainness(finding: Finding) -> tuple[object, ...]:
    return (
        not finding.is_valid_on_cpu,
        finding.case.backward,
        "." in finding.case.operator,
        complexity(finding.cases),
    )


class _Quality(NamedTuple):
    """Of a reproducer. Lower is better."""

    unverified: bool
    private: bool
    needs_opfuzz: bool
    kind: int
    passed_on: bool
    odd: bool
    unexplained: bool
    plainness: tuple[object, ...]


class Triage:
    def __init__(
        self,
        store: Writer,
        runner: Runner,
        on_other: Callable[[Finding], None],
        valid_calls: Callable[[str], Sequence[Case]],
        public: PublicSearches,
    ) -> None:
        """Prepares triage. `on_other` gets failures on the way that belong to another bucket."""
        self._store, self.runner, self._on_other = store, runner, on_other
        self._valid_calls, self._public = valid_calls, public

    def _rerunner(self, finding: Finding) -> Rerunner:
        return Rerunner(self.runner, finding, self._on_other)

    def confirm(self, stored: StoredFinding, so_far: Reruns = NO_RERUNS) -> bool:
        """Reruns a case, which has had `so_far` by itself in fresh processes."""
        rerunner, runner = self._rerunner(stored.finding), self.runner
        finding = self._store.with_history(stored)
        earlier = tuple(filter(runner.can_run, finding.cases[:-1]))
        if earlier and not so_far.reproduced and rerunner.fails((finding.case,)):
            so_far = Reruns(1, 1, False)
        finding = replace(finding, cases=(*(() if so_far.reproduced else earlier), finding.case))
        finding = isolate(finding, rerunner)
        is_further = len(finding.cases) == 1 and self._store.has_confirmed_like(stored)
        standing: Standing = "further" if is_further else "first"
        reruns = rerun(finding, self._rerunner(finding), standing, so_far)
        if len(finding.cases) == len(stored.finding.cases):
            self._store.save_reruns(stored, reruns)
        else:
            self._store.save_derived(
                stored, "isolated", finding, reruns, runner.environment, runner.operator
            )
        if reruns.confirmed:
            join_neighbours(self._store, self._store.finding(stored.id))
        return reruns.confirmed

    def candidates(self, bucket: str) -> list[StoredFinding]:
        """Lists the bucket's confirmed cases as they were found, the most promising first."""
        usable = [s for s in self._store.findings(bucket) if s.confirmed and s.step != "minimized"]
        mended = self._store.mended(bucket)
        usable = [s for s in usable if s.id not in mended]
        usable = [s for s in usable if all(map(self.runner.can_run, s.finding.cases))]
        usable.sort(key=lambda s: (_promise(s.finding), _plainness(s.finding)))
        return sorted(usable, key=lambda s: self._public.found_for(s) is None)

    def next_to_minimize(self, bucket: str) -> StoredFinding | None:
        """Picks a case to minimize, if any promises more than the present reproducer."""
        done = {s.origin for s in self._store.findings(bucket) if s.step == "minimized"}
        candidates, present = self.candidates(bucket), self._store.reproducer(bucket)
        if present is None:
            return next(iter(candidates), None)
        untried = next((s for s in candidates if s.id not in done), None)
        if untried is None or len(done) >= _MOST_CASES_MINIMIZED:
            return None
        quality = self._quality(present)
        promising = _promise(untried.finding) < (quality.needs_opfuzz, quality.kind)
        better = quality.unverified or (quality.private and promising)
        return untried if better else None

    def _quality(self, reproducer: StoredReproducer) -> _Quality:
        stored = self._store.finding(reproducer.finding)
        finding, origin = stored.finding, self._store.origin(stored.bucket)
        return _Quality(
            unverified=not reproducer.verified,
            private=finding.case.via is None,
            needs_opfuzz=reproducer.form == "opfuzz",
            passed_on=bool(
                origin and family(origin.case.operator) != family(finding.case.operator)
            ),
            odd=bool(why_odd(finding.case)),
            kind=KINDS.index(finding.kind),
            unexplained=(self._store.cause(reproducer.finding) or Cause()).name == "unknown",
            plainness=_plainness(finding),
        )

    def _ask_checker(self, stored: StoredFinding, smallest: Finding) -> None:
        """Has a checker name the kernel and access behind a fault that only showed its effect."""
        checker = self.runner.confirming_checker
        if not checker or smallest.detectors.checker or smallest.device == "cpu":
            return
        if smallest.kind in ("memory", "crash", "wrong-result"):
            trial = Trial(smallest.cases, replace(smallest.detectors, checker=checker))
            found = self.runner.run(trial).finding
            if found and found.kind == "memory" and signature(found) != signature(smallest):
                self._store.add_twin(stored, found)
                self._on_other(found)

    def minimize(self, stored: StoredFinding) -> bool:
        """Gives the bucket a reproducer from this case, unless it has a better one.

        False if the case no longer fails.
        """
        rerunner, runner = self._rerunner(stored.finding), self.runner
        started = time.monotonic()
        # A process that is reused is faster, but may fail because of an earlier try.
        for fresh in (False, True):
            smallest = minimize(stored.finding, rerunner, fresh=fresh)
            seconds = time.monotonic() - started
            public = self._obvious_public_call(stored, smallest)
            reruns = rerun(smallest, rerunner, "further" if public else "scripted")
            if reruns.confirmed:
                break
        else:
            smallest, reruns = stored.finding, rerun(stored.finding, rerunner)
            public = self._obvious_public_call(stored, smallest)
            if not reruns.confirmed:
                self._store.save_reruns(stored, reruns)  # so that the next candidate gets its turn
                return False
        for twin in chain(dtype_twins(smallest, runner), rule_twins(smallest, runner)):
            self._store.add_twin(stored, twin)
        self._ask_checker(stored, smallest)
        if not (public and self._offer_in_public(stored, smallest, reruns, public)):
            reruns = rerun(smallest, rerunner, "scripted", reruns)  # it had fewer, as no lead
            if not reruns.confirmed:
                smallest, reruns = stored.finding, rerun(stored.finding, rerunner)
            self._offer(stored, smallest, reruns, seconds)
        if inner := innermost(smallest, runner):
            self._blame(stored, inner)
        join_shared_code(self._store, stored.bucket)
        return True

    def _obvious_public_call(self, stored: StoredFinding, smallest: Finding) -> Finding | None:
        if smallest.case.via:
            return None
        return obvious_public_finding(smallest, self.runner) or self._public.found_for(stored)

    def _offer_in_public(
        self, stored: StoredFinding, smallest: Finding, reruns: Reruns, public: Finding
    ) -> bool:
        """Goes straight to the public call, which saves a script. False if that gave none."""
        store, runner = self._store, self.runner
        # A baseline and a recheck want the operator's own call too.
        store.save_derived(
            stored, "minimized", smallest, reruns, runner.environment, runner.operator
        )
        self._minimize_and_offer(stored, public)
        made = store.reproducer(store.bucketing.bucket_of(stored.id))
        return bool(made and made.verified)

    def _blame(self, outer: StoredFinding, inner: Finding) -> None:
        """Puts a composite operator's fault in the bucket of the operator that it comes from."""
        store, runner = self._store, self.runner
        if not (reruns := rerun(inner, self._rerunner(inner))).confirmed:
            return
        recorded = store.record(inner, runner.environment, runner.operator)
        store.add_twin(outer, inner)
        if recorded.finding:
            store.save_reruns(stored := store.finding(recorded.finding), reruns)
            self._minimize_and_offer(stored, inner)

    def part(self, bucket: str) -> Iterator[str]:
        """Gives each further missing check among its cases a bucket, and yields that."""
        for stored, new, seconds, lead, old in part(self._store, bucket, self._rerunner):
            self._offer_for_part(stored, self._past(old, new) or new.finding, seconds)
            if own := self._past(new, old):
                self._offer_for_part(lead, own, seconds)
            yield self._store.bucketing.bucket_of(stored.id)

    def _past(self, other: Explained, one: Explained) -> Finding | None:
        """Mends what the `other` check looks at. Minimizing may have broken that too."""
        blame = other.blame
        return past_check(blame, one.finding, self._rerunner(one.finding)) if blame else None

    def _offer_for_part(self, origin: StoredFinding, own: Finding, seconds: float) -> None:
        if (reruns := rerun(own, self._rerunner(own), "scripted")).confirmed:
            self._offer(origin, own, reruns, seconds, replaces=True)

    def _louder(
        self, smallest: Finding, keeps: Callable[[Finding], bool] | None
    ) -> tuple[Finding, Reproducer] | None:
        """Looks for a form of it whose script does without opfuzz."""
        rerunner = self._rerunner(smallest)
        for louder in islice(filter(keeps, louder_forms(smallest, rerunner)), _MOST_LOUDER_FORMS):
            if written := standalone_reproducer(louder, rerunner):
                return louder, written
        return None

    def _offer(
        self,
        origin: StoredFinding,
        smallest: Finding,
        reruns: Reruns,
        seconds: float,
        keeps: Callable[[Finding], bool] | None = None,
        hint: Case | None = None,
        replaces: bool = False,
    ) -> None:
        """Makes it the bucket's reproducer, if it is the best. `keeps` is its test of a cause."""
        rerunner, runner, store = self._rerunner(smallest), self.runner, self._store
        written = standalone_reproducer(smallest, rerunner)
        if not (written or is_scriptable(smallest)) and (louder := self._louder(smallest, keeps)):
            smallest, written = louder
            reruns, aligned = rerun(smallest, rerunner, "scripted"), None
        elif (aligned := shows_when_aligned(smallest, rerunner)) is False:
            # The original's values may show a stray read that these hide.
            aligned = shows_when_aligned(origin.finding, self._rerunner(origin.finding)) or False
        script, form, verified = written or last_resort_reproducer(smallest, rerunner)
        finding_id = store.save_derived(
            origin, "minimized", smallest, reruns, runner.environment, runner.operator
        )
        if keeps or replaces:
            store.save_cause(finding_id, find_cause(smallest, rerunner, hint))
        made = StoredReproducer(finding_id, form, script, verified, seconds, aligned)
        present = store.reproducer(store.finding(finding_id).bucket)
        if (
            present is None
            or (replaces and verified)
            or self._quality(made) <= self._quality(present)
        ):
            store.save_reproducer(made)

    def _minimize_and_offer(
        self,
        origin: StoredFinding,
        start: Finding,
        keeps: Callable[[Finding], bool] | None = None,
        hint: Case | None = None,
    ) -> None:
        rerunner, started = self._rerunner(start), time.monotonic()
        smallest = minimize(start, rerunner, keeps=keeps or bool)
        seconds, reruns = time.monotonic() - started, rerun(smallest, rerunner, "scripted")
        if reruns.confirmed:
            self._offer(origin, smallest, reruns, seconds, keeps, hint)

    def explain(self, bucket: str) -> None:
        """Writes the reproducer as a public call if one meets the fault, and finds its cause."""
        self._find_reach_and_cause(bucket)
        join_duplicates(self._store, bucket)

    def _find_reach_and_cause(self, bucket: str) -> None:
        def lead() -> StoredFinding:
            return self._store.lead(self._store.resolve(bucket))

        first = lead()
        if not first.confirmed or not all(map(self.runner.can_run, first.finding.cases)):
            return
        stored = [first, *self.candidates(first.bucket)]
        if not first.finding.case.via and (found := self._public.search(stored, self.runner)):
            self._minimize_and_offer(*found)
        if self._find_cause(lead()).name != "unknown" or len(lead().finding.cases) > 1:
            return
        if first.finding.detectors.audit:  # its call is valid, and its rule says what is wrong
            return
        most = _MOST_MILD_STARTS if _is_common(first.finding) else _MOST_OTHER_STARTS
        for origin, start, hint in islice(self._other_starts(stored), most):
            if lead().finding.case.via:
                spelled = next(public_findings([start], self.runner, with_breaks=False), None)
                if spelled is None:
                    continue
                start = spelled[1]
            rerunner = self._rerunner(start)
            if (cause := find_cause(start, rerunner, hint, quick=True)).name != "unknown":
                keeps = keeper_of(cause.changes[0], hint, rerunner, start)
                self._minimize_and_offer(origin, start, keeps, hint)
                if self._find_cause(lead()).name != "unknown":
                    return

    def _other_starts(
        self, stored: list[StoredFinding]
    ) -> Iterator[tuple[StoredFinding, Finding, Case | None]]:
        """Yields failing calls that may be one change from passing, even once minimized."""
        by_operator = defaultdict(list)
        for one in stored:
            if len(one.finding.cases) == 1 and not one.finding.case.via:
                by_operator[one.finding.case.operator].append(one)
        as_found = [(one, one.finding, None) for one in stored if one.step != "minimized"]
        yield from as_found[:1]
        # Each try at a slow kind takes long.
        first = stored[0].finding
        if first.kind not in SLOW_KINDS and not _is_common(first):
            for operator, ones in islice(by_operator.items(), _MOST_OPERATORS_SEARCHED):
                findings, valid = [one.finding for one in ones], self._valid_calls(operator)
                near = near_valid(findings, valid, self._rerunner(findings[0]))
                yield from ((ones[0], *pair) for pair in islice(near, 2))
        yield from as_found[1:]

    def _find_cause(self, stored: StoredFinding) -> Cause:
        cause = self._store.cause(stored.id)
        if cause is None:
            valid = partial(self._valid_calls, stored.finding.case.operator)
            cause = find_cause(stored.finding, self._rerunner(stored.finding), valid_calls=valid)
            self._store.save_cause(stored.id, cause)
        return cause
