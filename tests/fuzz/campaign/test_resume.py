"""What a campaign takes over from its database, and what keeps that database small."""

import re

import pytest
from msgspec.structs import replace

from helpers import (
    ENVIRONMENT,
    PICKY,
    PICKY_RULE,
    crash,
    floats,
    planted_case,
    record,
    saved_stats,
    schema,
    wait_for,
)
from opfuzz._campaign.pruning import Pruner
from opfuzz._campaign.schedule import Schedule
from opfuzz._catalog.scope import Scope
from opfuzz._jobs.local import lone_job
from opfuzz._protocol.messages import Kept, Reply
from opfuzz._protocol.options import WorkerOptions
from optriage.case.codec import case_from_json, pack
from optriage.case.model import Tensor
from optriage.finding.model import Reruns
from optriage.store.learning import OperatorRecord
from optriage.store.writer import Writer


def take_turns(schedule, count):
    names = []
    for _ in range(count):
        order = schedule.next_slice(1, 100)
        schedule.learn(order, Reply(10, 1, [Kept(b"", 5, False)]), 0.01, 0, 0, (7,))
        names.append(order.operator.name)
    return names


def test_a_schedule_carries_on_in_mid_round():
    operators = [schema(f"a::f{n}") for n in range(6)]
    first, second = Schedule(operators, (), 1), Schedule(operators, (), 1)
    visited = take_turns(first, 4)
    second.restore({name: state.record() for name, state in first.states.items()})
    assert set(visited + take_turns(second, 2)) == set(first.states)
    order = second.next_slice(1, 1000)
    assert (order.known_faults, order.avoid, order.calls) == ([5], {7: 1}, 102)


def test_an_operator_that_once_had_a_run_to_itself_still_gets_its_turns():
    schedule = Schedule([schema("a::solo"), schema("a::new")], (), 1)
    solo, other = OperatorRecord(virtual_time=900, stride=0.01), OperatorRecord(stride=0.01)
    schedule.restore({"a::solo": solo, "a::new": other})
    assert "a::solo" in take_turns(schedule, 4)


@pytest.mark.needs_runtime
def test_a_killed_campaign_resumes_and_a_new_build_is_measured_anew(opfuzz, planted):
    (opfuzz.folder / "more.py").write_text("")
    run = ("run", "--load", planted, "--load", "more.py", "--ops", "group_size", "--ops", "store")
    run += ("--jobs", 1)
    opfuzz(*run, "--calls", 3000, "--triage-time", 0)
    process = opfuzz.start(*run, "--time", "5m")
    try:
        wait_for(lambda: len(c := saved_stats(opfuzz).campaigns) == 2 and c[1]["seconds"])
    finally:
        process.kill()
    assert "Resuming after 3,000 calls" in process.communicate()[1]
    before, bucket = opfuzz.json("stats"), opfuzz.json("list")[0]["id"]
    opfuzz("mark", bucket, "reported")

    log = opfuzz(*run, "--calls", 1).stderr
    calls, blocks = re.search(r"Resuming after ([\d,]+) calls and ([\d,]+) blocks", log).groups()
    assert calls == f"{before['calls']:,}"
    assert int(blocks.replace(",", "")) >= before["campaigns"][0]["blocks"] > 0
    assert [b["verified"] for b in opfuzz.json("list")] == [True, True]

    (opfuzz.folder / "more.py").write_text("# another build")
    log = opfuzz(*run, "--calls", 1).stderr
    after = opfuzz.json("stats")
    assert "This build is new to the database" in log and "Resuming" not in log
    assert (
        after["campaigns"][-1]["blocks"] < before["blocks"] and after["corpus"] >= before["corpus"]
    )
    assert opfuzz.json("show", bucket)["status"] == "reported"


def test_new_rules_judge_the_errors_that_a_campaign_already_knows(opfuzz):
    (opfuzz.folder / "mine.py").write_text(PICKY)
    (opfuzz.folder / "rules.toml").write_text(PICKY_RULE)
    run = "run", "--load", "mine.py", "--calls", 300, "--jobs", 1, "--seed", 1
    opfuzz(*run)
    assert opfuzz.json("list") == []
    opfuzz(*run, "--rules", "rules.toml")
    assert [bucket["kind"] for bucket in opfuzz.json("list")] == ["cryptic-error"]


