"""A bucket as a test: one that contains the fault, and one to add with its fix."""

import re

from optriage.base.text import indented
from optriage.case.call_text import LINE_WIDTH
from optriage.case.schema import base_name
from optriage.case.source import CallWriter
from optriage.checks import check_of
from optriage.evidence.error_messages import gist, pattern_for
from optriage.evidence.internal_asserts import MARKER
from optriage.export.bucket_view import BucketView
from optriage.finding.model import Finding
from optriage.oracle.judging import is_asserted, needs_of, sentence
from optriage.script.assemble import (
    comment,
    device_statements,
    earlier_statements,
    readiness_statements,
    replay_flags,
)

_COMMENT_WIDTH = LINE_WIDTH - 8
_REJECTIONS = "(RuntimeError, IndexError, ValueError, TypeError)"
# No kernel could make sense of a call with such a cause.
_INVALID = ("shapes disagree", "list length")


def _test_name(view: BucketView) -> str:
    finding, cause = view.finding, view.bucket.cause
    operator = base_name(finding.case.operator).partition("::")[2]
    what = finding.kind if cause in (None, "unknown") else cause
    return re.sub(r"[^a-zA-Z0-9]+", "_", f"test {operator} {what} {view.bucket.id[:6]}")


def _unfixed(finding: Finding) -> str:
    """Gives a pattern for errors and reports that are no fix."""
    outcome, patterns = finding.outcome, [MARKER]
    if outcome.ending == "raised" and finding.kind not in ("internal-assert", "mismatch", "leak"):
        patterns.append(pattern_for(gist(outcome.message)) or r"\A\s*\Z")
    if outcome.report:
        patterns.append(pattern_for(outcome.report.text))
    patterns.append(finding.profile.error_prefix)
    return "|".join(dict.fromkeys(filter(None, patterns)))


def _checked_call(view: BucketView, unfixed: str) -> list[str]:
    """Writes the call so that it may return or be rejected. `unfixed` is an expression."""
    finding, parts = view.finding, view.script_parts
    if needs_of(finding).acceptance:
        return [*parts.setup, *parts.failing]
    no_fix = ["NameError", "ImportError", *(["AssertionError"] if is_asserted(finding) else [])]
    return [
        *parts.setup,
        "try:",
        *indented(parts.failing),
        f"except ({', '.join(no_fix)}):",
        "    raise",
        "except Exception as error:  # a clear rejection is a fix",
        f"    if re.search({unfixed}, str(error)):",
        "        raise",
    ]


def _program(view: BucketView, unfixed: str) -> list[str]:
    finding, parts = view.finding, view.script_parts
    ready = readiness_statements(finding, view.store.operator(finding.case.operator))
    checked = _checked_call(view, unfixed)
    return [*parts.imports, *parts.loads, *ready, *checked, "print('survived')"]


def _needs_replay(view: BucketView) -> bool:
    return view.form == "opfuzz" or view.finding.profile.simulated


def _running(view: BucketView, file: str, unfixed: str) -> list[str]:
    """Runs the program in `file`, and asserts that all went well. Both are expressions."""
    finding, arguments = view.finding, ["-X", "faulthandler"]
    if _needs_replay(view):
        arguments = ["-m", "opfuzz", "replay", *replay_flags(finding, view.environment.loads)]
    passed = "run.returncode == 0"
    if finding.profile.simulated and finding.outcome.died_in_host_code:
        passed = f"({passed} or 'kernels were skipped' in output)"
    elif finding.detectors.setting == "reserved":
        passed = f"({passed} or 'could not be checked: only the first' in output)"
    return [
        f"command = [sys.executable, {', '.join(map(repr, arguments))}, {file}]",
        "run = subprocess.run(command, capture_output=True, errors='replace', timeout=600)",
        "output = run.stdout + run.stderr",
        f"assert {passed} and 'survived' in run.stdout, output",
        *([f"assert not re.search({unfixed}, output), output"] if finding.outcome.report else []),
    ]


