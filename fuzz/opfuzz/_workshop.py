"""Workers for the commands that run cases outside a campaign, each started when first needed."""

import contextlib
import shlex
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from opfuzz._build import describe_build
from opfuzz._campaign.backlog import Backlog
from opfuzz._campaign.job import Job
from opfuzz._campaign.local_job import lone_job
from opfuzz._catalog import Catalog
from opfuzz._examples import stored_examples, with_examples
from opfuzz._protocol import OwnFault
from opfuzz._references import with_references_tied_from
from optriage._case import Case
from optriage._cryptic import Rules
from optriage._devices import SHIPPED_LOADS
from optriage._errors import CannotFuzz, InputError
from optriage._loads import as_flags
from optriage._recheck import missing_target
from optriage._sight import Needs, needs_of, why_blind
from optriage._store.records import StoredFinding
from optriage._store.writer import Writer
from optriage._tree import total_elements

_MOST_USUAL_ELEMENTS = 1 << 22  # only a run with --large makes more


def is_large(case: Case) -> bool:
    return total_elements(case) > _MOST_USUAL_ELEMENTS


class Bench(NamedTuple):
    catalog: Catalog
    job: Job
    backlog: Backlog


class Workshop(contextlib.ExitStack):
    def __init__(
        self, store: Writer, loads: tuple[str, ...], rules: Rules, say: Callable[[str], None]
    ) -> None:
        super().__init__()
        self.store, self.rules, self._say = store, rules, say
        self.loads = with_references_tied_from(store, loads)
        self._benches: dict[object, Bench | CannotFuzz] = {}

    def bench(self, device: str, large: bool = False, more_loads: tuple[str, ...] = ()) -> Bench:
        """Raises CannotFuzz where the device is not at hand."""
        loads = tuple(dict.fromkeys(self.loads + more_loads))
        key = device, large, loads
        if key not in self._benches:
            try:
                build = describe_build(loads, device, say=self._say)
                catalog = Catalog(with_examples(build, stored_examples(self.store, build)))
                started = lone_job(catalog, device, self._complain, rules=self.rules, large=large)
                job, _ = self.enter_context(started)
                self._benches[key] = Bench(
                    catalog, job, Backlog(self.store, catalog, self._complain)
                )
            except CannotFuzz as error:
                self._benches[key] = error
        if isinstance(bench := self._benches[key], CannotFuzz):
            raise bench
        return bench

    def bench_for(self, stored: StoredFinding) -> Bench:
        """Raises InputError where the operator is missing, and CannotFuzz where the device is."""
        finding = stored.finding
        # A database is data: what it names is never loaded unasked.
        used = self.store.environment(stored.environment).loads
        loads = (
            load for load in used if load not in self.loads and Path(load).name not in SHIPPED_LOADS
        )
        flags = shlex.join(as_flags(loads))
        hint = f"; it was found with {flags}" * bool(flags)
        try:
            bench = self.bench(finding.device_type, any(map(is_large, finding.cases)))
        except CannotFuzz as error:
            raise CannotFuzz(f"{error}{hint}") from None
        if finding.case.operator not in bench.catalog.operators:
            raise InputError(f"this torch has no operator {finding.case.operator}{hint}")
        reference = Needs(reference=needs_of(finding).reference)
        missing = missing_target(finding, self.store.operator, self.loads)
        if missing := missing or why_blind(reference, bench.job.sight):
            raise InputError(f"{missing}{hint}")
        return bench

    def finish_triage(self, seconds: float) -> float:
        """Returns the time that it took. A later `opfuzz run` takes up whatever is left."""
        started = time.monotonic()
        for bench in self._benches.values():
            if isinstance(bench, Bench):
                bench.backlog.work_off(bench.job, started + seconds - time.monotonic())
        return time.monotonic() - started

    def _complain(self, error: OwnFault) -> None:
        self._say(f"opfuzz failed: {error.logged()}")
