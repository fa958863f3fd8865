from pathlib import Path

import pytest

from helpers import Opfuzz, floats
from opfuzz._campaign.climb_schedule import ClimbSchedule
from opfuzz._generation.climbing.climber import Climber, Leads
from opfuzz._generation.climbing.conditions import satisfy
from opfuzz._generation.climbing.names import content_of
from opfuzz._generation.rng import Rng
from optriage.case.model import Case
from optriage.case.validity import problem_with
from optriage.store.reader import Reader

_OPERATORS = Path(__file__).with_name("choosy_ops.py")


@pytest.fixture(scope="module")
def climbed(tmp_path_factory):
    """The database of one repeatable run on the operators that accept few calls."""
    opfuzz = Opfuzz(tmp_path_factory.mktemp("climbed"))
    flags = "--calls", 10000, "--jobs", 1, "--checks", "crash", "--without", "coverage"
    opfuzz("smoke", "--load", _OPERATORS, "--db", "opfuzz.db", *flags, status=1)
    with Reader.open(opfuzz.folder / "opfuzz.db") as store:
        assert not store.stats().own_faults
        yield store


@pytest.mark.needs_runtime
@pytest.mark.parametrize(
    "name",
    [
        "by_names", "unnamed_culprits", "quoted_conditions", "words_in_code", "told_by_fake",
        "unpack_rows", "overruns",
    ],
)  # fmt: skip
def test_a_valid_call_is_reached_without_a_seed(climbed, name):
    assert climbed.accepted_calls(f"choosy::{name}")


@pytest.mark.needs_runtime
def test_a_fake_kernel_neither_accepts_a_call_nor_gives_a_finding(climbed):
    calls, accepted = climbed.calls_by_operator()["choosy::fake_aborts"]
    assert calls > 100 and not accepted
    assert not climbed.findings_of("choosy::fake_aborts")
    assert climbed.findings_of("choosy::overruns")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x_offsets", "offsets"), ("cu_seqlens_q", "offsets"), ("rowptr", "offsets"),
        ("lengths_list", "lengths"), ("rows_per_table", "lengths"), ("inv_perm", "permutation"),
        ("topk_ids", "indices"), ("index_weights", "data"), ("learning_rate_tensor", "one"),
    ],
)  # fmt: skip
def test_a_name_says_what_a_tensor_holds(name, content):
    assert content_of(name) == content


@pytest.mark.parametrize(
    ("message", "changed"),
    [
        ("Expected x.numel() == 3 * 4 - 1 to be true", {"x": floats(11)}),
        ("Check failed: x_contig->size(-1) % 16 == 0 (2 vs. 0).", {"x": floats(16)}),
        ("Check failed: parts.size() == static_cast<size_t>(3) (1 vs. 3).", {"parts": (1, 1, 1)}),
        ("Expected !bias.has_value() to be true", {"bias": None}),
        ("Assertion `mode == -1' failed", {"mode": -1}),
    ],
)
def test_a_quoted_condition_is_made_true(message, changed):
    case = Case("mine::f", {"x": floats(2), "parts": (1,), "bias": floats(1)})
    mended = satisfy(Rng(0, ()), case, message, {"bias": None, "mode": 0})
    assert mended.args == case.args | changed


def test_any_message_leads_to_cases_that_can_be_built(stored, tmp_path):
    messages = (
        f"Expected open({str(tmp_path / 'ran')!r}, 'w') to be true",
        "Expected self.size(9) / 0 == dim % 0 to be true",
        f"Expected {'!' * 350}self to be true",
        "Expected \0 to be true",
        "self has 99999999999999999999999 elements, but dim has -7 or 999999999",
        "expected scalar type Byte but found Float",
        "",
    )
    for operator in stored.operators.values():
        rng = Rng(0, stored.build.dtypes)
        climber = Climber(rng, operator, Leads())
        for _ in range(150):
            case = climber.next_case(rng.pick(messages))
            assert problem_with(case) is None, case
    assert not (tmp_path / "ran").exists()


def test_an_operator_that_never_returns_climbs_less_and_less(stored):
    own, other = stored.operators["aten::neg"], stored.operators["aten::cat"]
    schedule, climbs = ClimbSchedule([own]), []
    schedule.after_fuzzing(own.name, 0.1, has_valid_call=False)
    assert schedule.take([own.name]) is None
    schedule.unvisited.clear()
    for _ in range(2000):
        schedule.after_fuzzing(own.name, 0.1, has_valid_call=False)
        schedule.after_fuzzing(other.name, 0.1, has_valid_call=False)
        climbs.append(due := schedule.take([own.name]))
        if due:
            assert due[0] == own.name
            schedule.learn(own.name, 0.4, got_further=False, has_valid_call=False)
    assert sum(map(bool, climbs[:50])) > sum(map(bool, climbs[1000:])) > 0
