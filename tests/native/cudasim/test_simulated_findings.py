"""How simulated findings are stored, told apart from a real GPU's, and written out."""

import contextlib
import shutil
import sqlite3

import pytest
import torch
from msgspec.structs import replace

from helpers import ENVIRONMENT, ROOT, floats, record, schema
from opfuzz._workflows.ingest.logs import ingest_log
from opfuzz._workflows.recheck import recheck_bucket
from optriage.case.model import Case, Generator
from optriage.confirm.recheck import Answer, answer_to
from optriage.environment.loads import NO_LOADS
from optriage.evidence.cryptic_rules import Rules
from optriage.evidence.device_reports import read_device_report
from optriage.evidence.outcome import Death, Detectors, DeviceState, Outcome
from optriage.evidence.simulator_reports import read_access
from optriage.export.bucket_view import BucketView
from optriage.export.issue import issue_text
from optriage.export.regression_tests import pytest_text
from optriage.finding.model import Reruns
from optriage.finding.runner import Verdict
from optriage.finding.visibility import Capabilities
from optriage.oracle.judging import judge
from optriage.oracle.signature import signature
from optriage.script.assemble import write_script
from optriage.store.merging import checked_copy, merge
from optriage.store.records import StoredReproducer
from optriage.store.writer import Writer

CASE = Case("aten::f", {"self": floats(1)})
SIMULATED = (
    "cudasim: invalid global read of 4 bytes at 0 bytes past the end of a 4-byte allocation "
    "(tensor 0); its value is used\ncudasim:   by thread (1,0,0) of block (0,0,0) in {}\n"
)
SANITIZED = "========= Invalid __global__ read of size 4 bytes\n=========     at {}+0x1a0\n"
# One kernel, as each of them spells it.
KERNELS = {
    "own": (
        "void at::native::(anonymous namespace)::pick_kernel<float>(float*, long)",
        "void at::native::<unnamed>::pick_kernel<float>(T1 *, long)",
    ),
    "generic": (
        "void at::native::elementwise_kernel<128, at::native::pick(int)::{lambda(int)#1}>(int)",
        "void at::native::elementwise_kernel<(int)128, "
        "at::native::pick(int)::[lambda(int) (instance 1)]>(int)",
    ),
}


def fault(device, text):
    outcome = Outcome("raised").having(read_device_report(text), read_access(text, CASE))
    return judge((CASE,), device, Detectors(), outcome).finding


ON_SIMULATOR = fault("cudasim", SIMULATED.format(KERNELS["own"][0]))
ON_GPU = fault("cuda:1", SANITIZED.format(KERNELS["own"][1]))


def confirmed(store, finding):
    recorded = record(store, finding)
    store.save_reruns(store.finding(recorded.finding), Reruns(5, 5, True))
    return recorded.bucket


class Machine:
    """Where only some devices are at hand, and the bug is gone on those."""

    python, environment = "python", ENVIRONMENT

    def __init__(self, *devices):
        self._devices = devices

    def recheck(self, stored):
        return Answer("passes" if stored.finding.device_type in self._devices else "could not run")


@pytest.mark.parametrize("kernel", KERNELS)
def test_it_shares_a_bucket_with_a_log_of_compute_sanitizer(store, kernel):
    simulated, real = KERNELS[kernel]
    bucket = confirmed(store, fault("cudasim", SIMULATED.format(simulated)))
    assert store.bucket(bucket).simulated and "pick" in store.bucket(bucket).title
    (logged,) = ingest_log(SANITIZED.format(real), store, Rules()).recorded
    shared = store.bucket(logged.bucket)
    assert (shared.id, shared.devices, shared.simulated) == (bucket, ["cuda", "cudasim"], False)


def test_kernels_that_are_joined_keep_the_title_of_the_first(store):
    leads = []
    for kernel in ("first_kernel", "second_kernel"):
        leads.append(store.lead(confirmed(store, fault("cudasim", SIMULATED.format(kernel)))))
        store.save_reproducer(StoredReproducer(leads[-1].id, "plain", "", True, 0.0, None))
    store.add_twin(leads[1], leads[0].finding)
    assert [bucket.title for bucket in store.buckets()] == ["bad access in first_kernel"]


def test_a_simulated_pass_fixes_only_a_simulated_finding(store):
    bucket = confirmed(store, ON_SIMULATOR)
    assert recheck_bucket(store, bucket, Machine("cudasim")).result == "passes"
    assert store.bucket(bucket).observed == "fixed"
    assert confirmed(store, ON_GPU) == bucket
    assert recheck_bucket(store, bucket, Machine("cudasim")).result == "could not run"
    assert store.bucket(bucket).observed != "fixed"
    assert recheck_bucket(store, bucket, Machine("cudasim", "cuda")).result == "passes"
    assert store.bucket(bucket).observed == "fixed"


