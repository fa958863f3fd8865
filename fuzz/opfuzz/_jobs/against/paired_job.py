"""Fuzzes the build under test, and has the other build make the same calls."""

import time
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from opfuzz._catalog.operators import Catalog
from opfuzz._generation.pools import MOST_CASE_BYTES
from opfuzz._generation.rng import Rng
from opfuzz._generation.telling import Teller
from opfuzz._jobs.against.contrast import Contraster
from opfuzz._jobs.job import Job, SliceResult
from opfuzz._jobs.local import LocalJob
from opfuzz._protocol.messages import Kept, Sketch, Slice
from optriage.case.codec import pack, unpack_case
from optriage.case.exotic import is_exotic
from optriage.case.model import Case
from optriage.case.tree import total_elements
from optriage.evidence.outcome import NO_DETECTORS, Detectors, Placement
from optriage.finding.model import Finding
from optriage.finding.runner import QUICK_SECONDS, Runner, ScriptRun, Trial, Verdict
from optriage.finding.visibility import AGAINST, Capabilities
from optriage.oracle.signature import signature

# Fuzzed tensors hold few distinct values, so some valid calls are made again with telling ones.
_ACCEPTED_FOR_EACH_VARIANT, _MOST_PARENT_ELEMENTS = 4, 256
# In one slice: the processes that a build may lose, and the looks at one sort of difference.
_MOST_LOSSES, _MOST_LOOKS, _MOST_LOOKS_AT_VALUES = 6, 2, 6
# Slices take turns, so that the other build's underruns and uses after free show too.
_GUARDS: tuple[Placement, ...] = ("end", "end", "end", "end", "start", "freed")


def _agree(ours: Sketch, theirs: Sketch) -> bool:
    """Whether they end alike. The words of an error do not count."""
    return ours.ending == theirs.ending and (
        ours.ending != "returned" or ours.digest == theirs.digest
    )


def _sort_of(sketch: Sketch) -> Hashable:
    return sketch.ending if sketch.ending == "returned" else (sketch.ending, sketch.digest)


