"""A thread for each of a campaign's jobs, and the ways in which they stop."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from opfuzz._jobs.job import Aborted, Job, JobLost
from opfuzz._launch.worker_process import stop_signals


class JobThreads:
    def __init__(self, work: Callable[[Job], bool], note: Callable[[str], None]) -> None:
        """Prepares threads that each call `work` with their job until it returns False."""
        self._work, self._note = work, note
        self._threads: dict[Job, threading.Thread] = {}
        self.stopping = self.interrupted = False  # no Event: a signal handler could deadlock on it
        self.failure: BaseException | None = None
        self.last_loss: JobLost | None = None

    def __len__(self) -> int:
        return len(self._threads)

    def start(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            self._threads[job] = threading.Thread(target=self._run, args=[job])
            self._threads[job].start()

    def wait(self, seconds: float) -> bool:
        """Waits that long, or until a thread ends. False if none was left."""
        self._threads = {job: thread for job, thread in self._threads.items() if thread.is_alive()}
        for thread in islice(self._threads.values(), 1):
            thread.join(seconds)
        return bool(self._threads)

    def _run(self, job: Job) -> None:
        try:
            while not self.stopping and self._work(job):
                pass
        except Aborted:
            pass
        except JobLost as loss:
            self.last_loss = loss
            job.close()
            self._note(f"Lost {job.name}: {loss}")
        except BaseException as error:
            self._stop(error)

    def _stop(self, failure: BaseException | None = None) -> None:
        self.stopping, self.failure = True, self.failure or failure
        for job in list(self._threads):
            job.abort()

    def stop_and_join(self, failure: BaseException | None) -> None:
        self._stop(failure)
        for thread in self._threads.values():
            thread.join()

    @contextlib.contextmanager
    def interruptible(self) -> Iterator[None]:
        """Has Ctrl-C and its kin stop the threads, in place of raising."""

        def interrupt(*_: object) -> None:
            self.interrupted = True
            self._stop()

        earlier = {number: signal.signal(number, interrupt) for number in stop_signals()}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)
