"""A smoke as SARIF 2.1.0, for code scanning."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import quote

from optriage.base.text import printable_lines
from optriage.export.job_summary import bucket_markdown
from optriage.finding.model import KINDS
from optriage.smoke.result import CheckedEntry, SmokeBucket, SmokeResult, UncheckedBucket

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_FINGERPRINT = "primaryLocationLineHash"  # the only one by which GitHub tells alerts apart
_STALE, _UNCHECKED = "stale-baseline-entry", "unchecked-bucket"
_RULES = {
    "memory": "An operator touches memory that is not its own, or was never written",
    "crash": "An operator ends the process",
    "wrong-result": "An operator gives a wrong result",
    "hang": "An operator never returns",
    "leak": "An operator keeps more memory on every call",
    "internal-assert": "An argument trips an internal assert",
    "mismatch": "A device and the CPU disagree about a call",
    "cryptic-error": "An error does not say what is wrong",
    _STALE: "A baseline entry no longer fails",
    _UNCHECKED: "A known bucket cannot be checked on this machine",
}


def _plain(text: str) -> str:
    """Escapes brackets, since SARIF reads `[a](b)` as a link even in plain text."""
    return printable_lines(text).replace("](", "] (")


def _location(file: str, line: int, root: Path) -> dict[str, Any]:
    path = Path(file).absolute()
    uri = quote(path.relative_to(root).as_posix()) if path.is_relative_to(root) else path.as_uri()
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": line}}}


def _failure(bucket: SmokeBucket, baseline: str, root: Path) -> dict[str, Any]:
    file, _, line = bucket.source.rpartition(":")
    # Code scanning drops a result with no place, so one without debug information gets the file
    # that it is missing from.
    place = (file, int(line)) if file and line.isdecimal() else (baseline, 1)
    logical = {"logicalLocations": [{"fullyQualifiedName": bucket.operator, "kind": "function"}]}
    return {
        "ruleId": bucket.kind,
        "level": "error",
        "message": {"text": _plain(bucket.text), "markdown": bucket_markdown(bucket)},
        "locations": [_location(*place, root) | logical],
        "partialFingerprints": {_FINGERPRINT: bucket.id},
    }


def _stale(entry: CheckedEntry, baseline: str, root: Path) -> dict[str, Any]:
    return {
        "ruleId": _STALE,
        "level": "note",
        "message": {"text": _plain(entry.sentence)},
        "locations": [_location(baseline, entry.line, root)],
        "partialFingerprints": {_FINGERPRINT: entry.id},
    }


def _unchecked(bucket: UncheckedBucket, baseline: str, root: Path) -> dict[str, Any]:
    """Makes an alert for a bucket that could not be checked, which would otherwise look fixed."""
    return {
        "ruleId": _UNCHECKED,
        "level": "warning",
        "message": {"text": _plain(bucket.sentence)},
        "locations": [_location(baseline, 1, root)],
        "partialFingerprints": {_FINGERPRINT: bucket.id},
    }


def sarif_text(result: SmokeResult, root: Path) -> str:
    """Files under `root` are named relative to it."""
    results = [_failure(bucket, result.baseline, root) for bucket in result.with_standing("new")]
    results += [_unchecked(bucket, result.baseline, root) for bucket in result.unchecked]
    if not result.updated:
        results += [_stale(entry, result.baseline, root) for entry in result.in_state("stale")]
    texts = ("shortDescription", "fullDescription", "help")
    rules = [
        {"id": n, **{key: {"text": _RULES[n]} for key in texts}}
        for n in (*KINDS, _STALE, _UNCHECKED)
    ]
    errors = [{"level": "error", "message": {"text": _plain(e)}} for e in [result.error] if e]
    unchecked = [entry.sentence for entry in result.in_state("unchecked")]
    unchecked += [bucket.sentence for bucket in result.unchecked]
    unchecked += [f"{one.name} is untested: {one.why_untested}." for one in result.untested]
    notes = errors + [{"level": "warning", "message": {"text": _plain(u)}} for u in unchecked]
    run = {
        "tool": {"driver": {"name": "opfuzz", "version": result.opfuzz, "rules": rules}},
        "invocations": [{"executionSuccessful": not errors, "toolExecutionNotifications": notes}],
    }
    # An empty list says that all is well, and would close the alerts of earlier runs.
    reported = {"results": results} if results or not errors else {}
    log = {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run | reported]}
    return json.dumps(log, indent=2) + "\n"
