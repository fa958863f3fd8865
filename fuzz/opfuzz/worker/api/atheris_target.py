"""The fuzz target of a harness that runs alone: one process, with libFuzzer's own corpus."""

import functools
import os
import shutil
import signal
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from opfuzz._catalog.build import with_device
from opfuzz._catalog.declaration import Declaration
from opfuzz._catalog.gate import Gate
from opfuzz._catalog.operators import Catalog
from opfuzz._catalog.references import only_operator
from opfuzz._catalog.seeds import shipped_seeds, suits
from opfuzz._catalog.target_schemas import with_examples
from opfuzz._generation.breeder import Breeder, is_cheap
from opfuzz._generation.rng import Rng
from opfuzz._launch.plan import plan_launch
from opfuzz._native import runtime
from opfuzz._protocol.device_traits import DeviceTraits
from opfuzz._protocol.options import DEFAULT_MEMORY_BYTES, WorkerOptions
from opfuzz.worker.api.harness_file import describe
from opfuzz.worker.backends import backend_for
from opfuzz.worker.call.caller import Attempt
from opfuzz.worker.checks import start_inspector
from opfuzz.worker.execute.cpu import Executor
from opfuzz.worker.execute.run import Run
from opfuzz.worker.fuzzing.feedback import NoveltyCounters, error_key
from opfuzz.worker.fuzzing.planner import Planned, Planner
from opfuzz.worker.operators.targets import references
from opfuzz.worker.process.crash_printer import note_running_case, print_crashes
from opfuzz.worker.process.journal import Journal
from opfuzz.worker.process.limits import cap_resources, forbid_core_dumps
from opfuzz.worker.process.native_detectors import record_coverage, start_coverage, start_guards
from opfuzz.worker.serve.warmup import warm_up
from optriage.base.errors import InputError
from optriage.case.codec import case_from_crash_file, pack, to_crash_file, to_json
from optriage.case.model import Case
from optriage.case.workload import may_be_slow
from optriage.environment.loads import NO_LOADS
from optriage.evidence.outcome import Detectors
from optriage.oracle.judging import excuse_for, judge, sentence

_NEW_OPERATOR_SHARE = 0.1
# A case with large numbers first runs in a fork, which costs as much as a hundred calls.
_LARGE_CASE_SHARE = 0.1
_LARGE_CALL_SECONDS = 0.2


class FaultFound(Exception):
    pass


