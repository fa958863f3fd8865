"""Findings as they are stored and printed: in format 1, where an outcome is one flat object."""

from typing import Any

from optriage.base.errors import InputError
from optriage.case.codec import from_json, to_json, to_plain
from optriage.case.validity import problem_with
from optriage.evidence.outcome import Access, Blame, Death, DeviceState, Growth, Traces
from optriage.finding.model import CRASH_KINDS, Finding, problem_with_finding

# The fields of these observations lie in the outcome itself, and each of the others under a key.
_SPREAD = (Death, Access, DeviceState, Traces, Blame, Growth)
_KEYS = {
    "DeviceReport": "report",
    "RefusedLaunch": "refused_launch",
    "Reference": "reference",
    "Flaw": "flaw",
    "Difference": "difference",
    "Contrast": "contrast",
}
# For a finding that was stored without its check, by its flaw or what it was compared `against`.
_CHECKS = {
    "outside-storage": "storage",
    "stray-read": "margins",
    "stray-write": "margins",
    "changed-input": "inputs",
    "function": "reference",
}


def finding_to_plain(finding: Finding) -> dict[str, Any]:
    plain: dict[str, Any] = to_plain(finding)
    flat = plain["outcome"]
    for seen in flat.pop("observations", ()):
        kind, _ = seen.pop("type"), seen.pop("check", None)
        flat |= {_KEYS[kind]: seen} if kind in _KEYS else seen
    if "reference" in flat:
        flat["reference"]["against"] = "function" if "function" in flat["reference"] else "cpu"
    if difference := flat.pop("difference", None):
        contrast = finding.outcome.contrast
        if (contrast.fault if contrast else finding.check) not in ("cpu", "reference"):
            flat["reference"] = {"against": finding.check}
        flat["reference"]["difference"] = difference
    return plain


def finding_to_json(finding: Finding) -> str:
    return to_json(finding_to_plain(finding))


def finding_from_json(text: str) -> Finding:
    """Reads and checks one. A database may come from anyone, and its names end up in scripts."""
    finding = from_json(text, Finding, _with_observations)
    problems = problem_with_finding(finding), *map(problem_with, finding.cases)
    for problem in filter(None, problems):
        raise InputError(f"the database holds a malformed finding: {problem}")
    return finding


def _with_observations(plain: dict[str, Any]) -> dict[str, Any]:
    flat = plain["outcome"]
    if "check" not in plain:
        plain["check"] = _check_behind(plain["kind"], flat)
    if reference := flat.get("reference"):
        flat["difference"] = reference.pop("difference", None)
        if reference["against"] not in ("cpu", "function"):
            del flat["reference"]
    seen = [flat[key] | {"type": kind} for kind, key in _KEYS.items() if flat.get(key)]
    for kind in _SPREAD:
        if fields := {name: flat[name] for name in kind.__struct_encode_fields__ if name in flat}:
            seen.append(fields | {"type": kind.__name__})
    flat["observations"] = [one | {"check": plain["check"]} for one in seen]
    return plain


def _check_behind(kind: str, flat: dict[str, Any]) -> str:
    if kind in ("hang", "leak", "internal-assert", "cryptic-error"):
        return kind
    if flat.get("report", {}).get("tool", "AddressSanitizer") != "AddressSanitizer":
        return "device-fault"
    if flaw := flat.get("flaw"):
        return str(_CHECKS.get(flaw["what"], flaw["what"]))
    if kind in CRASH_KINDS:
        return "device-fault" if flat.get("poisoned") else "crash"
    return str(_CHECKS.get(against := flat["reference"]["against"], against))
