"""What triage saves, and that it changes no verdict."""

import pytest
from msgspec.structs import replace

from helpers import aten, floats, found_by, planted_case
from opfuzz._campaign.triage_queue import TriageQueue
from optriage.case.codec import pack
from optriage.confirm.lookahead import foreseen
from optriage.confirm.memo import Memo, MemoRunner
from optriage.confirm.rerun import Rerunner, rerun
from optriage.evidence.outcome import Detectors
from optriage.explain.public_searches import PublicSearches
from optriage.explain.search import find_cause, keeper_of
from optriage.finding.model import Reruns
from optriage.finding.runner import QUICK_SECONDS, Trial
from optriage.oracle.signature import signature

pytestmark = pytest.mark.needs_runtime

RETURNS = planted_case("group_size", self=floats(4), groups=2)
DIES = planted_case("group_size", self=floats(4), groups=0)
RAISES = aten("dot", self=floats(2), tensor=floats(3))


def experiment(case):
    return Trial((case,), Detectors(inspect=True), False, QUICK_SECONDS, on_cpu=True)


def gist(verdict):
    findings = [(signature(found), found.case) for found in verdict.findings]
    return verdict.outcome.ending, findings


@pytest.fixture
def orders(job, monkeypatch):
    """What the worker is asked for."""
    asked, ask = [], job._worker.ask
    monkeypatch.setattr(job._worker, "ask", lambda order: asked.append(order) or ask(order))
    return asked


def test_trials_that_run_together_get_the_verdicts_that_each_gets_alone(job):
    flawed = planted_case("first_elements", self=floats(2), count=3)
    asserts = planted_case("last_size", self=floats(1, 1, 1))
    trials = [*map(experiment, (RETURNS, RAISES, asserts, flawed, DIES, RETURNS))]
    together = [*map(gist, job.run_together(trials))]
    assert together == [gist(job.run(trial)) for trial in trials[:5]]
    assert [bool(findings) for _, findings in together] == [False, False, True, True, True]


def test_a_case_that_may_not_be_called_ends_the_trials_that_run_together(job, orders):
    refused = aten("from_file", filename="x")
    assert not job.can_run(refused)
    assert len(job.run_together([*map(experiment, (RETURNS, refused, RAISES))])) == 1
    assert [order.cases for order in orders] == [[pack(RETURNS)]]


def test_a_search_makes_each_experiment_once_and_in_few_round_trips(job, orders):
    runner = MemoRunner(job, Memo(), job.run_together)
    cases = [planted_case("group_size", self=floats(4), groups=n) for n in range(-20, 20)]
    for _ in range(2):
        ahead = foreseen(runner, cases, experiment)
        dying = [case for case in ahead if runner.run(experiment(case)).outcome.ending == "died"]
        assert dying == [DIES]
        assert len(orders) == 6


def test_a_trial_in_a_fresh_process_is_never_answered_from_memory(job, orders):
    runner, finding = MemoRunner(job, Memo(), job.run_together), found_by(job, DIES)
    orders.clear()
    assert rerun(finding, Rerunner(runner, finding, print)) == Reruns(5, 5, True)
    assert [order.fresh for order in orders] == [True] * 5


def test_only_the_first_case_of_a_signature_gets_every_rerun(store, catalog, job):
    queue, tensors = TriageQueue(store, catalog, print), {"self": floats(3), "weight": floats(1)}
    cases = (
        planted_case("weighted_sum", **tensors),
        planted_case("weighted_sum.scaled", **tensors, scale=2.0),
    )
    stored = [store.finding(queue.record(found_by(job, case)).finding) for case in cases]
    assert all(map(queue.triage(job).confirm, stored))
    assert [store.finding(one.id).tries for one in stored] == [5, 1]


def test_a_further_case_that_does_not_come_back_is_not_confirmed(job):
    small, large = (planted_case("cached_sum", self=floats(n)) for n in (1, 2))
    finding = found_by(job, small, large)
    alone = replace(finding, cases=(large,))
    assert rerun(alone, Rerunner(job, finding, print), "further") == Reruns(2, 0, False)


def test_a_case_is_searched_for_a_public_call_once(store, catalog, job, orders):
    innocent = aten("dot", self=floats(2), tensor=floats(2))
    finding = found_by(job, DIES)
    finding = replace(finding, cases=(innocent,))
    stored = store.finding(TriageQueue(store, catalog, print).record(finding).finding)
    searches, counts = PublicSearches(), []
    for _ in range(2):
        orders.clear()
        assert searches.search([stored], job) is None
        counts.append(len(orders))
    assert counts[0] > 10 and counts[1] == 0


def test_each_other_heap_puts_a_scripts_tensors_elsewhere(job):
    script = "import torch\nprint([torch.empty(n).data_ptr() for n in (1, 100, 10000)])"
    places = [job.run_script(script, None, other).stdout for other in (False, True, True)]
    assert all(places) and len(set(places)) == 3


def test_a_replay_has_guard_pages_and_a_plain_script_has_none(job):
    script = (
        "import ctypes, torch\nt = torch.zeros(1)\nprint(ctypes.string_at(t.data_ptr() + 4, 1))"
    )
    for _ in range(2):
        assert job.run_script(script, Detectors(), False).signal == "SIGSEGV"
        assert job.run_script(script, None, False).exit_status == 0
    assert job.run_script("raise SystemExit(3)", Detectors(), False).exit_status == 3


def test_what_torch_imports_inside_a_call_is_there_for_later_scripts(job):
    job.run_script(
        "import os, torch.fx.experimental.symbolic_shapes, this\nos.abort()", None, False
    )
    script = "import sys\nprint(*(name in sys.modules for name in ('sympy', 'this')))"
    assert job.run_script(script, None, False).stdout == "True False\n"


def test_a_smaller_call_keeps_only_the_change_that_mends_it(job, orders):
    def finding(size):
        return found_by(job, planted_case("group_size", self=floats(size), groups=0))

    start, smaller = finding(4), finding(1)
    rerunner = Rerunner(job, start, print)
    change = find_cause(start, rerunner).changes[0]
    orders.clear()
    assert keeper_of(change, None, rerunner, start)(smaller)
    assert len(orders) <= 4
    assert not keeper_of(replace(change, arguments=("self",)), None, rerunner, start)(smaller)


def test_only_the_experiments_on_a_hang_are_shorter(job, orders):
    spins = (planted_case("count_steps", self=floats(4), step=0),)
    hang = job.run(Trial(spins, Detectors(), False, QUICK_SECONDS)).finding
    crash = found_by(job, DIES)
    orders.clear()
    assert Rerunner(job, hang, print).fails_in_experiment(spins).kind == "hang"
    assert Rerunner(job, crash, print).fails_in_experiment((DIES,))
    assert orders[0].seconds < orders[1].seconds == QUICK_SECONDS


def test_a_replay_still_guards_freed_blocks_after_many_have_come_and_gone(job):
    script = (
        "import ctypes, torch\n"
        "for _ in range(20_000): address = torch.zeros(1).data_ptr()\n"
        "ctypes.string_at(address, 1)"
    )
    assert job.run_script(script, Detectors(guard="freed"), False).signal == "SIGSEGV"
    assert job.run_script(script, Detectors(), False).exit_status == 0


def test_a_script_that_dies_leaves_its_temporary_files_in_the_scratch_folder(job):
    script = "import os, tempfile\nprint(tempfile.mkdtemp(), flush=True)\nos.abort()"
    for under in (None, Detectors()):
        assert job.run_script(script, under, False).stdout.startswith(f"{job._scratch}/")
