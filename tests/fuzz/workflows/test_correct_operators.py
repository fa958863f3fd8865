"""Operators without a fault pass the smoke as it comes, on any seed and on a busy machine."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from helpers import ROOT, floats
from opfuzz._catalog.build import describe_build
from opfuzz._catalog.operators import Catalog
from opfuzz._jobs.local import lone_job
from optriage.case.model import Case
from optriage.environment.loads import Loads
from optriage.evidence.outcome import Detectors
from optriage.finding.runner import Trial
from optriage.oracle.judging import excuse_for


def test_they_pass_on_ten_seeds_while_others_keep_every_core_busy(opfuzz, planted):
    loads = "--load", ROOT / "native/ops/correct.py"
    loads += "--load", Path(planted).with_name("libcorrect.so")

    def smoke(seed):
        with opfuzz.start("smoke", *loads, "--seed", seed, "--db", f"{seed}.db", "--json") as run:
            result = json.loads(run.communicate(timeout=600)[0])
        assert [bucket["text"] for bucket in result["buckets"]] == []
        assert (run.returncode, result["error"]) == (0, None)
        return [overload["name"] for overload in result["overloads"] if overload["accepted"]]

    with ThreadPoolExecutor(os.cpu_count() + 1) as pool:
        assert {len(tested) for tested in pool.map(smoke, range(10))} == {21}


@pytest.mark.real_bug
def test_a_leak_of_the_dispatcher_is_torchs_though_the_operator_takes_only_its_copy(planted):
    catalog = Catalog(describe_build(Loads((str(Path(planted).with_name("libcorrect.so")),))))
    case = Case("correct::scale_", {"self": floats(2, strides=(2,), neg=True), "factor": 0.0})
    with lone_job(catalog, "cpu", pytest.fail) as (job, _):
        found = job.run(Trial((case,), Detectors(repeated=True, check="leak"))).finding
    assert (found.kind, excuse_for(found).name) == ("leak", "passed-on")
