"""The fuzz target of a harness that runs alone: one process, with libFuzzer's own corpus."""

import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from opfuzz._catalog.build import with_device
from opfuzz._catalog.declaration import Declaration
from opfuzz._catalog.gate import Gate
from opfuzz._catalog.operators import Catalog
from opfuzz._catalog.references import only_operator
from opfuzz._catalog.seeds import shipped_seeds, suits
from opfuzz._catalog.target_schemas import with_examples
from opfuzz._generation.device_moves import misplace
from opfuzz._generation.generator import generate
from opfuzz._generation.mutator import Mutator
from opfuzz._generation.pools import MOST_CASE_BYTES
from opfuzz._generation.rng import Rng
from opfuzz._launch.plan import DEFAULT_MEMORY_BYTES, plan_launch
from opfuzz._native import runtime
from opfuzz._oracles import judge
from opfuzz.worker.api.harness_file import describe
from opfuzz.worker.backends import backend_for
from opfuzz.worker.execute.cpu import Executor
from opfuzz.worker.fuzzing.feedback import NoveltyCounters, error_key
from opfuzz.worker.operators.targets import references
from opfuzz.worker.process.crash_printer import note_running_case, print_crashes
from opfuzz.worker.process.journal import Journal
from opfuzz.worker.process.limits import cap_resources, forbid_core_dumps
from opfuzz.worker.process.native_detectors import record_coverage, start_coverage, start_guards
from opfuzz.worker.serve.child_loops import executor_for
from opfuzz.worker.serve.warmup import warm_up
from optriage.base.errors import InputError
from optriage.case.codec import case_from_crash_file, pack, to_crash_file, to_json
from optriage.case.model import Case
from optriage.case.workload import may_be_slow
from optriage.evidence.outcome import Detectors
from optriage.finding.expected import why_expected
from optriage.finding.wording import sentence

_NEW_OPERATOR_SHARE = 0.1
_MISPLACED_SHARE = 0.05
# A case with large numbers first runs in a fork, which costs as much as a hundred calls.
_LARGE_CASE_SHARE = 0.1
_LARGE_CALL_SECONDS = 0.2


class FaultFound(Exception):
    pass


class AtherisEntry:
    def __init__(self, harness: Declaration, device: str) -> None:
        forbid_core_dumps()
        build = describe(with_device((), device), device, harness)
        catalog = Catalog(with_examples(build, build.harness_seeds))
        self._operators = {
            operator.name: operator for operator in catalog.to_fuzz(harness.operators)
        }
        if bare := references.pop("", None):
            references[only_operator(self._operators)] = bare
        self._names, self._gate = list(self._operators), Gate(self._operators.values())
        self._seeds = [
            case
            for case in (*build.harness_seeds, *shipped_seeds())
            if case.operator in self._operators and suits(case, catalog)
        ]
        self._mutators: dict[str, Mutator] = {}
        self._rng = Rng(0, build.dtypes)
        warm_up()
        backend_for(device).prepare()
        scratch = Path(tempfile.mkdtemp(prefix="opfuzz-"))
        setup, _, missing = plan_launch(build, device, scratch, (), _say)
        missing += ([] if build.traits.sanitized else start_guards()) + start_coverage(
            setup.coverage
        )
        shutil.rmtree(scratch)  # its files stay mapped
        for note in missing:
            _say(f"Running without {note}")
        self._setup, self._executor = setup, executor_for(setup, Journal(), None)
        self._errors: set[tuple[str, int]] = set()
        self._novelty: NoveltyCounters | None = None
        self._case_file = -1

    def _decode(self, data: bytes) -> Case | None:
        """libFuzzer passes any file, so nothing but a case of one of our operators may run."""
        try:
            case = case_from_crash_file(data)
        except InputError:
            return None
        return None if self._gate.refusal(case) else case

    def mutate(self, data: bytes, max_size: int, seed: int) -> bytes:
        """The `custom_mutator` of atheris.Setup."""
        rng, parent = self._rng, self._decode(data)
        rng.reseed(seed)
        for _ in range(20):
            case = self._child_of(None if rng.random() < _NEW_OPERATOR_SHARE else parent)
            packed = to_crash_file(case)
            affordable = rng.random() < _LARGE_CASE_SHARE or not may_be_slow(case)
            if affordable and len(packed) <= min(max_size, MOST_CASE_BYTES):
                return packed
        return data[:max_size]

    def _child_of(self, parent: Case | None) -> Case:
        if parent is None and self._seeds and self._rng.random() < 0.6:
            return self._rng.pick(self._seeds)
        if parent is None:
            return generate(self._rng, self._operators[self._rng.pick(self._names)])
        if parent.operator not in self._mutators:
            self._mutators[parent.operator] = Mutator(self._operators[parent.operator])
        if (
            self._setup.traits.has_values
            and not self._setup.traits.is_cpu
            and self._rng.random() < _MISPLACED_SHARE
        ):
            return misplace(self._rng, parent, self._operators[parent.operator]) or parent
        mutated = self._mutators[parent.operator].mutate(self._rng, parent, {})
        return mutated[0] if mutated else parent

    def test_one_input(self, data: bytes) -> None:
        """For atheris.Setup. A crash ends the process, and any other finding raises."""
        if self._novelty is None:
            self._novelty = self._start()
        if not self._errors:  # libFuzzer gives up unless something in its first inputs is new
            self._novelty.raise_next()
        case = self._decode(data)
        if case is None or (may_be_slow(case) and not self._is_affordable(case)):
            return
        packed, executor = pack(case), self._executor
        note_running_case(self._case_file, packed)
        executor.run(case, packed, runtime.mode_bits(Detectors()))
        site = case.operator, error_key(executor.error or "")
        if executor.events & runtime.SAW_NEW_BLOCKS or site not in self._errors:
            self._errors.add(site)
            self._novelty.raise_next()
        if executor.error or executor.suspicious:
            self._raise_any_finding(case)

    def _raise_any_finding(self, case: Case) -> None:
        """The CPU's cryptic errors are so many that a run would never get past them."""
        finding = judge((case,), self._setup.device, Detectors(), self._executor.outcome())
        if finding is None or (finding.kind == "cryptic-error" and self._setup.traits.is_cpu):
            return
        if finding.outcome.poisoned or not why_expected(finding):  # then nothing else could run
            raise FaultFound(f"{finding.kind}. {sentence(finding)}\ncase: {to_json(case)}")

    def _start(self) -> NoveltyCounters:
        """Runs inside atheris.Fuzz(), so that our signal handlers come before libFuzzer's."""
        self._case_file = print_crashes()
        cap_resources(DEFAULT_MEMORY_BYTES if self._setup.traits.caps_host else None)
        record_coverage(True)
        return NoveltyCounters()

    def _is_affordable(self, case: Case) -> bool:
        """False for honest work on a huge size, which libFuzzer would report as a timeout."""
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
        Executor(Journal()).run(case, pack(case), runtime.mode_bits(Detectors()))


def _say(text: str) -> None:
    print(f"opfuzz: {text}", file=sys.stderr)
