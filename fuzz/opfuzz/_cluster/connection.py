"""The supervisor's way to one Dask worker: a request goes out as a task that only it may run."""

import asyncio
import uuid
import warnings
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

import msgspec

from opfuzz._cluster import messages
from opfuzz._cluster.job_server import JobServer
from opfuzz._jobs.job import Aborted, JobLost
from opfuzz._protocol.messages import OwnFault
from optriage.base.errors import InputError
from optriage.case.codec import pack

T = TypeVar("T")

_POLL_SECONDS = 0.25
# A Dask worker that is paused or retiring stays listed, but runs no task.
_MOST_SECONDS = 1800


class Connection:
    def __init__(self, client: Any, address: str) -> None:
        self._client, self.address = client, address
        self.on_own_fault: Callable[[OwnFault], None] = lambda error: None
        self.broken = ""  # why no answer will come
        self.aborted = False
        self._server = self._submit(JobServer)

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        key = f"opfuzz-{uuid.uuid4().hex}"
        return self._client.submit(function, *arguments, key=key, workers=[self.address])

    def ask(self, request: messages.Request, kind: type[T], seconds: float = _MOST_SECONDS) -> T:
        try:
            answer, own_faults = messages.decode_answer(self._result(pack(request), seconds))
        except msgspec.DecodeError as error:
            raise JobLost(f"its answer is from another version of opfuzz: {error}") from None
        for own_fault in own_faults:
            self.on_own_fault(own_fault)
        if isinstance(answer, messages.Failed):
            raise (InputError if answer.bad_input else JobLost)(answer.message)
        assert isinstance(answer, kind)
        return answer

    def _result(self, packed: bytes, seconds: float) -> bytes:
        # By turns, as the clock runs on while this machine is suspended.
        task, answer, turns_left = None, None, seconds / _POLL_SECONDS
        while not self.aborted and not self.broken:
            try:
                if answer is None:
                    task = self._submit(JobServer.serve, self._server, packed)
                    answer = self._fetch(task)
                return bytes(answer.result(_POLL_SECONDS))
            except TimeoutError:
                if (turns_left := turns_left - 1) <= 0:
                    self.broken = f"it gave no answer in {seconds:.0f} s"
            except (CancelledError, asyncio.CancelledError) as error:
                self.broken = f"Dask cancelled its task ({getattr(error, 'reason', 'no reason')})"
            except Exception as error:  # Dask's own, or any that the task raised
                self.broken = self.broken or f"{type(error).__name__}: {error}".partition("\n")[0]
        if task is not None:
            task.release()  # which ends the fetch
        raise Aborted if self.aborted else JobLost(self.broken)

    def _fetch(self, task: Any) -> Future[bytes]:
        """Fetches a task's result with no timeout, since Dask's would cancel other transfers."""
        transfer = self._client.gather(task, asynchronous=True)
        return asyncio.run_coroutine_threadsafe(transfer, self._client.loop.asyncio_loop)

    def close(self) -> None:
        self.aborted = True
        self._server.release()


# A library that is sent along makes for one large task.
warnings.filterwarnings("ignore", "Sending large graph")
