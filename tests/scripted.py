"""A job that does what a test tells it to, and a stored catalog, for campaigns without torch."""

import time
from pathlib import Path

import msgspec

from helpers import ENVIRONMENT
from opfuzz._campaign.pool import JobPool
from opfuzz._campaign.settings import Settings
from opfuzz._campaign.supervisor import Campaign
from opfuzz._catalog.operators import Catalog
from opfuzz._catalog.scope import Scope
from opfuzz._jobs.job import Job, SliceResult
from opfuzz._protocol.device_traits import DeviceTraits
from opfuzz._protocol.messages import Build, Reply, Setup
from optriage.case.dtypes import DTYPES
from optriage.case.schema import Operator
from optriage.environment.loads import Loads
from optriage.evidence.outcome import Outcome
from optriage.finding.runner import ScriptRun, Verdict

# Each line is what describe_operator gives for one of torch's.
STORED_CATALOG = Path(__file__).with_name("catalog.jsonl")


def stored_catalog():
    operators = msgspec.json.Decoder(Operator).decode_lines(STORED_CATALOG.read_bytes())
    traits = DeviceTraits(type="cpu", own_keys=("CPU",))
    return Catalog(
        Build(ENVIRONMENT, tuple(operators), (), tuple(DTYPES), (), traits, (), (), "stored", 1)
    )


def all_return(order):
    return SliceResult(Reply(order.calls, order.calls, []), [], [], None, False, 0.001)


class ScriptedJob(Job):
    """Answers each slice with `on_slice`. Every rerun returns."""

    def __init__(self, on_slice=all_return):
        catalog = stored_catalog()
        traits, dtypes = catalog.build.traits, catalog.build.dtypes
        super().__init__(
            catalog, Setup(Loads(), "cpu", traits, dtypes, "builtin", True, None, Settings())
        )
        self._on_slice, self.orders, self.closed = on_slice, [], False

    def fuzz(self, orders, seconds):
        self.orders += (orders := list(orders))
        time.sleep(0.001)  # so that other jobs get their turns
        return [*map(self._on_slice, orders)]

    def _run(self, trial):
        return Verdict(Outcome("returned"))

    def run_script(self, script, under, other_heap):
        return ScriptRun(None, 0, "", "")

    def survey(self, cases):
        return []

    def end_survey(self):
        pass

    def abort(self):
        pass

    def close(self):
        self.closed = True


class ScriptedPool(JobPool):
    """It is the campaign's listener too, and keeps the notes."""

    def __init__(self, *jobs):
        super().__init__(print)
        self.jobs, self.notes = list(jobs), []
        self.note = self.notes.append

    def describe(self, loads, device, harness):
        return stored_catalog().build

    def start(self, catalog, settings, on_own_fault):
        return self.jobs

    def update(self, status):
        pass

    def run_campaign(self, store, patterns=(), **settings):
        catalog = stored_catalog()
        scope = Scope(catalog, patterns, catalog.to_fuzz(patterns), [])
        settings = Settings(triage_seconds=30, **settings)
        return Campaign(store, scope, settings, self, self).run(lambda job: None)
