"""Two missing checks in one function get a bucket each, and one check never gets two."""

import contextlib

import pytest

from helpers import floats, found_by, planted_case, triage_in
from optriage.smoke.baseline import read_baseline
from optriage.store.merging import checked_copy, merge
from optriage.store.writer import Writer

pytestmark = pytest.mark.needs_runtime
SWITCHES = {"gain": "first_check", "shift": "second_check"}


def mix(short, size=2):
    whole = dict.fromkeys(("self", *SWITCHES), floats(size))
    return planted_case("mix", **whole | {short: floats(size - 1)})


def test_each_missing_check_is_fixed_by_itself(triaged, store, job, opfuzz, planted):
    gain, shift = triaged(mix("gain")), triaged(mix("shift"))
    gain = store.bucket(gain.id)
    assert gain.title.endswith("mix (size of gain)") and shift.title.endswith("(size of shift)")
    assert "`gain`" in gain.cause_text and "`shift`" in shift.cause_text and shift.verified

    assert store.stats().faulting_functions == 1
    assert store.lead(gain.id).finding.case.args["shift"].shape == (2,)  # or its fix would hide it

    opfuzz("recheck", "--load", planted, status=1, env={"OPFUZZ_PLANTED_DEFECTS": "second_check"})
    again = store.record(found_by(job, mix("shift", 5)), job.environment, job.operator)
    assert again.bucket == shift.id
    assert [store.bucket(one.id).status for one in (gain, shift)] == ["fixed", "confirmed"]
    assert store.bucketing.rebucket().buckets_after == 2


def test_an_index_and_its_table_are_one_check(triaged, store):
    for table, at in ((floats(1), 1), (floats(3), 60), (floats(2), 2)):
        triaged(planted_case("lookup", self=floats(1), table=table, at=at, scaled=False))
    (bucket,) = store.buckets()
    assert "(" not in bucket.title


def test_databases_that_met_the_checks_in_another_order_merge(
    triaged, store, catalog, job, tmp_path
):

    ids = [triaged(mix(name)).id for name in SWITCHES]
    with Writer.open(tmp_path / "other.db", create=True) as other:
        ids += [triage_in(other, catalog, job, mix(name, 3)).id for name in reversed(SWITCHES)]
    with contextlib.ExitStack() as stack:
        merge(store, [stack.enter_context(checked_copy(tmp_path / "other.db"))])
    overrun = [{s.finding.argument for s in store.findings(b.id)} for b in store.buckets()]
    assert sorted(map(sorted, overrun)) == [["gain"], ["shift"]]
    assert {*map(store.resolve, ids)} == {bucket.id for bucket in store.buckets()}


def test_a_baseline_entry_accepts_only_its_own_check(opfuzz, planted):
    def smoke(defects, db, *more, status=0):
        flags = "--load", planted, "--ops", "planted::mix", "--calls", 1500, "--db", db, *more
        env = {"OPFUZZ_PLANTED_DEFECTS": defects}
        return opfuzz("smoke", *flags, status=status, env=env).stdout

    path = opfuzz.folder / "opfuzz-baseline.txt"
    smoke("first_check", "a.db", "--update-baseline")
    (entry,) = read_baseline(path).entries
    assert entry.cause.unchecked == "size of gain"
    said = smoke("first_check,second_check", "b.db", status=1)
    assert "Failed: 1 bucket" in said and "end of `shift`" in said.splitlines()[1]
    assert "`shift`" in smoke("second_check", "c.db", status=1)

    # An entry of format 1 names no cause, and accepts both as it always did.
    lines = [line for line in path.read_text().split("\n") if not line.startswith("  cause ")]
    path.write_text("\n".join(["opfuzz baseline 1", *lines[1:]]))
    assert "Passed" in smoke("first_check,second_check", "b.db")
