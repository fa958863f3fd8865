"""A process in which torch uses no SIMD kernels, and that makes calls for this one.

torch reads ATEN_CPU_CAPABILITY once, at its first kernel. So the peer is forked before any has
run, and itself forks a server for each child that asks, since a call may kill that.
"""

import os
import pickle
import select
import signal
import socket
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import torch

from opfuzz.worker.audit.answers import Doubt
from opfuzz.worker.audit.call import Call, Results, dtype_name
from opfuzz.worker.call.caller import own_callable
from opfuzz.worker.call.public_call import call_public
from opfuzz.worker.call.results import is_dense
from opfuzz.worker.execute.observer import Skip
from opfuzz.worker.operators.loading import load
from opfuzz.worker.process.limits import cap_resources, die_with_parent
from optriage.case.exotic import ORDINARY_DTYPES
from optriage.environment.loads import Loads

_CALL_SECONDS, _LOADING_SECONDS, _POLL_SECONDS = 2, 120, 0.01


class _Link:
    control: socket.socket | None = None  # inherited by every child
    connection: Connection | None = None
    is_alike = False  # the peer's kernels are this process's own


_link = _Link()


def start_peer(loads: Loads, memory_bytes: int, unwanted: socket.socket) -> None:
    """Forks the peer. It loads nothing until it is first asked."""
    ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
    if os.fork():
        theirs.close()
        _link.control = ours
        return
    try:
        die_with_parent()
        ours.close()
        unwanted.close()
        os.environ["ATEN_CPU_CAPABILITY"] = "default"
        _fork_servers(theirs, loads, memory_bytes)
    finally:
        os._exit(0)


def _fork_servers(control: socket.socket, loads: Loads, memory_bytes: int) -> None:
    parent, is_loaded = os.getppid(), False
    while os.getppid() == parent:
        if not select.select([control], [], [], 1)[0]:
            continue
        _, (file,), _, _ = socket.recv_fds(control, 1, 1)
        if not is_loaded:
            load(loads)
            cap_resources(memory_bytes)
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
            is_loaded = True
        if not os.fork():
            _serve(Connection(file))
        os.close(file)


def _serve(connection: Connection) -> NoReturn:
    try:
        die_with_parent()
        connection.send(torch.backends.cpu.get_cpu_capability())
        while True:
            operator, via, arguments = connection.recv()
            signal.alarm(_CALL_SECONDS)
            torch.default_generator.manual_seed(0)
            try:
                called = (
                    call_public(via, **arguments) if via else own_callable(operator)(**arguments)
                )
                answer = pickle.dumps((called, arguments if called is None else None))
            except Exception:
                answer = pickle.dumps(None)
            signal.alarm(0)
            connection.send_bytes(answer)
    finally:
        os._exit(0)


def _answer(connection: Connection, seconds: float, wait: Callable[[Any], Any]) -> Any:
    """Waits in steps, each of which counts as a call, so that this process does not seem hung."""
    for _ in range(int(seconds / _POLL_SECONDS)):
        if wait(lambda: connection.poll(_POLL_SECONDS)):
            return connection.recv()
    raise TimeoutError


def _connected(control: socket.socket, wait: Callable[[Any], Any]) -> Connection:
    if _link.connection is None:
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(control, [b"s"], [theirs.fileno()])
        _link.connection = Connection(ours.detach())
        level = _answer(_link.connection, _LOADING_SECONDS, wait)
        _link.is_alike = level == torch.backends.cpu.get_cpu_capability()
    return _link.connection


def without_simd(call: Call) -> Results:
    """Makes the call in the peer. Raises Skip where there is no other level to try."""
    tensors = [*call.tensors, *call.results.values()]
    is_plain = all(is_dense(t) and dtype_name(t.dtype) in ORDINARY_DTYPES for t in tensors)
    if _link.control is None or _link.is_alike or not is_plain:
        raise Skip
    try:
        request = pickle.dumps((call.operator, call.via, call.arguments))
    except (TypeError, RuntimeError, pickle.PicklingError):
        raise Skip from None
    try:
        connection = _connected(_link.control, call.bench.invoke)
        if _link.is_alike:
            raise Skip
        connection.send_bytes(request)
        answer = _answer(connection, _CALL_SECONDS + 1, call.bench.invoke)
    except (EOFError, OSError):
        _link.connection = None  # which closes it
        raise Doubt("the call at another SIMD level did not return") from None
    if answer is None:
        raise Skip
    returned, arguments = answer
    return call.results_in(returned, call.with_arguments(arguments or call.arguments).tensors)