@pytest.mark.needs_runtime
def test_pruning_keeps_every_block_and_error_and_what_a_user_gave(store, catalog):
    name = "planted::weighted_sum"
    sizes = [(n, dtype) for n in range(1, 600) for dtype in ("float32", "int8")] + [
        (700, "float64")
    ]
    tensors = [Tensor(dtype, (n,)) for n, dtype in sizes]
    cases = [planted_case("weighted_sum", self=tensor, weight=tensor) for tensor in tensors]
    given = planted_case("weighted_sum", self=floats(9, 9), weight=floats(9, 9))
    store.learning.add_to_corpus([(given, True)])
    store.learning.add_to_corpus([(case, True) for case in cases], "cpu")

    def reach(job):
        stored = [pack(case_from_json(text)) for _, _, text in store.corpus([name])]
        errors = {result.error for result in job.survey(stored)}
        seen = job._surveyor._launch.setup.coverage.seen()
        job.end_survey()
        return errors, seen

    def pruner(operator=name):
        return Pruner(store.learning, Scope(catalog, (), [catalog.operators[operator]], []), print)

    with lone_job(catalog, "cpu", print, WorkerOptions()) as (job, _):
        assert pruner().is_due(job) and not pruner("planted::store").is_due(job)
        before = reach(job)
        pruner().prune(job)
        assert reach(job) == before and len(before[0]) == 2 and not pruner().is_due(job)
    left = store.accepted_calls(name)
    assert given in left and cases[-1] in left and len(left) < 30


@pytest.mark.needs_runtime
def test_a_campaign_prunes_a_corpus_that_has_grown(opfuzz, store, planted):
    tensors = [floats(n) for n in range(1, 1200)]
    cases = [planted_case("weighted_sum", self=tensor, weight=tensor) for tensor in tensors]
    store.learning.add_to_corpus([(case, True) for case in cases], "cpu")
    flags = ("--ops", "weighted_sum", "--calls", 500, "--jobs", 1, "--triage-time", 0)
    assert "Pruned the corpus: 1,1" in opfuzz("run", "--load", planted, *flags).stderr
    assert cases[0] in store.accepted_calls("planted::weighted_sum")
    assert saved_stats(opfuzz).corpus < 100


def test_a_bucket_keeps_a_bounded_number_of_cases_and_counts_every_hit(store):
    operators = [f"aten::f.overload{n}" for n in range(50)] + [f"aten::g{n}" for n in range(250)]
    kept = [record(store, crash("at::native::f", operator=name)).finding for name in operators]
    (bucket,) = store.buckets()
    assert (sum(map(bool, kept[:50])), len(bucket.operators), bucket.hits) == (32, 256, 300)


def test_a_case_that_an_older_torch_left_unconfirmed_keeps_no_new_one_out(store):
    newer = replace(ENVIRONMENT, torch="2.1")
    record(store, crash("at::native::f"))
    again = record(store, crash("at::native::f"), newer)
    store.save_reruns(store.finding(again.finding), Reruns(5, 5, True))
    assert record(store, crash("at::native::f"), replace(newer, torch="2.2")).finding is None


def test_own_faults_gaps_and_builds_are_bounded(tmp_path):
    with Writer.open(tmp_path / "opfuzz.db", create=True) as store:
        for number in range(250):
            word = "".join(chr(ord("g") + int(digit)) for digit in str(number))
            store.campaign_log.record_own_fault(word, "x" * 10**5)
            store.campaign_log.add_support_gaps([("cuda", "aten::f", word)])
        for build in range(10):
            store.learning.save_schedule(f"{build}", {"aten::f": OperatorRecord()})
            store.learning.save_coverage(f"{build}", b"\1")
        faults = store.stats().own_faults
        assert (len(faults), len(faults[0].detail)) == (200, 20_000)
        assert len(store.support_gaps()["aten::f"]) == 30
        assert [bool(store.learning.schedule(f"{n}")) for n in range(10)] == [False] * 2 + [
            True
        ] * 8
