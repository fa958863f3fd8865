"""A worker: a parent that has imported torch and runs no case, and the children that it forks.

With Atheris the parent lives inside libFuzzer's first callback. A child that returns from there
carries on as a started libFuzzer, so a restart costs one fork.
"""

import gc
import os
import shutil
import signal
import sys
import traceback
from collections.abc import Callable
from typing import NoReturn

from opfuzz._generation.dice import Dice
from opfuzz._generation.pools import MOST_CASE_BYTES
from opfuzz._native import runtime
from opfuzz._protocol import Channel, Incident, OwnError, Ready, Rerun, Setup, Slice
from opfuzz.worker._child import DONE, RETIRING, Child
from opfuzz.worker._detectors import start_coverage, start_guards
from opfuzz.worker._executor import Executor
from opfuzz.worker._feedback import NoveltyCounters
from opfuzz.worker._journal import IDLE, PHASE, Journal
from opfuzz.worker._limits import cap_resources, die_with_parent, forbid_core_dumps, mapped_bytes
from opfuzz.worker._loading import check_device, load
from opfuzz.worker._slice import SliceRun
from opfuzz.worker._warmup import use_huge_pages, warm_up
from optriage._codec import unpack_case

# The parent watches time and memory, and the runtime handles signals.
_LIBFUZZER_FLAGS = (
    f"-max_len={MOST_CASE_BYTES}", "-len_control=0", "-timeout=0", "-rss_limit_mb=0",
    "-malloc_limit_mb=0", "-verbosity=0", "-detect_leaks=0", "-reduce_inputs=0", "-entropic=0",
    "-use_cmp=0", "-report_slow_units=1000000", "-purge_allocator_interval=-1",
    *(f"-handle_{name}=0" for name in ("segv", "bus", "abrt", "ill", "fpe", "int", "term", "xfsz")),
)  # fmt: skip
# Cases hold no cycles, so frequent collections find nothing.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def serve(supervisor: Channel, setup: Setup) -> None:
    forbid_core_dumps()
    load(setup.loads)
    check_device(setup.device)
    warm_up()
    missing = start_guards() + start_coverage(setup.coverage)
    worker = _Worker(supervisor, setup, missing)
    if setup.engine == "atheris":
        _drive_with_atheris(worker, setup.seed)
    else:
        fuzzer, last = worker.serve_until_forked(), b""
        while True:
            last = fuzzer.next_input(last)
            fuzzer.execute()


def _drive_with_atheris(worker: "_Worker", seed: int) -> None:
    import atheris

    fuzzer: _Fuzzer | None = None
    novelty: NoveltyCounters | None = None

    def test_one_input(data: bytes) -> None:
        nonlocal fuzzer, novelty
        if fuzzer is None or novelty is None:
            # Atheris arms a timer whatever the flags say, and would call the waiting parent hung.
            signal.setitimer(signal.ITIMER_REAL, 0)
            novelty = NoveltyCounters()
            fuzzer = worker.serve_until_forked()
        if fuzzer.execute():
            novelty.raise_next()

    def mutate(data: bytes, max_size: int, seed: int) -> bytes:
        assert fuzzer
        return fuzzer.next_input(data)

    flags = [sys.argv[0], f"-seed={seed % 2**31 + 1}", *_LIBFUZZER_FLAGS]
    atheris.Setup(flags, test_one_input, custom_mutator=mutate)
    atheris.Fuzz()


class _Worker:
    def __init__(self, supervisor: Channel, setup: Setup, missing: list[str]) -> None:
        self._supervisor, self._setup, self._missing = supervisor, setup, missing
        self._fuzzing, self._rerunning = Child("fuzz", supervisor), Child("rerun", supervisor)

    def serve_until_forked(self) -> "_Fuzzer":
        """Returns only in a child that is to fuzz."""
        setup = self._setup
        if not cap_resources(setup.memory_bytes):
            self._missing.append("the memory cap: this system does not enforce one")
        if native := runtime.loaded():
            native.opfuzz_find_stack_end()
        limit = (mapped_bytes() or 0) + setup.memory_bytes // 2
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        gc.freeze()  # or each child's collector copies the pages of every object
        use_huge_pages()
        try:
            die_with_parent(False)  # from here on the socket tells, and there is time to clean up
            self._supervisor.send(Ready(self._missing))
            while True:
                order = self._supervisor.receive()
                child = self._fuzzing if isinstance(order, Slice) else self._rerunning
                if isinstance(order, Rerun) and order.fresh:
                    child.stop()
                if not child.alive and (orders := child.fork()):
                    if child is self._fuzzing:
                        return _Fuzzer(orders, child.journal, setup, limit)
                    _rerun(orders, child.journal, setup, limit)
                self._supervisor.send(child.carry_out(order))
        except EOFError:
            self._fuzzing.stop()
            self._rerunning.stop()
            shutil.rmtree(os.getcwd(), ignore_errors=True)
            os._exit(0)


def _end_with_own_error(journal: Journal, orders: Channel) -> NoReturn:
    """Call while handling an exception of opfuzz's own code in a child."""
    error = sys.exception()
    if not isinstance(error, EOFError | MemoryError):
        journal.note(OwnError(f"{type(error).__name__}: {error}", traceback.format_exc()))
    journal.counters[PHASE] = IDLE
    try:
        orders.socket.sendall(RETIRING)
    finally:
        os._exit(0)


def _answer(orders: Channel, memory_limit: int, worn_out: bool) -> None:
    retiring = worn_out or (mapped_bytes() or 0) > memory_limit
    orders.socket.sendall(RETIRING if retiring else DONE)


def _rerun(orders: Channel, journal: Journal, setup: Setup, memory_limit: int) -> NoReturn:
    try:
        executor = Executor(journal, setup.device)
        while True:
            order: Rerun = orders.receive()
            *earlier, last = order.cases
            mode = runtime.mode_bits(order.detectors)
            for packed in earlier:
                executor.run(unpack_case(packed), packed, mode)
            executor.run(unpack_case(last), last, mode, order.detectors.inspect)
            journal.note(Incident(order.cases, order.detectors, executor.outcome()))
            _answer(orders, memory_limit, bool(executor.events & runtime.SAW_FULL_POOL))
    except BaseException:
        _end_with_own_error(journal, orders)


class _Fuzzer:
    """Runs slice after slice behind the two functions that an engine calls."""

    def __init__(self, orders: Channel, journal: Journal, setup: Setup, memory_limit: int) -> None:
        self._orders, self._journal, self._memory_limit = orders, journal, memory_limit
        dice, executor = Dice(0, setup.dtypes), Executor(journal, setup.device)
        self._start: Callable[[Slice], SliceRun] = lambda order: SliceRun(
            order, dice, executor, journal, setup.guards
        )
        self._run: SliceRun | None = None
        self._has_input = False
        if native := runtime.loaded():
            native.opfuzz_record_coverage(True)

    def next_input(self, offered: bytes) -> bytes:
        try:
            if self._run is None or self._run.finished:
                if self._run:
                    _answer(self._orders, self._memory_limit, self._run.worn_out)
                self._run = self._start(self._orders.receive())
            self._has_input = True
            return self._run.next_input(offered)
        except BaseException:
            _end_with_own_error(self._journal, self._orders)

    def execute(self) -> bool:
        """libFuzzer starts with inputs of its own, and needs one of them to look new."""
        if not self._has_input or self._run is None:
            return self._run is None
        self._has_input = False
        try:
            return self._run.execute()
        except BaseException:
            _end_with_own_error(self._journal, self._orders)
