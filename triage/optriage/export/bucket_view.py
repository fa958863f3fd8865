"""All that is known of one bucket, in the words that every form of output shares."""

from functools import cached_property
from typing import NamedTuple

from optriage.base.errors import InputError
from optriage.base.text import count, shorten
from optriage.case.source import CallWriter
from optriage.evidence.error_messages import gist
from optriage.finding.kernel_wording import site_lines
from optriage.finding.model import NO_OPERATOR, UNKNOWN, Finding, Form
from optriage.oracle.judging import sentence
from optriage.script.assemble import Script, script_parts, write_script
from optriage.shrink.minimizer import is_scriptable
from optriage.store.ranking import merits, score
from optriage.store.reader import Reader
from optriage.store.records import Bucket, StoredFinding

_SHOWN_FRAMES = 12
_SHOWN_CHANGES = 3
_FORMS = {
    "plain": "fails in plain Python",
    "guarded": "fails in plain Python, with its own guard page",
    "opfuzz": "needs `opfuzz replay`",
}


class OtherCase(NamedTuple):
    sentence: str
    call: str


class BucketView:
    def __init__(self, store: Reader, bucket: Bucket) -> None:
        self.store, self.bucket = store, bucket
        self.lead, self.reproducer = store.lead(bucket.id), store.reproducer(bucket.id)
        self.finding, self.cause = self.lead.finding, store.cause(self.lead.id)
        self.environment = store.environment(self.lead.environment)

    @property
    def operator(self) -> str:
        name = self.finding.case.operator
        return "unknown operator" if name == NO_OPERATOR else name

    @property
    def reruns(self) -> str:
        bucket = self.bucket
        if self.finding.log:
            return "from a log"
        return f"reproduced {bucket.reproduced}/{bucket.tries}" if bucket.tries else "not rerun yet"

    @property
    def facts(self) -> list[str]:
        """The fault, its cause, and what a reader needs to judge them."""
        finding, reference = self.finding, self.finding.outcome.reference
        lines = [sentence(finding), *self._cause_lines()]
        if self.source:
            lines.append(f"At {self.source}.")
        lines += self._kernel_lines()
        if earlier := len(finding.cases) - 1:
            lines.append(f"Needs {count(earlier, 'earlier call')} in the same process.")
        if finding.outcome.phase == "backward":
            lines.append("Happens in the backward pass.")
        if self.reproducer and self.reproducer.shows_when_aligned is False:
            lines.append(
                "Seen only unaligned: at torch's 64-byte alignment this case reads padding, "
                "and its result does not change."
            )
        if reference and finding.kind != "mismatch" and finding.outcome.ending == "raised":
            said = f'rejects it with "{gist(reference.error)}"' if reference.error else "accepts it"
            lines.append(f"With every argument on the CPU, torch {said}.")
        if self.bucket.expected_because:
            lines.append(f"Expected: {self.bucket.expected_because}")
        return lines + self.provenance

    @property
    def rank(self) -> str:
        """Why it stands where it does in a list."""
        reasons = "; ".join(f"{one.reason} ({one.points})" for one in merits(self.bucket))
        return f"Score {score(self.bucket)}: {reasons}."

    @property
    def provenance(self) -> list[str]:
        """The note that it is simulated, if it is."""
        if not self.finding.profile.simulated:
            return []
        if self.bucket.simulated:
            return ["Simulated: found on cudasim, and not yet seen on a real GPU."]
        return ["Simulated: this case is from cudasim. A real GPU has shown the fault too."]

    @property
    def source(self) -> str:
        """The file and line of the fault, where there was debug information."""
        outcome = self.finding.outcome
        places = outcome.report and outcome.report.at, outcome.refused_launch, *outcome.death.frames
        return next((place.source for place in places if place and place.source), "")

    def _kernel_lines(self) -> list[str]:
        outcome = self.finding.outcome
        if outcome.report and outcome.report.at:
            return site_lines(outcome.report, outcome.report.at)
        if outcome.report and outcome.access.kernel:  # as it was stored before it had a site
            thread = outcome.access.kernel.thread
            return [f"In {outcome.report.kernel}{thread and f', by {thread}'}."]
        launch = outcome.refused_launch
        return [f"It launches {launch.kernel} with {launch.text}."] if launch else []

    def _cause_lines(self) -> list[str]:
        if self.cause is None:
            return []
        lines = [f"Cause: {self.cause.name}. {self.cause.sentence}"]
        if others := [change.clause for change in self.cause.changes[1:_SHOWN_CHANGES]]:
            lines.append(f"It also passes when {', or when '.join(others)}.")
        return lines

    @property
    def form(self) -> Form:
        finding = self.finding
        if self.reproducer:
            return self.reproducer.form
        if finding.detectors.checker:
            return "opfuzz"
        if finding.argument and finding.device == "cpu":
            return "guarded"
        return "plain" if is_scriptable(finding) else "opfuzz"

    @property
    def script_state(self) -> str:
        """How far the script can be trusted."""
        if self.reproducer is None:
            return f"not minimized or run yet; `opfuzz minimize {self.bucket.id}` does both"
        if not self.reproducer.verified:
            return "minimized; did not fail when it was run"
        if self.reproducer.script != self.script:
            command = f"opfuzz minimize {self.bucket.id}"
            return f"minimized; an earlier spelling of it was run, and `{command}` runs this"
        simulated = self.finding.profile.simulated
        return f"minimized; {'fails on the simulated GPU' if simulated else _FORMS[self.form]}"

    def _runnable(self) -> Finding:
        if self.finding.log:
            raise InputError(
                f"{self.bucket.id} was read from a log, so there is no call to write; "
                "--format issue works, and `opfuzz ingest` takes the script that failed"
            )
        return self.finding

    # Both are written anew from the checked case: text in a database is never passed on as code.
    @property
    def script(self) -> str:
        loads = self.environment.loads
        return write_script(self._runnable(), self.form, self.store.operator, loads)

    @property
    def script_parts(self) -> Script:
        loads = self.environment.loads
        return script_parts(self._runnable(), self.form, self.store.operator, loads)

    @property
    def frames(self) -> list[str]:
        return [
            (frame.function or hex(frame.offset))
            + "".join(f" [{owner}]" for owner in frame.lambda_owners[:1])
            + (f"  ({frame.source or frame.library})" if frame.source or frame.library else "")
            for frame in self.finding.outcome.death.frames[:_SHOWN_FRAMES]
        ]

    @cached_property
    def other_cases(self) -> list[OtherCase]:
        """The case that has come furthest, for each operator and overrun argument."""
        best: dict[tuple[str, str], StoredFinding] = {}
        runnable = [
            stored for stored in self.store.findings(self.bucket.id) if not stored.finding.log
        ]
        for stored in sorted(runnable, key=self._progress):
            if stored.reproduced or not stored.tries:
                best[stored.finding.case.operator, stored.finding.argument] = stored
        others = (best[key].finding for key in sorted(best) if best[key].id != self.lead.id)
        return [OtherCase(sentence(other), self._call(other)) for other in others]

    def _progress(self, stored: StoredFinding) -> tuple[bool, ...]:
        return stored.id == self.lead.id, stored.confirmed, stored.step == "minimized"

    def _call(self, finding: Finding) -> str:
        operator = self.store.operator(finding.case.operator)
        return shorten(CallWriter(finding.case, operator, finding.torch_device).one_line(), 300)

    @property
    def rechecks(self) -> list[str]:
        """The latest for each version of torch, and for each GPU that has replayed it."""
        latest = {recheck.torch: recheck for recheck in self.store.rechecks(self.bucket.id)}
        said = {f"torch {torch}": (one.result, one.detail) for torch, one in latest.items()}
        replays = self.store.gpu_replays(self.bucket.id)
        said |= {f"on {one.hardware}": (one.result, one.detail) for one in replays}
        return [
            f"{where}: {result}" + (f" ({detail})" if detail else "")
            for where, (result, detail) in said.items()
        ]

    @property
    def versions(self) -> dict[str, str]:
        """A log seldom says."""
        environment = self.environment
        named = {
            "torch": environment.torch,
            "torch commit": environment.torch_commit,
            "device": self.finding.device,
            "hardware": environment.hardware or environment.cpu_capability,
            "Python": environment.python,
            "platform": environment.platform,
        }
        return {name: text for name, text in named.items() if text not in ("", UNKNOWN)}
