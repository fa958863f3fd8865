"""Operators without a fault pass the smoke as it comes, on any seed and on a busy machine."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from helpers import ROOT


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