def pytest_text(view: BucketView) -> str:
    why = "# In a process of its own, so that a crash fails this test and no other."
    test = [why, *_running(view, "__file__", "UNFIXED")]
    lines = [
        *(line for fact in [*view.facts[:2], *view.provenance] for line in comment(fact)),
        *("import re", "import subprocess", "import sys", ""),
        f"UNFIXED = {_unfixed(view.finding)!r}",
        *("", "", "def call():", *indented(_program(view, "UNFIXED"))),
        *("", "", f"def {_test_name(view)}():", *indented(test)),
        *("", "", "if __name__ == '__main__':", "    call()"),
    ]
    return "\n".join(lines)


def _has_to_be_rejected(view: BucketView) -> bool:
    """Whether a test may ask for an error. Most faults can also be fixed by making it work."""
    finding, reference = view.finding, view.finding.outcome.reference
    if needs_of(finding).acceptance or finding.kind == "leak":
        return False
    if reference and reference.binding:
        return reference.error is not None
    # What the call writes may just be resized, and a result may have been padded on purpose.
    if view.bucket.cause not in _INVALID or finding.outcome.flaw or not view.cause:
        return False
    changed = {name.partition("[")[0] for name in view.cause.changes[0].arguments}
    parameters = view.store.operator(finding.case.operator).parameters
    return not any(parameter.is_out and parameter.name in changed for parameter in parameters)


def _expected_error(finding: Finding) -> tuple[str, list[str]]:
    """Gives a pattern for the error of a fixed operator, and any advice on it."""
    if pattern := check_of(finding).fixed_error(finding):
        return pattern, ["# As on the CPU."]
    advice = "# Any clear error passes. Put the words of the new check here."
    return rf"(?s)\A(?!.*(?:{_unfixed(finding)}))", [advice]


def _rejection(view: BucketView) -> list[str]:
    finding, schema = view.finding, view.store.operator
    pattern, advice = _expected_error(finding)
    call = CallWriter(finding.case, schema(finding.case.operator), finding.torch_device)
    return [
        *device_statements(finding),
        *earlier_statements(finding, schema),
        *advice,
        f"expected = {pattern!r}",
        f"with self.assertRaisesRegex({_REJECTIONS}, expected):",
        *indented(
            call.statements() + finding.profile.waiting_statements(finding.outcome.device.late)
        ),
    ]


def _under_replay(view: BucketView) -> list[str]:
    unfixed = repr(_unfixed(view.finding))
    return [
        "# Plain Python may not notice, so it runs under opfuzz's detectors.",
        "import re, subprocess, sys, tempfile",
        "lines = [",
        *indented(f"{line!r}," for line in ["import re", *_program(view, unfixed)] if line),
        "]",
        "with tempfile.NamedTemporaryFile('w', encoding='utf-8', suffix='.py') as file:",
        "    print(*lines, sep='\\n', file=file, flush=True)",
        *indented(_running(view, "file.name", unfixed)),
    ]


def _statements(view: BucketView) -> list[str]:
    finding, parts = view.finding, view.script_parts
    imports = [line for line in parts.imports if line != "import torch"]
    if _has_to_be_rejected(view):
        return [*imports, *parts.loads, *_rejection(view)]
    if _needs_replay(view):
        return _under_replay(view)
    if not needs_of(finding).acceptance:
        imports.append("import re")
    cleanup = [f"self.addCleanup({parts.cleanup})"] if parts.cleanup else []
    return [*imports, *parts.loads, *cleanup, *_checked_call(view, repr(_unfixed(finding)))]


def unittest_text(view: BucketView) -> str:
    finding, cause = view.finding, view.cause
    where = ", on a simulated GPU" if finding.profile.simulated else ""
    said = f"Before the fix{where}: {sentence(finding)}"
    said += f" {cause.sentence}" if cause and cause.name != "unknown" else ""
    body = [*comment(said, _COMMENT_WIDTH), *_statements(view)]
    return "\n".join([f"def {_test_name(view)}(self):", *indented(body)])
