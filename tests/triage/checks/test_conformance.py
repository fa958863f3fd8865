"""What every check in the registry has to do, on its defect in native/ops/by_check.py."""

import contextlib
import runpy

import pytest

from helpers import ROOT, Opfuzz
from opfuzz._launch.script_runner import ScriptRunner
from opfuzz.worker.checks import OBSERVERS
from optriage.checks import CHECKS
from optriage.confirm.verify_script import fails_as_stated
from optriage.export.bucket_view import BucketView
from optriage.store.reader import Reader

BY_CHECK = ROOT / "native" / "ops" / "by_check.py"
DEFECTS = runpy.run_path(BY_CHECK)["DEFECTS"]
pytestmark = pytest.mark.needs_runtime


def only(operators):
    return [f"--ops={name}" for name in operators]


@pytest.fixture(scope="module")
def fuzzed(planted, tmp_path_factory):
    """The command line, after a campaign on each device with no seed but the shipped ones."""
    opfuzz = Opfuzz(tmp_path_factory.mktemp("conformance"))
    loads = "--load", planted, "--load", BY_CHECK, "--load", BY_CHECK.with_name("mistakes.py")
    loads += "--reference", f"by_check::doubled={BY_CHECK}:doubled_reference"
    for device, flags, calls in ("cpu", loads, 2000), ("lab", (), 1500):
        names = [defect.operator for defect in DEFECTS.values() if defect.device == device]
        flags += "--device", device, "--jobs", 2, "--seed", 1
        opfuzz("run", *flags, *only(names), "--calls", calls * len(names))
        # Audits get a share of the time, of which a busy machine leaves some operators too little.
        found = {(b["check"], name) for b in opfuzz.json("list") for name in b["operators"]}
        for check, defect in DEFECTS.items():
            if defect.device == device and (check, defect.operator) not in found:
                opfuzz("run", *flags, *only([defect.operator]), "--calls", 10 * calls)
    return opfuzz


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    with contextlib.closing(ScriptRunner(tmp_path_factory.mktemp("scripts"))) as runner:
        yield runner


def test_the_registries_and_the_defects_agree():
    assert DEFECTS.keys() == CHECKS.keys()
    assert OBSERVERS.keys() == {name for name, c in CHECKS.items() if c.looks_at == "signs"}


def test_on_the_cpu_each_defect_is_blamed_by_its_own_check_alone(fuzzed):
    buckets = [b for b in fuzzed.json("list", "--all") if not b["expected"]]
    blamed = {
        (b["check"], name) for b in buckets for name in b["operators"] if "aten::" not in name
    }
    assert blamed <= {(check, defect.operator) for check, defect in DEFECTS.items()}


@pytest.mark.parametrize("name", CHECKS)
def test_its_defect_is_found_and_its_script_fails_until_that_is_off(name, fuzzed, scripts):
    operator, switch, device = DEFECTS[name]
    buckets = [b for b in fuzzed.finished_list if b["check"] == name and operator in b["operators"]]
    assert buckets and buckets[0]["verified"] and buckets[0]["devices"] == [device]
    assert fuzzed.json("stats")["checks"][name]["ran"] > 0
    with Reader.open(fuzzed.folder / "opfuzz.db") as store:
        view = BucketView(store, store.bucket(buckets[0]["id"]))
        script, finding = view.script, view.finding
        under = finding.detectors if view.form == "opfuzz" else None

    def run(defects):
        variable = "OPFUZZ_LAB_DEFECTS" if device == "lab" else "OPFUZZ_PLANTED_DEFECTS"
        switched = f"import os; os.environ[{variable!r}] = {defects!r}\n{script}"
        return scripts.run_in_fork(switched, under)

    assert fails_as_stated(finding, run(switch)), script
    mended = run("")
    assert not fails_as_stated(finding, mended)
    # A mended operator may reject the call, but the script has no fault of its own.
    last_line = mended.stderr.strip().rpartition("\n")[2]
    is_rejected = last_line.startswith(("RuntimeError", "IndexError"))
    assert mended.exit_status == 0 or is_rejected, mended
