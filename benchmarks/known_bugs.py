"""Compares a campaign's findings with public bug reports. The fuzzer never sees these."""

import json
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from opfuzz._launch.script_runner import ScriptRunner
from optriage.case.model import Case
from optriage.evidence.internal_asserts import MARKER
from optriage.evidence.outcome import Detectors, Outcome
from optriage.finding.model import Finding, Kind
from optriage.oracle.signature import signature

STILL_FAILS = re.compile(r"SIG|internal-assert")


def _signature_of(report: dict[str, Any]) -> str:
    """What opfuzz would call the snippet's fault."""
    with tempfile.TemporaryDirectory() as scratch:
        run = ScriptRunner(Path(scratch)).run(report["snippet"], Detectors())
    if printed := re.search(r"^signature: (.*)", run.stderr, re.MULTILINE):
        return printed[1]
    case = Case(report["op"], {})
    if MARKER in run.stderr:
        line = next(line for line in run.stderr.splitlines() if MARKER in line)
        outcome = Outcome("raised", message=line)
        kind: Kind = "internal-assert"
        return signature(Finding(kind, (case,), "cpu", Detectors(), outcome, kind))
    return signature(Finding("crash", (case,), "cpu", Detectors(), Outcome("died"), "crash"))


class KnownBugs:
    def __init__(self, path: Path, cache: Path, jobs: int) -> None:
        reports = map(json.loads, path.read_text().splitlines())
        self._reports = [report for report in reports if STILL_FAILS.match(report["torch_2_13"])]
        saved = cache / "known-signatures.json"
        if not saved.exists():
            with ThreadPoolExecutor(jobs) as pool:
                saved.write_text(json.dumps(list(pool.map(_signature_of, self._reports))))
        self._signatures = json.loads(saved.read_text())

    def found_in(self, result: dict[str, Any]) -> dict[str, Any]:
        """An operator counts only under its own name, and for a crash only with a crash."""
        hit = {re.sub(r" \[[\w-]+\]$", "", key) for key in result.get("signatures", ())}
        found, same_site = set(), set()
        for report, key in zip(self._reports, self._signatures, strict=True):
            crashed = report["torch_2_13"].startswith("SIG")
            if report["op"] in result["crashing" if crashed else "failing"]:
                found.add(report["op"])
            if key in hit:
                same_site.add(report["op"])
        missed = sorted({report["op"] for report in self._reports} - found)
        figures = {"known_operators": len(found), "known_missed": missed}
        return figures | ({"known_signatures": len(same_site)} if hit else {})
