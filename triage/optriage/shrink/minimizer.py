"""Minimizes a finding: strictly simpler at each step, the same signature, in bounded time."""

from collections.abc import Callable, Container, Iterator
from itertools import repeat

from msgspec.structs import replace

from optriage.case.codec import pack
from optriage.case.complexity import complexity
from optriage.case.dtypes import DTYPES
from optriage.case.model import Case, Tensor, elements_as, with_shape
from optriage.case.tree import total_elements, walk, with_value
from optriage.case.validity import problem_with
from optriage.confirm.rerun import Rerunner
from optriage.evidence.outcome import NO_DETECTORS
from optriage.finding.model import KINDS, Finding
from optriage.finding.runner import QUICK_SECONDS
from optriage.finding.symptom import symptom_of
from optriage.shrink.passes import PASSES, Pass
from optriage.shrink.size_threshold import with_threshold

_MOST_SECONDS = 20.0
# One try at billions of elements takes seconds.
_ELEMENTS_PER_EXTRA_SECOND = 10**7
# Far enough to leave any mapping, near enough for no multiplication to wrap around.
_WILD_INDICES = (2**40, -(2**40), 2**31 - 1)
# Long enough for an overrun in step with a dimension to run off the heap.
_LONG_DIMENSION = 2**20


def is_scriptable(finding: Finding) -> bool:
    """Whether the evidence alone says that a script can show this without opfuzz."""
    outcome = finding.outcome
    can_guard = finding.argument and outcome.access.kind != "free" and not finding.profile.simulated
    return not outcome.access.in_guard_pool or bool(can_guard)


def minimize(
    finding: Finding,
    rerunner: Rerunner,
    *,
    fresh: bool = False,
    keeps: Callable[[Finding], bool] = lambda found: True,
) -> Finding:
    """Shrinks a finding. `keeps` says whether a simpler one still has what the caller wants."""
    minimizer = _Minimizer(finding, rerunner, fresh or len(finding.cases) > 1, keeps)
    minimizer.move_guard()
    minimizer.shrink()
    return with_threshold(minimizer.best, rerunner, rerunner.runner.clock() + _budget(finding))


def _budget(finding: Finding) -> float:
    return _MOST_SECONDS + total_elements(finding.case) / _ELEMENTS_PER_EXTRA_SECOND


class _Minimizer:
    def __init__(
        self, finding: Finding, rerunner: Rerunner, fresh: bool, keeps: Callable[[Finding], bool]
    ) -> None:
        self.best, self._keeps = finding, keeps
        self._rerunner = rerunner
        self._fresh = fresh
        self._tried: set[bytes] = set()
        self._deadline = rerunner.runner.clock() + _budget(finding)

    def move_guard(self) -> None:
        """Moves the guard to the fault. Others see only far accesses and large freed blocks."""
        self._adopt(self._rerunner.fails_at_nearest_guard(self.best))

    def shrink(self) -> None:
        improved = True
        while improved:
            improved = False
            count = len(self.best.cases)
            # Calls that share a cache key can only shrink together.
            together = [range(count)] if count > 1 else []
            for chosen in [*together, *([n] for n in reversed(range(count)))]:
                for shrink_pass in PASSES:
                    while self._adopt_first(self._candidates(shrink_pass, chosen)):
                        improved = True

    def _candidates(self, shrink_pass: Pass, chosen: Container[int]) -> Iterator[tuple[Case, ...]]:
        operator = self._rerunner.runner.operator
        streams = (
            shrink_pass(case, operator(case.operator)) if index in chosen else repeat(case)
            for index, case in enumerate(self.best.cases)
        )
        return zip(*streams, strict=False)

    def _adopt_first(self, candidates: Iterator[tuple[Case, ...]]) -> bool:
        to_beat = complexity(self.best.cases)
        for cases in candidates:
            if self._rerunner.runner.clock() > self._deadline:
                break
            if (key := pack(cases)) in self._tried:
                continue
            self._tried.add(key)
            if any(map(problem_with, cases)) or complexity(cases) >= to_beat:
                continue
            found = self._rerunner.fails(
                cases, self.best.detectors, fresh=self._fresh, seconds=self._rerunner.quick_seconds
            )
            if self._adopt(found):
                return True
        return False

    def _adopt(self, found: Finding | None) -> bool:
        if found and self._tells_as_much(found) and self._keeps(found):
            self.best = found
            return True
        return False

    def _tells_as_much(self, found: Finding) -> bool:
        """Whether a smaller case has evidence as clear, and a script that needs opfuzz no more."""
        if self.best.outcome.access.is_unused_load < found.outcome.access.is_unused_load:
            return False
        # It would otherwise slip from one missing check of a function to another.
        if found.lacks_a_check and symptom_of(found).is_plainly_not(symptom_of(self.best)):
            return False
        as_bad = KINDS.index(found.kind) <= KINDS.index(self.best.kind)
        if self.best.is_valid_on_cpu and not found.is_valid_on_cpu:
            return False
        return as_bad and (is_scriptable(found) or not is_scriptable(self.best))


def louder_forms(finding: Finding, rerunner: Rerunner) -> Iterator[Finding]:
    """Variants of a fault that only guard pages see, changed in one place so that it crashes."""
    for candidate in _louder(finding.case):
        cases = (*finding.cases[:-1], candidate)
        found = rerunner.fails_in_experiment(cases)
        if found and (
            is_scriptable(found) or rerunner.fails(cases, NO_DETECTORS, seconds=QUICK_SECONDS)
        ):
            yield found


def _louder(case: Case) -> Iterator[Case]:
    for wild in _WILD_INDICES:
        for path, value in walk(case):
            if type(value) is int:
                yield with_value(case, path, wild)
            elif isinstance(value, Tensor) and DTYPES[value.dtype].category == "int":
                yield with_value(
                    case, path, replace(value, values=elements_as((wild,), value.dtype))
                )
    for path, value in walk(case):
        if isinstance(value, Tensor) and value.numel <= 4:
            for dim in range(len(value.shape)):
                for size in (0, _LONG_DIMENSION):
                    shape = (*value.shape[:dim], size, *value.shape[dim + 1 :])
                    yield with_value(case, path, with_shape(value, shape))