class PairedJob(Job):
    """Its findings are all of the check `against`."""

    def __init__(self, catalog: Catalog, tested: LocalJob, other: LocalJob) -> None:
        super().__init__(catalog, tested.setup)
        self._tested, self._other, self._contraster = tested, other, Contraster(tested, other)
        self.waits, self.lost_parts = tested.waits, tested.lost_parts
        has_guards = tested.setup.guards and other.setup.guards
        detectors = Detectors() if has_guards else NO_DETECTORS
        detectors = replace(detectors, checker=self.setup.options.checker)
        self._usual = Trial((), detectors, fresh=False, seconds=QUICK_SECONDS)

    @property
    def capabilities(self) -> Capabilities:
        return self._tested.capabilities._replace(against=True)

    def can_run(self, case: Case) -> bool:
        return self._tested.can_run(case) and self._other.can_run(case)

    def _run(self, trial: Trial) -> Verdict:
        return self._tested.run(trial) if trial.traces else self._contraster.verdict_on(trial)

    def fuzz(self, orders: Iterable[Slice], seconds: float) -> list[SliceResult]:
        return [self._compared(next(iter(orders)))]

    def _compared(self, order: Slice) -> SliceResult:
        started = time.monotonic()
        (result,) = self._tested.fuzz([replace(order, sketches=True)], 0)
        notes, counts = result.reply.notes, Counter[str]()
        made = {note.case: note for note in notes if isinstance(note, Sketch)}
        trials = [*self._trials_of(result.findings), *self._differing(order, made, counts)]
        findings: dict[str, Finding] = {}
        for verdict in map(self.run, trials):
            findings |= {signature(found): found for found in verdict.findings}
            has_verdict = verdict.outcome.ending != "not-run" and not verdict.outcome.unjudged
            counts["compared" if has_verdict else "unjudged"] += 1
        reply = replace(result.reply, notes=[n for n in notes if not isinstance(n, Sketch)])
        reply.checks_ran[AGAINST] = counts["compared"]
        reply.checks_unjudged[AGAINST] = counts["unjudged"]
        reply.seconds = seconds = time.monotonic() - started
        reply.call_seconds += seconds - result.seconds
        return replace(result, reply=reply, findings=[*findings.values()], seconds=seconds)

    def _trials_of(self, faults: Sequence[Finding]) -> Iterator[Trial]:
        for fault in faults:
            on_cpu = fault.device == "cpu"
            yield Trial((fault.case,), fault.detectors, False, QUICK_SECONDS, on_cpu)

    def _variants(self, order: Slice, accepted: Sequence[bytes]) -> Iterator[bytes]:
        teller = Teller(Rng(order.seed, self._catalog.build.dtypes), order.operator)
        for parent in map(unpack_case, accepted[::_ACCEPTED_FOR_EACH_VARIANT]):
            if total_elements(parent) <= _MOST_PARENT_ELEMENTS and not is_exotic(parent):
                varied = teller.vary(replace(parent, backward=False))
                if (
                    len(packed := pack(replace(varied, backward=parent.backward)))
                    <= MOST_CASE_BYTES
                ):
                    yield packed

    def _sketches(self, job: LocalJob, cases: Sequence[bytes], like: Trial) -> dict[bytes, Sketch]:
        left, sketches, losses = list(cases), dict[bytes, Sketch](), 0
        while left and losses < _MOST_LOSSES:
            done = job.sketch(left, like, "digests")
            sketches |= {sketch.case: sketch for sketch in done}
            losses += not done or done[-1].ending in ("faulted", "timed-out")
            left = left[max(len(done), 1) :]
        return sketches

    def _differing(
        self, order: Slice, made: dict[bytes, Sketch], counts: Counter[str]
    ) -> Iterator[Trial]:
        """Yields a few calls of each sort that the builds do not answer alike, to the bit."""
        accepted = [case for case, sketch in made.items() if sketch.ending == "returned"]
        accepted += self._variants(order, accepted)
        rejected = {case: one for case, one in made.items() if one.ending in ("raised", "asserted")}
        guard = _GUARDS[order.seed % len(_GUARDS)]
        like = self._usual._replace(detectors=self._usual.detectors.guarding(guard))
        ours = self._sketches(self._tested, accepted, like) | rejected
        theirs = self._sketches(
            self._other, [c for c in ours if self.can_run(unpack_case(c))], like
        )
        looks: Counter[Hashable] = Counter()
        for case in dict.fromkeys((*accepted, *rejected)):
            if case not in theirs or "unknown" in (ours[case].ending, theirs[case].ending):
                counts["unjudged"] += 1
            elif _agree(ours[case], theirs[case]):
                counts["unjudged" if ours[case].ending == "timed-out" else "compared"] += 1
            else:
                looks[sort := (_sort_of(ours[case]), _sort_of(theirs[case]))] += 1
                most = _MOST_LOOKS_AT_VALUES if sort == ("returned",) * 2 else _MOST_LOOKS
                if looks[sort] <= most:
                    yield like._replace(cases=(unpack_case(case),))
                else:
                    counts["unjudged"] += 1

    def script_runner(self, finding: Finding) -> Runner:
        contrast = finding.outcome.contrast
        return self._other if contrast and contrast.is_fix else self._tested

    def run_script(self, script: str, under: Detectors | None, other_heap: bool) -> ScriptRun:
        return self._tested.run_script(script, under, other_heap)

    def survey(self, cases: Sequence[bytes]) -> list[Kept]:
        return self._tested.survey(cases)

    def end_survey(self) -> None:
        self._tested.end_survey()

    def abort(self) -> None:
        self._tested.abort()
        self._other.abort()

    def close(self) -> None:
        self._tested.close()
        self._other.close()