class AtherisEntry:
    def __init__(self, harness: Declaration, device: str) -> None:
        forbid_core_dumps()
        build = describe(with_device(NO_LOADS, device), device, harness)
        catalog = Catalog(with_examples(build, build.harness_seeds))
        self._operators = {
            operator.name: operator for operator in catalog.to_fuzz(harness.operators)
        }
        if bare := references.pop("", None):
            references[only_operator(self._operators)] = bare
        self._names, self._gate = list(self._operators), Gate(self._operators.values())
        self._seeds = defaultdict(list)
        for case in (*build.harness_seeds, *shipped_seeds()):
            if case.operator in self._operators and suits(case, catalog):
                self._seeds[case.operator].append(case)
        self._planner_of = functools.cache(self._new_planner)
        self._batch: list[Planned] = []
        self._rng = Rng(0, build.dtypes)
        warm_up()
        backend_for(device).prepare()
        scratch = Path(tempfile.mkdtemp(prefix="opfuzz-"))
        launch = plan_launch(build, device, scratch, WorkerOptions(), _say)
        setup, missing = launch.setup, launch.missing
        missing += ([] if build.traits.sanitized else start_guards()) + start_coverage(
            setup.coverage
        )
        shutil.rmtree(scratch)  # its files stay mapped
        for note in missing:
            _say(f"Running without {note}")
        self._setup, self._inspector = setup, start_inspector(setup, Journal(), None)
        self._errors: set[tuple[str, int]] = set()
        self._novelty: NoveltyCounters | None = None
        self._case_file = -1

    def _decode(self, data: bytes) -> Case | None:
        """Decodes an input, if it is a case of one of our operators. libFuzzer passes any file."""
        try:
            case = case_from_crash_file(data)
        except InputError:
            return None
        return None if self._gate.refusal(case) else case

    def _new_planner(self, name: str) -> Planner:
        seeds, operator = self._seeds[name], self._operators[name]
        breeder = Breeder(self._rng, operator, list(seeds), [], [], {})
        return Planner(operator, [*map(pack, seeds)], self._setup, self._rng, breeder)

    def mutate(self, data: bytes, max_size: int, seed: int) -> bytes:
        """Serves as the `custom_mutator` of atheris.Setup. It plans cases as a campaign does."""
        rng, parent = self._rng, self._decode(data)
        rng.reseed(seed)
        for _ in range(20):
            if not self._batch:
                parent = None if rng.random() < _NEW_OPERATOR_SHARE else parent
                name = parent.operator if parent else rng.pick(self._names)
                self._batch = self._planner_of(name).batch(parent)
            packed = to_crash_file(case := self._batch.pop(0)[0])
            affordable = rng.random() < _LARGE_CASE_SHARE or not may_be_slow(case)
            if affordable and len(packed) <= max_size:
                return packed
        return data[:max_size]

    def test_one_input(self, data: bytes) -> None:
        """Runs one input for atheris.Setup. A crash ends the process, and other findings raise."""
        if self._novelty is None:
            self._novelty = self._start()
        if not self._errors:  # libFuzzer gives up unless something in its first inputs is new
            self._novelty.raise_next()
        case = self._decode(data)
        if case is None or (may_be_slow(case) and not self._is_affordable(case)):
            return
        note_running_case(self._case_file, pack(case))
        attempt, breeder = self._run(case, Detectors()), self._planner_of(case.operator).breeder
        site = case.operator, error_key(attempt.error or "")
        if attempt.error:
            breeder.was_rejected(case, attempt.error)
        if attempt.events & runtime.SAW_NEW_BLOCKS or site not in self._errors:
            self._errors.add(site)
            self._novelty.raise_next()
            # All is new to a process that runs a crash file, so it inspects that call too.
            if attempt.error is None:
                self._run(case, Detectors(inspect=True))
                if is_cheap(case) and not case.backward:
                    breeder.adopt(case)

    def _run(self, case: Case, detectors: Detectors) -> Attempt:
        """Raises for a finding, but not for the CPU's cryptic errors, which end every run."""
        run = self._inspector.run(Run(case, pack(case), detectors))
        if run.attempt.error or run.suspicious:
            off = ["cryptic-error"] if self._setup.traits.is_cpu else []
            outcome = self._inspector.outcome(run)
            for found in judge(
                (case,), self._setup.device, detectors, outcome, checks_off=off
            ).findings:
                if outcome.device.lost or not excuse_for(found):  # then nothing else could run
                    raise FaultFound(f"{found.kind}. {sentence(found)}\ncase: {to_json(case)}")
        return run.attempt

    def _start(self) -> NoveltyCounters:
        """Runs inside atheris.Fuzz(), so that our signal handlers come before libFuzzer's."""
        self._case_file = print_crashes(self._setup.traits.is_cpu)
        cap_resources(DEFAULT_MEMORY_BYTES if self._setup.traits.caps_host else None)
        record_coverage(True)
        return NoveltyCounters()

    def _is_affordable(self, case: Case) -> bool:
        """Whether the call is quick. libFuzzer would report work on a huge size as a timeout."""
        if not self._setup.traits.caps_host:  # a started GPU does not survive a fork
            return False
        pid = os.fork()
        if pid == 0:
            try:
                self._try_in_fork(case)
            finally:
                os._exit(0)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) != -signal.SIGALRM

    def _try_in_fork(self, case: Case) -> None:
        for number in (
            signal.SIGALRM,
            signal.SIGSEGV,
            signal.SIGBUS,
            signal.SIGFPE,
            signal.SIGABRT,
        ):
            signal.signal(number, signal.SIG_DFL)  # a crash is for the real run to report
        record_coverage(False)
        signal.setitimer(signal.ITIMER_REAL, _LARGE_CALL_SECONDS)
        Executor(Journal(), DeviceTraits()).begin(Run(case, pack(case), Detectors()), None)


def _say(text: str) -> None:
    print(f"opfuzz: {text}", file=sys.stderr)
