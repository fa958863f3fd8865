"""Real faults in a real worker."""

import pytest

from helpers import ends_quietly, floats, found_by, planted_case
from optriage.case.model import Alias, Case, Tensor
from optriage.confirm.rerun import Rerunner
from optriage.evidence.frames import meaningful_functions
from optriage.evidence.outcome import Death, Detectors, Frame, Outcome
from optriage.finding.runner import Trial
from optriage.oracle.judging import is_ours, judge, sentence
from optriage.shrink.minimizer import minimize


@pytest.mark.parametrize(
    ("case", "guard", "kind", "function", "said"),
    [
        (
            planted_case("weighted_sum", self=floats(3), weight=floats(2)),
            "end", "memory", "weighted_sum_kernel",
            "Reads 4 bytes just past the end of `weight` (float32[2]).",
        ),
        (
            planted_case("store", self=floats(2000), target=floats(1500)),
            "end", "memory", "store",
            "Writes 4 bytes just past the end of `target` (float32[1500]).",
        ),
        (
            planted_case("window_low", self=floats(2), width=7),
            "end", "memory", "window_edge",
            "Reads 4 bytes at 16 bytes past the end of `self` (float32[2]).",
        ),
        (
            planted_case("element", self=floats(2), index=-3),
            "start", "memory", "element",
            "Reads 4 bytes at 12 bytes before the start of `self` (float32[2]).",
        ),
        (
            planted_case("first_of_copy", self=floats(2)),
            "freed", "memory", "first_of_copy",
            "Reads 4 bytes from an internal 8-byte tensor after it was freed.",
        ),
        (
            planted_case("size_at", self=floats(2, 2), dim=2),
            "end", "memory", "size_at",
            "Reads 8 bytes just past the end of an internal 16-byte heap block.",
        ),
        (
            planted_case("bare_element", self=floats(2), index=2),
            "end", "memory", "bare_element",
            "Reads 4 bytes just past the end of `self` (float32[2]).",
        ),
        (
            planted_case("add_bias", self=floats(1)),
            "end", "crash", "add_bias", "Reads through a null pointer.",
        ),
        (
            planted_case("apply", self=floats(1), function=2),
            "end", "crash", "apply", "Calls through a null pointer.",
        ),
        (planted_case("nest", depth=-1), "end", "crash", "count_down", "Overflows the stack."),
        (planted_case("matrix_rows", self=floats(1)), "off", "crash", "matrix_rows", "Aborts."),
        (
            planted_case("give_up", code=3),
            "end", "crash", "give_up", "Ends the process with exit status 0.",
        ),
    ],
)  # fmt: skip
@pytest.mark.needs_runtime
def test_a_fault_is_caught_named_and_described(job, case, guard, kind, function, said):
    finding = found_by(job, case, guard=guard)
    assert finding.kind == kind
    assert meaningful_functions(finding.outcome.death.frames)[0] == f"planted::{function}"
    assert sentence(finding) == said


def test_an_overrun_is_silent_without_guards(job):
    assert (
        ends_quietly(job, planted_case("window_low", self=floats(2), width=3), guard="off")
        == "returned"
    )


@pytest.mark.parametrize("guard", ["end", "start", "freed"])
def test_valid_calls_raise_no_alarm(job, guard):
    image, kernel = floats(1, 2, 9, 9, values=(1.0, 2.0)), floats(3, 2, 3, 3, values=(0.5,))
    for case in (
        Case("aten::conv2d", {"input": image, "weight": kernel}, backward=True),
        Case("aten::sort", {"self": floats(5000, values=(3.0, 1.0, 2.0))}),
        Case("aten::linalg_qr", {"A": floats(3, 3, values=(1.0, 2.0))}),
        Case("aten::add.Tensor", {"self": Tensor("int8", (33,)), "other": Tensor("bool", (1,))}),
    ):
        assert job.run(Trial((case,), Detectors(guard=guard))).outcome.ending == "returned"


@pytest.mark.needs_runtime
def test_a_write_into_alignment_padding_is_noticed(job):
    def damaged(size):
        case = planted_case("store", self=floats(size), target=floats(2))
        return job.run(Trial((case,), Detectors(aligned=True))).outcome.traces.damaged_padding

    assert damaged(3) and not damaged(2)


@pytest.mark.needs_runtime
def test_only_the_empty_family_may_return_uninitialized_memory(job):
    empty = Case("aten::empty_like", {"self": floats(2)})
    verdict = job.run(Trial((empty,), Detectors(inspect=True)))
    assert verdict.outcome.flaw.rule == "uninitialized" and verdict.finding is None
    padded = found_by(job, planted_case("pad_right", self=floats(2), extra=1), inspect=True)
    assert sentence(padded) == "The result depends on uninitialized memory."
    assert (
        ends_quietly(job, planted_case("pad_right", self=floats(2), extra=0), inspect=True)
        == "returned"
    )


@pytest.mark.needs_runtime
def test_a_hang_is_found_with_its_frames(job):
    case = planted_case("count_steps", self=floats(1), step=0)
    finding = job.run(Trial((case,), Detectors(), seconds=0.2)).finding
    assert finding.kind == "hang"
    assert meaningful_functions(finding.outcome.death.frames) == ["planted::count_steps"]


@pytest.mark.parametrize(
    ("case", "ending"),
    [
        (planted_case("busy_sum", count=2**62), "timed-out"),
        (planted_case("hoard", megabytes=2**20), "died"),
        (Case("aten::empty.memory_format", {"size": (2**40,)}), "raised"),
    ],
)
def test_running_out_of_time_or_memory_on_a_huge_size_is_no_finding(job, case, ending):
    verdict = job.run(Trial((case,), Detectors(), seconds=0.2 if ending == "timed-out" else 30))
    assert (verdict.outcome.ending, verdict.finding) == (ending, None)


@pytest.mark.parametrize(
    "outcome",
    [
        Outcome("died", (Death("SIGSEGV"),), "build"),
        Outcome("died", (Death(exit_status=1),), "idle"),
        Outcome("died", (Death("SIGSEGV", frames=(Frame("slot_take", "libopfuzz_runtime.so"),)),)),
    ],
)
def test_a_death_in_our_code_is_ours(outcome):
    assert is_ours(outcome)
    assert judge((planted_case("nest", depth=1),), "cpu", Detectors(), outcome).finding is None


def test_infinity_is_no_excuse_for_a_timeout_but_a_large_number_is():
    def timed_out(value):
        case = Case("aten::poisson", {"self": floats(1, values=(value,))})
        return judge((case,), "cpu", Detectors(), Outcome("timed-out")).finding

    assert timed_out(float("inf")).kind == "hang" and timed_out(1e30) is None


@pytest.mark.needs_runtime
def test_an_alias_is_minimized_to_a_tensor_of_its_views_shape(job):
    finding = found_by(job, planted_case("store", self=floats(2), target=Alias("self", "tail")))
    smallest = minimize(finding, Rerunner(job, finding, print))
    assert smallest.case.args == {"self": floats(2), "target": floats(1)}