def test_one_case_that_passes_does_not_answer_for_one_that_is_void(store):
    bucket = confirmed(store, ON_SIMULATOR)
    confirmed(store, replace(ON_SIMULATOR, cases=(Case("aten::g", CASE.args),)))
    machine = Machine()
    machine.recheck = lambda stored: Answer(
        "passes" if stored.finding.case == CASE else "could not run"
    )
    assert recheck_bucket(store, bucket, machine).result == "could not run"
    assert store.bucket(bucket).status == "confirmed"


def test_a_log_of_the_simulator_is_simulated_whatever_failed(store):
    log = "cudasim: CUDA calls go to a simulated GPU\n"
    log += "Loss.cu:1: f: block: [0,0,0], thread: [0,0,0] Assertion `t < n` failed.\n"
    (logged,) = ingest_log(log, store, Rules()).recorded
    assert store.bucket(logged.bucket).simulated


def test_a_simulated_pass_does_not_fix_what_a_real_log_shows(store):
    bucket = confirmed(store, ON_SIMULATOR)
    ingest_log(SANITIZED.format(KERNELS["own"][1]), store, Rules())
    recheck_bucket(store, bucket, Machine("cudasim"))
    assert store.bucket(bucket).observed == "confirmed"


@pytest.mark.parametrize(
    "outcome",
    [
        Outcome("returned", (DeviceState(skipped_kernels=True),)),
        Outcome(
            "raised",
            (DeviceState(voided="it needs cuFFT"),),
            message="RuntimeError: cuFFT error: 1",
        ),
        Outcome("died", (DeviceState(voided="it needs MAGMA"), Death("SIGABRT"))),
    ],
)
def test_what_was_not_simulated_is_neither_a_finding_nor_a_pass(outcome):
    assert judge((CASE,), "cudasim", Detectors(), outcome).finding is None
    assert answer_to(ON_SIMULATOR, Verdict(outcome), Capabilities(True)).result == "could not run"


def test_every_form_is_for_a_gpu_and_says_that_it_is_simulated(store, opfuzz):
    bucket = confirmed(store, ON_SIMULATOR)
    view = BucketView(store, store.bucket(bucket))
    assert ".to('cuda')" in view.script and "'cudasim'" not in view.script
    assert "opfuzz replay --device cudasim repro.py" in view.script.partition("import")[0]
    assert "'replay', '--device', 'cudasim'" in pytest_text(view)
    shown = opfuzz("show", bucket).stdout, opfuzz("list").stdout
    for text in (view.script, pytest_text(view), issue_text(view), *shown):
        assert "simulated" in text.lower()
    assert signature(ON_SIMULATOR) == "v2 device-fault/bad-access cuda at::native::pick_kernel"


def test_a_script_takes_the_path_and_the_generator_that_the_simulator_took():
    case = Case("aten::conv2d", {"self": Generator(3)})
    finding = judge((case,), "cudasim", Detectors(), Outcome("died", (Death("SIGFPE"),))).finding
    script = write_script(finding, "plain", schema, NO_LOADS)
    assert "cudnn.enabled = False" in script and "torch.Generator('cuda').manual_seed(3)" in script


def test_format_1_is_read_as_it_is_and_upgraded_by_the_first_change(opfuzz, tmp_path):
    db = shutil.copy(ROOT / "tests" / "format-1" / "opfuzz.db", tmp_path)

    def ask(sql):
        with contextlib.closing(sqlite3.connect(db, isolation_level=None)) as connection:
            return connection.execute(sql).fetchone()

    before = opfuzz.json("list", "--all"), opfuzz.json("stats")
    ask("update findings set signature = signature || ' by an older rule'")
    assert ask("pragma user_version") == (1,) and not any(
        bucket["simulated"] for bucket in before[0]
    )
    with Writer.open(tmp_path / "opfuzz.db") as store:
        assert (
            ask("pragma user_version") == (2,)
            and store.bucketing.rebucket().changed_signatures == 0
        )
        assert (opfuzz.json("list", "--all"), opfuzz.json("stats")) == before
        (campaign, *_) = store.campaigns()
        voided = {("aten::fft_fft", "voided", "it needs cuFFT"): 1000}
        store.campaign_log.save_calls(campaign["id"], {}, voided)
    with Writer.open(tmp_path / "merged.db", create=True) as merged:
        merge(merged, [checked_copy(tmp_path / "opfuzz.db")] * 2)
        stats = merged.stats()
    assert stats.voided == {"it needs cuFFT": 1000}
    assert stats.calls_per_second < before[1]["calls_per_second"]


@pytest.mark.skipif(torch.version.cuda is not None, reason="needs a torch without CUDA")
@pytest.mark.parametrize("command", [("run",), ("replay", "script.py"), ("ingest", "script.py")])
def test_a_torch_without_cuda_gets_one_line_on_what_to_install(gpu, opfuzz, command):
    (opfuzz.folder / "script.py").write_text("import torch")
    assert "`make fuzz-cuda` installs one" in opfuzz.error(
        *command, "--device", "cudasim", status=3
    )
