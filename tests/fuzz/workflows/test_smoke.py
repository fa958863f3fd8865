import json
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from helpers import Opfuzz, floats, planted_case
from opfuzz._catalog.scope import Scope
from opfuzz._workflows.smoke.known_failures import KnownFailures
from opfuzz._workflows.smoke.triage_queue import SmokeQueue
from optriage.finding.model import KINDS
from optriage.smoke.baseline import entry_for, read_baseline
from optriage.store.reader import Reader
from optriage.store.writer import Writer


def smoker(opfuzz, planted, *flags):
    def smoke(defects, *more, status=0, **env):
        env |= {"OPFUZZ_PLANTED_DEFECTS": defects}
        return opfuzz("smoke", "--load", planted, *flags, *more, status=status, env=env).stdout

    return smoke


@pytest.mark.needs_runtime
def test_red_then_accepted_then_red_for_a_second_defect(opfuzz, planted):
    smoke, folder = smoker(opfuzz, planted, "--ops", "planted::lookup"), opfuzz.folder
    reports = "--junit", "out/smoke.xml", "--sarif", "smoke.sarif"
    said = smoke("first_kernel", "--calls", 4000, *reports, status=1, GITHUB_STEP_SUMMARY="page")
    (first,) = opfuzz.json("list")
    assert said.startswith(first["id"]) and "Failed: 1 bucket not in the baseline" in said
    assert first["verified"] and first["cause"]
    failure = ElementTree.parse(folder / "out/smoke.xml").find(".//failure")
    (alert,) = json.loads((folder / "smoke.sarif").read_text())["runs"][0]["results"]
    for text in (said, failure.text, alert["message"]["text"], (folder / "page").read_text()):
        assert "torch.ops.planted.lookup.default(" in text

    # One call finds nothing, so it is the database that brings it back, ignored or not.
    opfuzz("mark", first["id"], "ignored")
    assert "1 added, 0 removed" in smoke("first_kernel", "--calls", 1, "--update-baseline")
    (entry,) = read_baseline(folder / "opfuzz-baseline.txt").entries
    assert entry.id == first["id"] and entry.cases[0].args["table"].shape in ((), (1,))

    fresh = "--calls", 4000, "--db", "elsewhere.db", "--json"
    result = json.loads(smoke("first_kernel,second_kernel", *fresh, status=1))
    (new,) = [bucket for bucket in result["buckets"] if bucket["standing"] == "new"]
    assert "lookup_scaled_kernel" in new["text"] and result["entries"][0]["state"] == "fails"
    assert "Passed" in smoke("first_kernel", "--calls", 2000, "--seed", 1)


def test_stale_entries_and_other_kinds_are_pointed_out_and_fail_nothing(opfuzz, planted):
    picked = "--ops", "planted::group_size", "--ops", "planted::last_size", "--calls", 4000
    smoke, path = smoker(opfuzz, planted, *picked), opfuzz.folder / "opfuzz-baseline.txt"
    said = smoke("all", "--fail-on", "memory,crash", "--update-baseline")
    assert "1 added" in said and "is of a kind that --fail-on leaves out" in said
    assert "Failed: 1 bucket" in smoke("all", status=1)
    before = path.read_text()
    assert "no longer fails" in smoke("") and path.read_text() == before
    assert "0 added, 1 removed" in smoke("", "--update-baseline")
    assert read_baseline(path).entries == ()


@pytest.mark.needs_runtime
def test_the_same_seed_and_calls_give_the_same_cases(tmp_path, planted):
    def start(name, seed):
        (tmp_path / name).mkdir()
        picked = "--ops", "planted::element", "--ops", "planted::pair_up", "--calls", 3000
        flags = "--load", planted, *picked, "--seed", seed, "--fail-on", "hang", "--json"
        return name, Opfuzz(tmp_path / name).start("smoke", *flags)

    def course(name, process):
        result = json.loads(process.communicate(timeout=200)[0])
        assert result["repeatable"] and result["buckets"]
        with Reader.open(tmp_path / name / "opfuzz.db") as store:
            return result["overloads"], list(store.corpus())

    # At once, so that each has the others' timing to put up with.
    first, again, other = (course(*run) for run in [start("a", 5), start("b", 5), start("c", 6)])
    assert first == again and first[1] != other[1]


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (("--ops", "softmx"), 3, "no operator matches"),
        (("--ops", "from_file"), 3, "never called"),
        (("--fail-on", "crash,memroy"), 2, "'memroy' is not a kind"),
        (("--junit", "opfuzz-baseline.txt"), 2, "named for two different files"),
    ],
)
def test_a_smoke_that_fuzzes_nothing_never_passes(opfuzz, arguments, status, said):
    assert said in opfuzz.error("smoke", *arguments, status=status)
    assert list(opfuzz.folder.iterdir()) == []


LOOKUP = planted_case("lookup", self=floats(1), table=floats(1), at=1, scaled=False)


def from_another_build(entry, *frames):
    return entry._replace(signatures=("v1 older",), death=replace(entry.death, frames=frames))


@pytest.mark.needs_runtime
def test_an_entry_follows_its_fault_into_another_build(triaged, store, catalog, job, tmp_path):
    entry = entry_for(store, triaged(LOOKUP))
    subject = Scope(catalog, (), catalog.to_fuzz(["planted::lookup"]), [])

    def replayed(entry):
        with Writer.open(tmp_path / "empty.db", create=True) as empty:
            queue = SmokeQueue(empty, store, catalog, KINDS)
            (one,) = KnownFailures(subject, job, queue).entries([entry])
            return one.state, queue.is_accepted(true_finding)

    true_finding, inner = store.lead(entry.id).finding, entry.death.frames[0]
    assert replayed(entry) == ("fails", True)
    assert replayed(from_another_build(entry, "planted::inlined_now", inner)) == ("fails", True)
    assert replayed(from_another_build(entry, "planted::former_name")) == ("fails", True)
    # That function is still there, so the call has got past it, to a fault that nobody accepted.
    assert replayed(from_another_build(entry, "planted::window_edge")) == ("stale", False)
    valid = replace(LOOKUP, args=LOOKUP.args | {"at": 0})
    assert replayed(entry._replace(cases=(valid,))) == ("stale", False)
    assert replayed(entry._replace(cases=(planted_case("removed"),))) == ("stale", False)
    assert replayed(entry._replace(device="cuda")) == ("skipped", False)


@pytest.mark.needs_runtime
def test_a_join_in_the_database_accepts_nothing(triaged, store, catalog, job, tmp_path):
    accepted, other = triaged(LOOKUP), triaged(replace(LOOKUP, args=LOOKUP.args | {"scaled": True}))
    entry, wanted = entry_for(store, accepted), store.signatures(other.id)
    store.bucketing.join([accepted.id, other.id])
    subject = Scope(catalog, (), catalog.to_fuzz(["planted::lookup"]), [])
    with Writer.open(tmp_path / "empty.db", create=True) as found:
        replay = KnownFailures(subject, job, SmokeQueue(found, store, catalog, KINDS))
        replay.entries([entry])
        replay.buckets(store)
        assert wanted in [found.signatures(bucket.id) for bucket in found.buckets()]
