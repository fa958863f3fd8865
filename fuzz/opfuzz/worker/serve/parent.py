"""A worker: a parent that has imported torch and runs no case, and the children that it starts.

With Atheris the parent lives inside libFuzzer's first callback. A child that returns from there
carries on as a started libFuzzer, so a restart costs one fork.
"""

import gc
import os
import shutil
import signal
import sys
import time
from collections import deque
from itertools import chain
from pathlib import Path
from typing import NoReturn

from msgspec.structs import replace

from opfuzz._generation.pools import MOST_CASE_BYTES
from opfuzz._native import runtime
from opfuzz._protocol.channel import Channel
from opfuzz._protocol.messages import Kept, Ready, Rerun, Setup, Slice, Spawned
from opfuzz.worker.audit.simd_peer import start_peer
from opfuzz.worker.backends import backend_for, prepare_for
from opfuzz.worker.fuzzing.feedback import NoveltyCounters
from opfuzz.worker.operators.loading import load, users_operators
from opfuzz.worker.process.journal import Journal
from opfuzz.worker.process.limits import (
    cap_resources,
    forbid_core_dumps,
    mapped_bytes,
    outlive_parent,
)
from opfuzz.worker.process.native_detectors import (
    ALLOCATION_LIMIT_BYTES,
    report_crashes,
    start_coverage,
    start_guards,
)
from opfuzz.worker.process.time_limits import WarmUp
from opfuzz.worker.serve.child_handle import Child
from opfuzz.worker.serve.child_loops import AuditLoop, FuzzLoop, RerunLoop
from opfuzz.worker.serve.late_imports import LateImports
from opfuzz.worker.serve.warmup import use_huge_pages, warm_up
from optriage.environment.loads import is_library

# The parent watches time and memory, and the runtime handles signals.
_LIBFUZZER_FLAGS = (
    f"-max_len={MOST_CASE_BYTES}", "-len_control=0", "-timeout=0", "-rss_limit_mb=0",
    "-malloc_limit_mb=0", "-verbosity=0", "-detect_leaks=0", "-reduce_inputs=0", "-entropic=0",
    "-use_cmp=0", "-report_slow_units=1000000", "-purge_allocator_interval=-1",
    *(f"-handle_{name}=0" for name in ("segv", "bus", "abrt", "ill", "fpe", "int", "term", "xfsz")),
)  # fmt: skip
_BACKSTOP_BYTES = 64 << 30


def _bring_up(setup: Setup, folder: Path, channel: Channel) -> list[str]:
    """Does everything short of starting the device. Returns the detectors that do not work."""
    forbid_core_dumps()
    can_fork = setup.traits.is_cpu and setup.traits.start == "fork"
    if can_fork and "execution" not in setup.options.checks_off:
        start_peer(setup.loads, setup.options.memory_bytes, channel.socket)
    prepare_for(setup.loads, setup.device)
    load(setup.loads)
    os.chdir(folder)  # or what operators write would land wherever a load has moved to
    backend_for(setup.device).prepare()
    warm_up()
    limit = setup.options.memory_bytes if setup.options.large_elements else ALLOCATION_LIMIT_BYTES
    return ([] if setup.traits.sanitized else start_guards(limit)) + start_coverage(setup.coverage)


def serve(supervisor: Channel, setup: Setup, folder: Path) -> None:
    """Serves the supervisor's orders. The worker's own `folder` is removed if that goes away."""
    worker = _Worker(supervisor, setup, folder, _bring_up(setup, folder, supervisor))
    if setup.engine == "atheris":
        _drive_with_atheris(worker, setup.options.seed)
    else:
        worker.serve_until_forked().serve()


def serve_as_child(parent: Channel, request: Spawned, folder: Path) -> NoReturn:
    _bring_up(request.setup, folder, parent)
    (late := LateImports(folder)).catch_up()
    report_crashes(request.crash_report)
    gc.freeze()  # or each look for a leak would walk through all of torch's objects
    kind = _role(request.fuzzes, request.audits)
    role = kind(parent, Journal(request.journal), request.setup, _limit_memory(request.setup))
    if request.audits or _has_python(request.setup):
        late.watch()
    role.serve()


def _role(fuzzes: bool, audits: bool) -> type[FuzzLoop | AuditLoop | RerunLoop]:
    return (AuditLoop if audits else FuzzLoop) if fuzzes else RerunLoop


