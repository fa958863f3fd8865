import math

import pytest
from msgspec.structs import replace

from helpers import floats, found_by, mutants, planted_case
from optriage.case.model import Alias, Tensor
from optriage.case.tree import tensors
from optriage.case.validity import problem_with
from optriage.confirm.rerun import Rerunner, isolate, rerun
from optriage.confirm.verify_script import make_reproducer, shows_when_aligned
from optriage.evidence.outcome import Detectors
from optriage.explain.dtype_twins import dtype_twins
from optriage.finding.model import Reruns
from optriage.oracle.signature import signature
from optriage.shrink.minimizer import minimize
from optriage.shrink.passes import PASSES

NOISE = (0.25, -3.5, 1e30)


def rerunner(job, finding, others=None):
    return Rerunner(job, finding, (others if others is not None else []).append)


@pytest.mark.parametrize(
    ("start", "smallest"),
    [
        (  # rank, sizes, values, strides, and dtypes that have to agree
            planted_case(
                "weighted_sum",
                self=Tensor("float64", (4, 5, 6), NOISE, strides=(1, 4, 20), offset=2),
                weight=Tensor("float64", (3, 7), NOISE),
            ),
            planted_case("weighted_sum", self=floats(2), weight=floats(1)),
        ),
        (  # sizes that have to change together, with a number and inside a list
            planted_case(
                "pair_up", tensors=(floats(9, 4, values=NOISE),) * 3, rows=9, scale=2.5, at=40
            ),
            planted_case("pair_up", tensors=(floats(1), floats(1)), rows=1, at=1),
        ),
        (
            planted_case("lookup", self=floats(8, 2), table=Alias("self"), at=50, scaled=True),
            planted_case("lookup", self=floats(1), table=floats(1), at=1, scaled=True),
        ),
        (  # an empty tensor that the fault does not need
            planted_case("last_size", self=floats(2, 0, 3, 4)),
            planted_case("last_size", self=floats(1, 1, 1)),
        ),
    ],
)
@pytest.mark.needs_runtime
def test_the_result_is_minimal_and_fails_the_same_way(job, start, smallest):
    finding = found_by(job, start)
    result = minimize(finding, rerunner(job, finding))
    assert result.case == smallest
    assert signature(found_by(job, result.case)) == signature(finding)


@pytest.mark.parametrize("guard", ["start", "freed"])
@pytest.mark.needs_runtime
def test_an_overrun_shrinks_as_far_wherever_the_guard_was_when_it_was_found(job, guard):
    finding = found_by(job, planted_case("store", self=floats(5000), target=floats(3)), guard=guard)
    result = minimize(finding, rerunner(job, finding))
    assert result.case == planted_case("store", self=floats(2), target=floats(1))


def test_no_pass_empties_a_tensor_and_none_fails_on_any_case(catalog):
    def empties(case):
        return any(0 in t.shape for path, t in tensors(case) if len(path) == 1)

    proposed = 0
    for name in ("aten::addmm.out", "aten::index_put", "aten::avg_pool2d"):
        for case in mutants(catalog, name, 60):
            had_empty = any(0 in t.shape for _, t in tensors(case))
            for shrink_pass in PASSES:
                for candidate in shrink_pass(case, catalog.operators[name]):
                    proposed += problem_with(candidate) is None
                    assert had_empty or not empties(candidate), shrink_pass.__name__
    assert proposed > 5000


@pytest.mark.needs_runtime
def test_another_failure_on_the_way_is_a_finding_of_its_own(job):
    finding = found_by(
        job, planted_case("lookup", self=floats(1), table=floats(1), at=1, scaled=True)
    )
    others = []
    minimize(finding, rerunner(job, finding, others))
    assert {signature(other) for other in others} == {
        "v2 crash/death cpu planted::lookup_nearest_kernel"
    }


@pytest.mark.needs_runtime
def test_the_earlier_call_that_a_fault_needs_is_picked_out(job):
    noise = [planted_case("group_size", self=floats(n), groups=1) for n in range(1, 12)]
    small, large = (planted_case("cached_sum", self=floats(n)) for n in (1, 2))
    finding = found_by(job, *noise[:4], small, *noise[4:], large)
    isolated = isolate(finding, rerunner(job, finding))
    assert isolated.cases == (small, large)
    assert rerun(isolated, rerunner(job, finding)) == Reruns(5, 5, True)


@pytest.mark.needs_runtime
def test_an_earlier_call_may_have_had_its_guard_on_the_other_side(job):
    cases = tuple(planted_case("cached_sum", self=floats(n)) for n in (1, 2))
    finding = replace(found_by(job, *cases), detectors=Detectors(guard="start"))
    isolated = isolate(finding, rerunner(job, finding))
    assert (isolated.cases, isolated.detectors.guard) == (cases, "end")
    assert rerun(isolated, rerunner(job, isolated)).confirmed


@pytest.mark.needs_runtime
def test_a_fault_that_does_not_come_back_is_not_confirmed(job):
    small, large = (planted_case("cached_sum", self=floats(n)) for n in (1, 2))
    finding = found_by(job, small, large)
    alone = replace(finding, cases=(large,))
    assert rerun(alone, rerunner(job, finding)) == Reruns(6, 0, False)


@pytest.mark.needs_runtime
def test_a_kernel_for_another_dtype_is_the_same_bug(job):
    finding = found_by(job, planted_case("weighted_sum", self=floats(2), weight=floats(1)))
    twins = [signature(twin) for twin in dtype_twins(finding, job)]
    assert twins == ["v2 crash/death cpu planted::weighted_sum_reduced_kernel"]


@pytest.mark.parametrize(
    ("case", "shows"),
    [
        (planted_case("store", self=floats(2), target=floats(1)), True),
        (planted_case("window_low", self=floats(1), width=2), True),
        (planted_case("weighted_sum", self=floats(2), weight=floats(1)), True),  # times zero
        (planted_case("weighted_sum", self=floats(2, values=(math.nan,)), weight=floats(1)), False),
    ],
)
@pytest.mark.needs_runtime
def test_an_overrun_is_tried_at_the_usual_alignment(job, case, shows):
    finding = found_by(job, case)
    assert shows_when_aligned(finding, rerunner(job, finding)) is shows


def test_a_script_that_does_not_fail_is_not_called_verified(job):
    finding = found_by(job, planted_case("group_size", self=floats(1), groups=0))
    harmless = (planted_case("group_size", self=floats(1), groups=1),)
    wrong = replace(finding, cases=harmless)
    assert make_reproducer(finding, rerunner(job, finding)).verified
    assert not make_reproducer(wrong, rerunner(job, finding)).verified
