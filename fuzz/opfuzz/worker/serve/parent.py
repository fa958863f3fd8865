"""A worker: a parent that has imported torch and runs no case, and the children that it starts."""

import gc
import os
import shutil
import signal
import time
from pathlib import Path
from typing import NoReturn

from msgspec.structs import replace

from opfuzz._native import runtime
from opfuzz._protocol.channel import Channel
from opfuzz._protocol.messages import (
    Kept,
    Missing,
    Note,
    Ready,
    ReleaseDevice,
    Reply,
    Rerun,
    Setup,
    Slice,
    Spawned,
)
from opfuzz.worker.audit.simd_peer import start_peer
from opfuzz.worker.backends import backend_for, prepare_for
from opfuzz.worker.fuzzing.repeats import Repeats
from opfuzz.worker.operators.catalog_export import mapped_libraries
from opfuzz.worker.operators.loading import load, may_run_python, users_operators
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
from opfuzz.worker.process.watch import start_watching
from opfuzz.worker.serve.atheris_engine import drive_with_atheris
from opfuzz.worker.serve.child_handle import Forked
from opfuzz.worker.serve.child_loop import ChildLoop
from opfuzz.worker.serve.children import Children
from opfuzz.worker.serve.late_imports import LateImports
from opfuzz.worker.serve.warmup import use_huge_pages, warm_up
from optriage.environment.loads import is_library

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
    if setup.options.aim:
        start_watching(setup.options.aim, mapped_libraries())
    limit = setup.options.memory_bytes if setup.options.large_elements else ALLOCATION_LIMIT_BYTES
    return ([] if setup.traits.sanitized else start_guards(limit)) + start_coverage(setup.coverage)


def serve(supervisor: Channel, setup: Setup, folder: Path) -> None:
    """Serves the supervisor's orders. The worker's own `folder` is removed if that goes away."""
    warm_up = WarmUp(users_operators, lambda name: _has_python(setup) and may_run_python(name))
    children = Children(folder, supervisor, setup, warm_up)
    if setup.traits.start == "spawn":
        children.start_first()  # which then loads while this process does
    worker = _Worker(supervisor, setup, folder, children, _bring_up(setup, folder, supervisor))
    if setup.engine == "atheris":
        drive_with_atheris(worker.serve_until_forked, setup.options.seed)
    else:
        worker.serve_until_forked().serve()


def serve_as_child(parent: Channel, request: Spawned, folder: Path) -> NoReturn:
    setup, journal = request.setup, Journal(request.journal)
    _bring_up(setup, folder, parent)
    (late_imports := LateImports(folder, journal)).catch_up()
    report_crashes(request.crash_report)
    repeats = Repeats()
    gc.freeze()  # or each look for a leak would walk through all of torch's objects
    loop = ChildLoop(parent, journal, setup, _limit_memory(setup), late_imports, repeats)
    late_imports.watch()
    loop.serve()


def _has_python(setup: Setup) -> bool:
    return not all(map(is_library, setup.loads.sources))


class _Worker:
    def __init__(
        self,
        supervisor: Channel,
        setup: Setup,
        folder: Path,
        children: Children,
        missing: list[str],
    ) -> None:
        self._supervisor, self._setup, self._missing = supervisor, setup, missing
        self._folder, self._children = folder, children
        self._late_imports, self._repeats = LateImports(folder), Repeats()
        self._memory_limit: int | None = None

    def serve_until_forked(self) -> ChildLoop:
        """Returns only in a child that is to fuzz."""
        self._memory_limit = _limit_memory(self._setup)
        if self._memory_limit is None and self._setup.traits.caps_host:
            self._missing.append("the memory cap: this system does not enforce one")
        self._prepare_forks()
        try:
            outlive_parent()  # from here on the socket tells
            self._supervisor.send(Ready(self._missing))
            while True:
                self._supervisor.send(self._reply_to(self._supervisor.receive()))
        except EOFError:
            shutil.rmtree(self._folder, ignore_errors=True)
            os.killpg(0, signal.SIGKILL)  # its children, whatever they have started, and itself
            raise
        except Forked as forked:
            start = forked.orders, forked.journal, forked.setup
        loop = ChildLoop(*start, self._memory_limit, self._late_imports, self._repeats)
        if _has_python(self._setup):
            self._late_imports.watch()
        loop.serve_until_fuzzing()
        return loop

    def _reply_to(self, order: Slice | Rerun | ReleaseDevice) -> Reply:
        if isinstance(order, ReleaseDevice):
            self._children.release_device()
            return Reply(0, 0, [])
        earlier: list[Note] = []
        while True:
            began = time.monotonic()
            reply = self._children.carry_out(order)
            if not self._follow_imports():
                return replace(reply, notes=earlier + reply.notes, seconds=time.monotonic() - began)
            # The order is carried out again, but its blocks will no longer be new.
            earlier += [note for note in reply.notes if isinstance(note, Kept | Missing)]

    def _follow_imports(self) -> bool:
        """Readies later children for a module that one has ended for. False if there is none."""
        if self._setup.traits.start == "spawn" or not self._late_imports.catch_up():
            return False
        if self._memory_limit is not None:
            self._memory_limit = _size_to_retire_at(self._setup)
        os.chdir(self._folder)
        self._prepare_forks()
        self._children.stop()
        self._repeats.forget()  # what the order has found so far is dropped
        return True

    def _prepare_forks(self) -> None:
        gc.freeze()  # or each child's collector copies the pages of every object
        traits = self._setup.traits
        if traits.start == "fork" and not traits.sanitized:  # whose shadow memory is terabytes
            use_huge_pages()


def _limit_memory(setup: Setup) -> int | None:
    """Returns the size at which a child should retire, or None where memory is not capped."""
    native = runtime.loaded_for(runtime.MEMORY_CAP)
    # Only the runtime can tell a death after a failed allocation from a bug. Without it, the
    # parent ends a child that passes the cap, and the system's limit is a far backstop.
    allowed = setup.options.memory_bytes + (0 if native else _BACKSTOP_BYTES)
    capped = cap_resources(allowed if setup.traits.caps_host else None)
    if native:
        native.opfuzz_find_stack_end()
    return _size_to_retire_at(setup) if capped else None


def _size_to_retire_at(setup: Setup) -> int:
    return (mapped_bytes() or 0) + setup.options.memory_bytes // 2
