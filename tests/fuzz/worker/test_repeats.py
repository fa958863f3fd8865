"""A worker skips the cases that it has run, but never so many that it makes no calls."""

from opfuzz.worker.fuzzing.repeats import Repeats
from opfuzz.worker.process.journal import DISTINCT, SKIPPED


def admitted(repeats, *meetings, may_skip=True):
    counters = memoryview(bytearray(1024)).cast("q")
    answers = [repeats.admit("a::b", case, choice, may_skip, counters) for case, choice in meetings]
    return answers, counters[DISTINCT], counters[SKIPPED]


def test_a_case_runs_once_under_each_choice_of_detectors():
    meetings = (b"x", 0), (b"x", 0), (b"x", 1), (b"y", 0), (b"x", 1)
    assert admitted(Repeats(), *meetings) == ([True, False, True, True, False], 2, 2)


def test_an_operator_with_one_case_still_gets_calls():
    answers, distinct, _ = admitted(Repeats(), *[(b"x", 0)] * 9)
    assert (answers, distinct) == ([True, False, False, False] * 2 + [True], 1)


def test_a_case_that_has_to_run_is_counted_as_no_new_one():
    assert admitted(Repeats(), (b"x", 0), (b"x", 0), may_skip=False) == ([True, True], 1, 0)


def test_few_new_cases_are_taken_for_old_ones_in_a_full_table():
    repeats, cases = Repeats(), [(str(number).encode(), 0) for number in range(100_000)]
    assert admitted(repeats, *cases)[2] < 30
    repeats.forget()
    assert admitted(repeats, cases[-1]) == ([True], 1, 0)
