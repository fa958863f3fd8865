"""A job that a Dask worker carries out."""

import threading
from collections.abc import Iterable, Sequence

from opfuzz._catalog.operators import Catalog
from opfuzz._cluster import messages
from opfuzz._cluster.connection import Connection
from opfuzz._cluster.coverage_sync import mark, places_of
from opfuzz._jobs.job import Job, SliceResult
from opfuzz._protocol.messages import Kept, Setup, Slice
from optriage.evidence.outcome import Detectors
from optriage.finding.runner import ScriptRun, Trial, Verdict

# Long enough to outweigh Dask's round trip, and all that is lost with a worker.
_TASK_SECONDS = 2.0
_FEWEST_SLICES, _MOST_SLICES = 6, 32


class SharedCoverage:
    """The supervisor's map, and the order in which jobs have added to it."""

    def __init__(self, blocks: int) -> None:
        self.seen = bytearray(blocks)
        self._log = bytearray()
        self._lock = threading.Lock()

    def add(self, places: bytes) -> None:
        with self._lock:
            news = b"".join(
                places[4 * number : 4 * number + 4]
                for number, place in enumerate(memoryview(places).cast("I"))
                if not self.seen[place]
            )
            mark([self.seen], news)
            self._log += news

    def since(self, position: int | None) -> tuple[bytes, int]:
        """Returns the blocks seen since `position`, or all without one, and the new position."""
        with self._lock:
            places = places_of(bytes(self.seen)) if position is None else self._log[position:]
            return bytes(places), len(self._log)


class RemoteJob(Job):
    def __init__(
        self, catalog: Catalog, setup: Setup, connection: Connection, coverage: SharedCoverage
    ) -> None:
        super().__init__(catalog, setup)
        self._connection, self._coverage = connection, coverage
        self._position: int | None = None

    @property
    def name(self) -> str:
        return f"the job on {self._connection.address}"

    def slices_per_turn(self, operators: int) -> int:
        return min(max(_FEWEST_SLICES, operators), _MOST_SLICES)

    def fuzz(self, orders: Iterable[Slice], seconds: float) -> list[SliceResult]:
        new_blocks, self._position = self._coverage.since(self._position)
        request = messages.Fuzz(list(orders), min(seconds, _TASK_SECONDS), new_blocks)
        answer = self._connection.ask(request, messages.Fuzzed, self.setup.patience_seconds * 4)
        self._coverage.add(answer.new_blocks)
        return answer.results

    def _run(self, trial: Trial) -> Verdict:
        return self._connection.ask(messages.RunTrial(trial), messages.RanTrial).verdict

    def run_script(self, script: str, under: Detectors | None, other_heap: bool) -> ScriptRun:
        request = messages.RunScript(script, under, other_heap)
        return self._connection.ask(request, messages.RanScript).run

    def survey(self, cases: Sequence[bytes]) -> list[Kept]:
        return self._connection.ask(messages.Survey(list(cases)), messages.Surveyed).results

    def end_survey(self) -> None:
        self._connection.ask(messages.Survey(None), messages.Surveyed)

    def abort(self) -> None:
        self._connection.aborted = True

    def close(self) -> None:
        self._connection.close()
