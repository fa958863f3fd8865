"""A worker's children: one for each kind of order and, where a start is slow, spares."""

import itertools
import math
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from opfuzz._protocol.channel import Channel
from opfuzz._protocol.messages import Missing, Reply, Rerun, Setup, Slice
from opfuzz.worker.process.time_limits import WarmUp
from opfuzz.worker.serve.child_handle import Child
from optriage.base.log import log

# A forked spare waits with a context on the GPU. Several spawned ones import torch side by side.
_MOST_SPARES = {"fork": 1, "spawn": 3}
_NOTABLE_WAIT_SECONDS = 0.3
_MOST_IDLE_SECONDS = 30.0
_TRIES_BESIDE_OTHERS = 2


class _Group:
    """The children that start alike: on one device, under one checker."""

    def __init__(self, setup: Setup, checker: str, most_spares: int) -> None:
        self.setup, self.checker, self.most_spares = setup, checker, most_spares
        self.working: dict[tuple[bool, ...], Child] = {}  # by the sort of their orders
        self.spares: deque[Child] = deque()
        self.stopped: list[Child] = []
        self.wanted_spares = min(1, most_spares)

    def __iter__(self) -> Iterator[Child]:
        return itertools.chain(self.working.values(), self.spares)


class Children:
    def __init__(self, folder: Path, supervisor: Channel, setup: Setup, warm_up: WarmUp) -> None:
        self._supervisor, self._setup, self._warm_up = supervisor, setup, warm_up
        self._names = (folder / f"child-{number}" for number in itertools.count())
        self._groups: dict[tuple[str, str], _Group] = {}
        self._last_used: dict[Child, float] = {}
        # Without them, one process at a time has the device, and serves every kind of order.
        self._has_spares = "spares" not in setup.options.without

    def start_first(self) -> None:
        group = self._group(self._setup, self._setup.options.checker)
        group.spares.append(self._start(group))

    def carry_out(self, order: Slice | Rerun) -> Reply:
        """Has a child carry out the order. In a child that it forks, it raises Forked."""
        setup = self._setup.on_cpu() if isinstance(order, Rerun) and order.on_cpu else self._setup
        checker = setup.options.checker if isinstance(order, Slice) else order.detectors.checker
        group = self._group(setup, checker)
        for _ in range(_TRIES_BESIDE_OTHERS):
            child = self._child_for(group, order)
            while len(group.spares) < group.wanted_spares and self._has_spares:
                group.spares.append(self._start(group))
            reply = child.carry_out(order)
            if not self._may_be_shut_out(group, child):
                break
        else:
            return self._carry_out_alone(group, order)
        self._last_used[child] = time.monotonic()
        if reply.waited_seconds > _NOTABLE_WAIT_SECONDS and len(self._last_used) > 1:
            group.wanted_spares = min(group.wanted_spares + 1, group.most_spares)
        if self._setup.traits.restarts_slowly:
            self._stop_idle()
        return reply

    def stop(self) -> None:
        for child in itertools.chain.from_iterable(self._groups.values()):
            child.stop()

    def release_device(self) -> None:
        """Makes room for a script, on a device that takes one process at a time."""
        if not self._has_spares:
            for child in self._on_device():
                child.stop()

    def _on_device(self) -> Iterator[Child]:
        groups = (group for group in self._groups.values() if not group.setup.traits.is_cpu)
        return itertools.chain.from_iterable(groups)

    def _group(self, setup: Setup, checker: str) -> _Group:
        if (checker, setup.device) not in self._groups:
            traits = setup.traits
            # A checker that is only asked now and then is not worth the memory of a spare.
            is_usual = checker == setup.options.checker
            is_slow = traits.keeps_spare or traits.restarts_slowly
            most = _MOST_SPARES[traits.start] if is_usual and is_slow else 0
            self._groups[checker, setup.device] = _Group(setup, checker, most)
        return self._groups[checker, setup.device]

    def _child_for(self, group: _Group, order: Slice | Rerun) -> Child:
        is_alone = not (self._has_spares or group.setup.traits.is_cpu)
        sort = isinstance(order, Slice), order.audits, group.setup.ends_after(order)
        role = () if is_alone else sort
        if child := group.working.get(role):
            if isinstance(order, Rerun) and order.fresh and child.used:
                child.stop()
            if child.alive:
                return child
            group.stopped.append(group.working.pop(role))
        for other in self._on_device() if is_alone else ():
            if other not in group.spares:  # which can only be the first of all
                other.stop()
        while group.spares and not group.spares[0].alive:
            group.stopped.append(group.spares.popleft())
        group.working[role] = group.spares.popleft() if group.spares else self._start(group)
        return group.working[role]

    def _start(self, group: _Group) -> Child:
        if group.stopped:
            child = group.stopped.pop()
        else:
            name = next(self._names)
            child = Child(name, self._supervisor, group.setup, group.checker, self._warm_up)
        child.start()
        return child

    def _may_be_shut_out(self, group: _Group, child: Child) -> bool:
        """Whether it may have failed to start only because another child has the device."""
        could_be = child.died_starting and self._has_spares and not group.setup.traits.is_cpu
        return could_be and any(other.alive for other in self._on_device())

    def _carry_out_alone(self, group: _Group, order: Slice | Rerun) -> Reply:
        log.info("Trying %s again with one process at a time", self._setup.device)
        self._has_spares = False
        self.release_device()
        child = self._child_for(group, order)
        reply = child.carry_out(order)
        if child.died_starting:
            self._has_spares = True
        else:
            reason = f"{self._setup.device} takes one process at a time, so give it only one job"
            reply.notes.append(Missing(f"spare processes: {reason}"))
        return reply

    def _stop_idle(self) -> None:
        """Frees the memory of children whose kind of order has stopped coming."""
        since = time.monotonic() - _MOST_IDLE_SECONDS
        for group in self._groups.values():
            working = group.working.values()
            idle = [child for child in working if self._last_used.get(child, math.inf) < since]
            for child in group if idle and len(idle) == len(working) else idle:
                child.stop()
