"""Judges the failures in a log by the oracles that judge a campaign's outcomes."""

import importlib.metadata
import re

from msgspec.structs import replace

from opfuzz._workflows.ingest.result import IngestResult
from optriage.base.text import shorten
from optriage.case.model import Case
from optriage.environment.devices import DeviceProfile, profile_of
from optriage.evidence.cryptic_rules import Rules
from optriage.evidence.error_messages import gist, is_out_of_memory
from optriage.evidence.outcome import NO_DETECTORS
from optriage.finding.model import UNKNOWN, Environment, Finding
from optriage.logs.failures import Failure, read_failures
from optriage.oracle.judging import judge
from optriage.oracle.signature import signature
from optriage.store.writer import Writer


def finding_in(
    failure: Failure, rules: Rules, ran_on: DeviceProfile | None = None
) -> Finding | None:
    """Judges a log's failure. `ran_on` is the device, where more is known than the log says."""
    if not failure.from_operator:
        return None
    # In a log these are more likely the program's own slips than an operator's.
    muted = ["python-internals"]
    if not failure.outcome.message.startswith(("Runtime", "NotImpl")):
        muted.append("says-nothing")
    rules = replace(rules, mute_rules=(*rules.mute_rules, *muted))
    device = ran_on.name if ran_on and ran_on.torch_device == failure.device else failure.device
    finding = judge(
        (Case(failure.operator, {}),), device, NO_DETECTORS, failure.outcome, rules
    ).finding
    return finding and replace(finding, log=failure.excerpt)


def why_no_bug(message: str) -> str:
    if is_out_of_memory(message):
        return "a lack of memory, which is no operator's bug"
    return f'a clear error: "{shorten(gist(message) or message, 120)}"'


def _environment(text: str) -> Environment:
    """Reads the environment from the output of torch.utils.collect_env, if the log has it."""
    torch, python = (
        re.search(rf"{name} version: (\d[\w.+]*)", text) for name in ("PyTorch", "Python")
    )
    versions = torch[1] if torch else UNKNOWN, "", python[1] if python else UNKNOWN
    return Environment(*versions, UNKNOWN, UNKNOWN, importlib.metadata.version("opfuzz"))


def ingest_log(
    text: str, store: Writer, rules: Rules, ran_on: DeviceProfile | None = None
) -> IngestResult:
    failures = read_failures(text)
    if ran_on is None and "cudasim: " in text:  # its asserts and errors are in a GPU's own words
        ran_on = profile_of("cudasim")
    findings: dict[str, Finding] = {}
    for finding in filter(None, (finding_in(failure, rules, ran_on) for failure in failures)):
        findings.setdefault(signature(finding), finding)
    if findings:
        environment = _environment(text)
        return IngestResult(
            tuple(store.record(f, environment, store.operator) for f in findings.values())
        )
    if not failures:
        return IngestResult(note="it shows no failure that opfuzz can read")
    last = failures[-1].outcome
    message = "out of memory" if last.ending == "died" else last.message
    return IngestResult(note=f"it shows only {why_no_bug(message)}")