def _has_python(setup: Setup) -> bool:
    return not all(map(is_library, setup.loads.sources))


def _drive_with_atheris(worker: "_Worker", seed: int) -> None:
    import atheris

    fuzzer: FuzzLoop | None = None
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
    def __init__(self, supervisor: Channel, setup: Setup, folder: Path, missing: list[str]) -> None:
        self._supervisor, self._setup, self._missing = supervisor, setup, missing
        self._folder = folder
        # For each kind of order, checker and device: the child at work, and then any spare.
        self._children: dict[tuple[bool, bool, str, str], deque[Child]] = {}
        self._memory_limit: int | None = None
        self._late_imports = LateImports(folder)
        self._warm_up = WarmUp(users_operators, has_python=_has_python(setup))

    def serve_until_forked(self) -> FuzzLoop:
        """Returns only in a child that is to fuzz."""
        self._memory_limit = _limit_memory(self._setup)
        if self._memory_limit is None and self._setup.traits.caps_host:
            self._missing.append("the memory cap: this system does not enforce one")
        self._prepare_forks()
        try:
            outlive_parent()  # from here on the socket tells
            self._supervisor.send(Ready(self._missing))
            order, kept = self._supervisor.receive(), []
            while True:
                began = time.monotonic()
                children = self._children_for(order)
                for child in children:
                    if fuzzer := self._start(child, isinstance(order, Slice), order.audits):
                        return fuzzer
                reply = children[0].carry_out(order)
                if self._late_imports.catch_up():
                    os.chdir(self._folder)
                    self._prepare_forks()
                    self._stop_children()
                    # The order is carried out again, but its blocks will no longer be new.
                    kept += [note for note in reply.notes if isinstance(note, Kept)]
                    continue
                seconds = time.monotonic() - began
                self._supervisor.send(replace(reply, notes=kept + reply.notes, seconds=seconds))
                order, kept = self._supervisor.receive(), []
        except EOFError:
            shutil.rmtree(self._folder, ignore_errors=True)
            os.killpg(0, signal.SIGKILL)  # its children, whatever they have started, and itself
            raise

    def _prepare_forks(self) -> None:
        gc.freeze()  # or each child's collector copies the pages of every object
        if not self._setup.traits.sanitized:  # whose shadow memory is terabytes
            use_huge_pages()

    def _stop_children(self) -> None:
        for child in chain.from_iterable(self._children.values()):
            child.stop()

    def _children_for(self, order: Slice | Rerun) -> deque[Child]:
        setup = self._setup.on_cpu() if isinstance(order, Rerun) and order.on_cpu else self._setup
        checker = setup.options.checker if isinstance(order, Slice) else order.detectors.checker
        key = isinstance(order, Slice), order.audits, checker, setup.device
        if key not in self._children:
            # A checker that is only asked now and then is not worth the memory of a spare.
            is_usual = checker == setup.options.checker and not order.audits
            count = 1 + (setup.traits.keeps_spare and is_usual)
            names = (self._folder / f"child-{len(self._children)}-{n}" for n in range(count))
            self._children[key] = deque(
                Child(n, self._supervisor, setup, checker, self._warm_up) for n in names
            )
        children = self._children[key]
        if isinstance(order, Rerun) and order.fresh and children[0].used:
            children[0].stop()
        if not children[0].alive:
            children.rotate(-1)
        return children

    def _start(self, child: Child, fuzzes: bool, audits: bool) -> FuzzLoop | None:
        if child.alive or (orders := child.start(fuzzes, audits)) is None:
            return None
        role = _role(fuzzes, audits)(orders, child.journal, child.setup, self._memory_limit)
        if audits or _has_python(self._setup):
            self._late_imports.watch()
        return role if isinstance(role, FuzzLoop) else role.serve()


def _limit_memory(setup: Setup) -> int | None:
    """Returns the size at which a child should retire, or None where memory is not capped."""
    native = runtime.loaded_for(runtime.MEMORY_CAP)
    # Only the runtime can tell a death after a failed allocation from a bug. Without it, the
    # parent ends a child that passes the cap, and the system's limit is a far backstop.
    allowed = setup.options.memory_bytes + (0 if native else _BACKSTOP_BYTES)
    capped = cap_resources(allowed if setup.traits.caps_host else None)
    if native:
        native.opfuzz_find_stack_end()
    return (mapped_bytes() or 0) + setup.options.memory_bytes // 2 if capped else None
