"""What holds for any case that the fuzzer can make, of any operator."""

import time

from hypothesis import assume, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from helpers import crash
from opfuzz._generation.generator import generate
from opfuzz._generation.mutator import Mutator
from opfuzz._generation.rng import Rng
from optriage.case.codec import (
    case_from_crash_file,
    case_from_json,
    pack,
    to_crash_file,
    to_json,
    unpack_case,
)
from optriage.case.complexity import complexity
from optriage.case.tree import is_whole_argument, tensors, walk
from optriage.case.validity import problem_with
from optriage.confirm.rerun import Rerunner
from optriage.evidence.outcome import Death, Detectors, Outcome
from optriage.finding.model import Finding
from optriage.finding.runner import Verdict
from optriage.finding.visibility import Capabilities
from optriage.shrink.minimizer import minimize

seeds = st.integers(0, 2**32)


def lineage(catalog, seed, moves):
    """A generated case, and each mutant of the one before."""
    rng = Rng(seed, catalog.build.dtypes)
    operator = catalog.operators[rng.pick(sorted(catalog.callable_names))]
    cases, mutator = [generate(rng, operator)], Mutator(operator)
    for _ in range(moves):
        cases.append((mutator.mutate(rng, cases[-1], {}) or cases[-1:])[0])
    return cases


@given(seeds)
def test_a_case_comes_back_whole_from_every_format(catalog, seed):
    for case in lineage(catalog, seed, 8):
        forms = case_from_json(to_json(case)), case_from_crash_file(to_crash_file(case))
        assert {pack(form) for form in (*forms, unpack_case(pack(case)))} == {pack(case)}


@given(seeds, st.integers(1, 30))
def test_mutants_can_be_built_follow_from_the_seed_and_leave_their_parents_alone(
    catalog, seed, moves
):
    cases = lineage(catalog, seed, moves)
    operator = catalog.operators[cases[0].operator]
    required = {p.name for p in operator.parameters if not p.has_default}
    for case in cases:
        assert problem_with(case) is None and case.operator == operator.name
        assert required <= case.args.keys() <= {p.name for p in operator.parameters}
    assert [*map(pack, cases[:-1])] == [*map(pack, lineage(catalog, seed, moves - 1))]
    assert pack(cases[0]) == pack(lineage(catalog, seed, 0)[0])


FAULTS = {
    "any call": lambda case: True,
    "a matrix": lambda case: any(len(t.shape) >= 2 for _, t in tensors(case)),
    "a long tensor": lambda case: any(t.numel > 2 for _, t in tensors(case)),
    "a number": lambda case: any(type(v) is int and v != 0 for _, v in walk(case)),
}


class Target:
    """Fails every call that has some property."""

    capabilities = Capabilities(guards=True)
    clock = staticmethod(time.monotonic)

    def __init__(self, catalog, fails):
        self.operator, self._fails = catalog.operators.__getitem__, fails

    def run(self, trial):
        assert problem_with(trial.cases[-1]) is None
        outcome = Outcome("died", (Death("SIGSEGV"),))
        finding = Finding("crash", trial.cases, "cpu", Detectors(), outcome, "crash")
        return Verdict(outcome, (finding,) if self._fails(trial.cases[-1]) else ())


@settings(max_examples=60)
@given(seeds, st.sampled_from(sorted(FAULTS)))
def test_shrinking_keeps_the_fault_only_simplifies_and_reaches_an_end(catalog, seed, fault):
    case, fails = lineage(catalog, seed, 4)[-1], FAULTS[fault]
    assume(fails(case))
    start = Finding(
        "crash", (case,), "cpu", Detectors(), Outcome("died", (Death("SIGSEGV"),)), "crash"
    )
    rerunner = Rerunner(Target(catalog, fails), start, print)
    smallest = minimize(start, rerunner)
    assert fails(smallest.case) and complexity(smallest.cases) <= complexity(start.cases)
    assert pack(minimize(smallest, rerunner).case) == pack(smallest.case)


@settings(max_examples=60)
@given(seeds)
def test_where_every_call_fails_no_dense_argument_keeps_a_second_element(catalog, seed):
    case = lineage(catalog, seed, 4)[-1]
    assume(any(tensor.numel > 1 for _, tensor in tensors(case)))
    start = replace(crash(), cases=(case,))
    smallest = minimize(start, Rerunner(Target(catalog, FAULTS["any call"]), start, print))
    assert complexity(smallest.cases) < complexity(start.cases)
    assert all(t.numel <= 1 for path, t in tensors(smallest.case) if is_whole_argument(path))
