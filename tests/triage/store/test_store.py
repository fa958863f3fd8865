import math
import re
import sqlite3

import pytest
from msgspec.structs import replace

from helpers import ENVIRONMENT, ROOT, crash, floats, record
from optriage.base.errors import CannotFuzz, InputError
from optriage.case.model import Case, Constant
from optriage.evidence.outcome import Access, Outcome, Overrun, Reference
from optriage.finding.model import Reruns
from optriage.store.file import SCHEMA_VERSION
from optriage.store.reader import Reader
from optriage.store.writer import Writer


def overrun_of(argument):
    finding = crash("at::native::f", kind="memory", access="write")
    case = Case("aten::f", {"self": floats(1), "weight": floats(1)})
    outcome = finding.outcome.having(
        Access("write", overrun=Overrun("after", 0, 4, "argument", (argument,)))
    )
    return replace(finding, cases=(case,), outcome=outcome)


def test_the_migrations_reach_the_stated_version(store, tmp_path):
    connection = sqlite3.connect(tmp_path / "opfuzz.db")
    assert connection.execute("pragma user_version").fetchone() == (SCHEMA_VERSION,)


def test_a_finding_comes_back_whole(store):
    case = Case("aten::f", {"self": floats(2, values=(math.nan, -0.0)), "n": 2**63})
    finding = replace(crash("at::native::f", address=2**64 - 8), cases=(case, case))
    stored = store.finding(record(store, finding).finding)
    assert repr(store.with_history(stored)) == repr(finding)


def test_a_bucket_keeps_a_case_for_each_operator_and_argument(store):
    findings = [overrun_of("self"), overrun_of("self"), overrun_of("weight")]
    findings.append(crash("at::native::f", operator="aten::g"))
    recorded = [record(store, finding) for finding in findings]
    assert [(r.new_bucket, r.finding is not None) for r in recorded] == [
        (True, True), (False, False), (False, True), (False, True),
    ]  # fmt: skip
    (bucket,) = store.buckets()
    assert (bucket.kind, bucket.detail, bucket.hits) == ("memory", "write", 4)
    assert bucket.operators == ["aten::f", "aten::g"]


def test_a_bucket_also_keeps_the_first_case_that_the_cpu_accepts(store):
    def refused(cpu_error):
        outcome = Outcome("raised", (Reference(cpu_error),), message="bad type")
        return replace(crash("f", kind="cryptic-error"), device="cuda", outcome=outcome)

    recorded = [record(store, refused(error)) for error in ("no matrix", "no vector", None, None)]
    assert [r.finding is not None for r in recorded] == [True, False, True, False]


def test_separate_databases_agree_on_ids(store, tmp_path):
    record(store, crash("at::native::other"))
    with Writer.open(tmp_path / "second.db", create=True) as second:
        assert (
            record(second, overrun_of("self")).bucket
            == record(store, crash("at::native::f")).bucket
        )


def test_an_operator_whose_case_never_failed_again_is_not_listed(store):
    guilty, bystander = (
        record(store, crash("at::native::f", operator=o)) for o in ("a::x", "a::y")
    )
    store.save_reruns(store.finding(bystander.finding), Reruns(6, 0, False))
    store.save_reruns(store.finding(guilty.finding), Reruns(5, 5, True))
    (bucket,) = store.buckets()
    assert (bucket.status, bucket.operators, bucket.reproduced) == ("confirmed", ["a::x"], 5)


def test_a_bucket_that_never_reproduced_is_hidden_and_takes_another_case(store):
    first = record(store, crash("at::native::f"))
    store.save_reruns(store.finding(first.finding), Reruns(6, 0, False))
    (bucket,) = store.buckets()
    assert (bucket.status, bucket.listed_by_default) == ("flaky", False)
    assert record(store, crash("at::native::f", address=8)).finding


def test_the_id_of_a_joined_bucket_still_resolves(store):
    older, newer = (record(store, crash(f"at::native::{name}")) for name in "fg")
    store.add_twin(store.finding(newer.finding), crash("at::native::f"))
    (bucket,) = store.buckets()
    assert (bucket.id, bucket.hits, store.resolve(newer.bucket)) == (older.bucket, 2, older.bucket)
    assert record(store, crash("at::native::g")).bucket == older.bucket


def test_ids_resolve_by_prefix_only(store):
    ids = [record(store, crash(f"at::native::f{n}")).bucket for n in range(20)]
    shared = next(i[0] for i in ids if sum(other[0] == i[0] for other in ids) > 1)
    assert store.resolve(ids[0][:6].upper()) == ids[0]
    for prefix, complaint in ((shared, "give more"), ("%", "no bucket"), ("", "no bucket")):
        with pytest.raises(InputError, match=complaint):
            store.resolve(prefix)


def test_a_reader_sees_a_running_writer(store, tmp_path):
    record(store, crash("at::native::f"))
    with Reader.open(tmp_path / "opfuzz.db") as reader:
        assert len(reader.buckets()) == 1


def test_a_write_that_fails_leaves_nothing_behind(store):
    def no_schema(name):
        raise KeyError(name)

    with pytest.raises(KeyError):
        store.record(crash("at::native::f"), ENVIRONMENT, no_schema)
    assert store.buckets() == []


def test_a_name_in_a_database_never_becomes_code(store):
    case = Case("aten::f", {"self": Constant("float32); print('hello'); (0")})
    with pytest.raises(InputError, match="malformed finding"):
        record(store, replace(crash("at::native::f"), cases=(case,)))


def test_a_timeout_waits_in_the_store_until_it_is_examined(store):
    suspect = crash(kind="hang", ending="timed-out")
    store.add_suspect(suspect)
    assert (store.suspects(), store.buckets()) == ([suspect], [])
    store.drop_suspect(suspect)
    assert store.suspects() == []


def test_an_sqlite_that_is_too_old_is_refused_before_a_file_is_made(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 22, 0))
    with pytest.raises(CannotFuzz, match=r"needs 3\.26 or later"):
        Writer.open(tmp_path / "new.db", create=True)
    assert not (tmp_path / "new.db").exists()


def test_no_statement_needs_an_sqlite_newer_than_the_oldest():
    newer = r"on conflict\s+do update|\biif\(|\breturning\b|nulls (first|last)|->>|sqlite_schema"
    sources = [*(ROOT / "triage" / "optriage" / "store").glob("*.py")]
    assert sources and [one.name for one in sources if re.search(newer, one.read_text())] == []
