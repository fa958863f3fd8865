"""Every planted defect of a CUDA or a Triton kernel is found at its line, and none in its twin."""

import re
from pathlib import Path

import pytest

from helpers import ROOT, Opfuzz
from optriage.export.bucket_view import BucketView
from optriage.oracle.judging import title
from optriage.store.reader import Reader

FLAGS = ["--device", "cudasim", "--seed", 1, "--jobs", 1]
FLAGS += [f"--load={ROOT / 'native/ops' / name}" for name in ("kernels.py", "triton_ops.py")]
TITLES = {
    "bad access": "global_overrun shared_overrun local_overrun constant_overrun misaligned_load "
    "use_after_free signed_overflow missing_mask narrow_offsets ragged_tile",
    "race": "shared_race global_race unsigned_overflow lost_update",
    "divergent barrier": "divergent_barrier",
    "wrong mask": "shuffle_mask idle_lane vote_mask",
    "uninitialized read": "uninitialized_shared uninitialized_address uninitialized_branch "
    "unfinished_copy",
    "unwritten result": "unwritten_result tuned_grid",
    "failed launch": "empty_launch block_limit grid_limit shared_limit",
    "unchecked failed launch": "swallowed_error",
    "wrong stream": "default_stream",
    "wrong device": "current_device",
    "wrong value": "wrong_value",
}
DEFECTS = {name: said for said, names in TITLES.items() for name in names.split()}


def shows(view, name):
    """One defect can have two symptoms, and either may give their bucket its title."""
    findings = view.store.findings(view.bucket.id)
    return any(title(stored.finding).startswith(DEFECTS[name]) for stored in findings)


@pytest.fixture(scope="module")
def views(tmp_path_factory):
    opfuzz = Opfuzz(tmp_path_factory.mktemp("planted"))
    opfuzz("run", *FLAGS, "--calls", 30_000)
    # Calls are shared out by their cost, so on a busy machine some operators get very few.
    buckets = opfuzz.json("list")
    found = {(name.partition("::")[2], b["title"]) for b in buckets for name in b["operators"]}
    for name, wanted in DEFECTS.items():
        if not any(own == name and said.startswith(wanted) for own, said in found):
            opfuzz("run", *FLAGS, f"--ops=*::{name}", "--calls", 8000)
    assert opfuzz.json("stats")["own_faults"] == []
    with Reader.open(opfuzz.folder / "opfuzz.db") as store:
        yield [BucketView(store, bucket) for bucket in store.buckets() if bucket.listed_by_default]


def test_every_marked_defect_is_listed():
    sources = (ROOT / "native/ops" / name for name in ("kernels.cu", "triton_ops.py"))
    marks = (re.findall(r"(?m)\S  +(?://|#) (\w+)$", source.read_text()) for source in sources)
    assert set().union(*marks) == DEFECTS.keys() - {"wrong_value"}


@pytest.mark.parametrize("name", DEFECTS)
def test_it_is_found_at_its_line_with_a_script_that_fails(views, name):
    own = [view for view in views if view.operator.endswith(f"::{name}")]
    (view,) = [view for view in own if shows(view, name)]
    assert view.bucket.verified and view.bucket.simulated
    if name != "wrong_value":  # which no single line gives
        file, _, line = view.source.rpartition(":")
        assert Path(file).read_text().split("\n")[int(line) - 1].endswith(name)


def test_show_names_the_launch_and_both_sides_of_a_race(views):
    (view,) = [view for view in views if view.operator == "kernels::shared_race"]
    said = "\n".join(view.facts)
    assert len(re.findall(r"kernels.cu:\d+", said)) == 2
    assert len(re.findall(r"by thread \(\d+,0,0\) of block \(0,0,0\)", said)) == 2
    assert "Launched with grid (1,1,1), block (64,1,1)" in said


def test_the_twins_give_nothing(opfuzz):
    opfuzz("run", *FLAGS, "--calls", 40_000, env={"OPFUZZ_PLANTED_DEFECTS": ""})
    stats = opfuzz.json("stats")
    assert opfuzz.json("list") == [] and stats["own_faults"] == []
    assert stats["overloads_accepted"] == len(DEFECTS) and stats["checks"]["cpu"]["ran"] > 10_000
