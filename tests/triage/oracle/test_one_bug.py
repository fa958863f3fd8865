"""Which faults with different signatures are taken for one bug."""

import pytest
from msgspec.structs import replace

from helpers import aten, crash, floats
from optriage.case.model import Mkldnn
from optriage.evidence.outcome import Outcome
from optriage.explain.same_bug import are_neighbours, fail_in_one_helper, lack_one_entry_check
from optriage.finding.cause import Cause, Change


def explained(function, cause, argument, operator="aten::f", **fields):
    change = Change(cause, (argument,), f"`{argument}` is right for {function}")
    return crash(f"at::native::{function}", operator=operator, **fields), Cause((change,))


@pytest.mark.parametrize(
    ("other", "is_one"),
    [
        (explained("b", "empty tensor", "weight"), True),
        (explained("b", "rank", "weight", "aten::_f.out"), True),
        (explained("b", "shapes disagree", "bias"), False),
        (explained("b", "dtype", "weight"), False),
        (explained("b", "unknown", "weight"), False),
        (explained("b", "rank", "weight", "aten::g"), False),
        (explained("b", "rank", "weight", phase="backward"), False),
        (explained("b", "rank", "weight", "mine::f"), False),
    ],
)
def test_one_check_serves_all_kernels_of_one_of_torchs_operators(other, is_one):
    assert lack_one_entry_check(*explained("a", "shapes disagree", "weight"), *other) == is_one


def test_a_helper_that_cannot_take_a_layout_is_one_bug_for_all_its_callers():
    def through(operator, offset):
        finding, cause = explained("overlap", "layout", "self", address=0)
        death = finding.outcome.death
        death = replace(death, frames=(replace(death.frames[0], offset=offset),))
        case = aten(operator, self=Mkldnn(floats(1)))
        return replace(finding, cases=(case,), outcome=finding.outcome.having(death)), cause

    assert fail_in_one_helper(*through("f", 16), *through("g", 16))
    assert not fail_in_one_helper(*through("f", 16), *through("g", 32))


def test_checks_that_only_want_words_are_one_bug_where_they_stand_together():
    def raising(kind, message, operator="aten::f"):
        outcome = Outcome("raised", message=message)
        return replace(crash(operator=operator), kind=kind, check=kind, outcome=outcome)

    def asserting(place):
        return raising("internal-assert", f'x INTERNAL ASSERT FAILED at "{place}, please report')

    def bare(condition, operator):
        said = f"Expected {condition} to be true, but got false."
        return raising("cryptic-error", said, operator)

    assert are_neighbours(asserting('a.cpp":10'), asserting('a.cpp":14'))
    assert not are_neighbours(asserting('a.cpp":10'), asserting('a.cpp":90'))
    assert not are_neighbours(asserting('a.cpp":10'), asserting('b.cpp":10'))
    assert are_neighbours(bare("x", "aten::f"), bare("y", "aten::f_.out"))
    assert not are_neighbours(bare("x", "aten::f"), bare("y", "aten::g"))
