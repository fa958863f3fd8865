"""A bucket as a test: one that contains the fault, and one to add with its fix."""

import re

from optriage._assertion import MARKER
from optriage._case import is_plainly_laid_out
from optriage._checking_scripts import checking_statements, maybe_copied, waiting_statements
from optriage._describe import sentence
from optriage._export.dossier import Dossier
from optriage._facts import conflict_in
from optriage._finding import Finding
from optriage._messages import gist
from optriage._schema import base_name
from optriage._script import (
    comment,
    device_statements,
    earlier_statements,
    is_asserted,
    readiness_statements,
    replay_flags,
)
from optriage._source import LINE_WIDTH, CallWriter
from optriage._text import indented
from optriage._tree import tensors

_QUOTED_CHARACTERS = 60
_COMMENT_WIDTH = LINE_WIDTH - 8
_REJECTIONS = "(RuntimeError, IndexError, ValueError, TypeError)"


def _test_name(dossier: Dossier) -> str:
    finding, cause = dossier.finding, dossier.bucket.cause
    operator = base_name(finding.case.operator).partition("::")[2]
    what = finding.kind if cause in (None, "unknown") else cause
    return re.sub(r"[^a-zA-Z0-9]+", "_", f"test {operator} {what} {dossier.bucket.id[:6]}")


def _pattern(text: str) -> str:
    """Matches its start, whatever the numbers in it."""
    parts = re.split(r"0x[0-9a-f]+|\d+", text[:_QUOTED_CHARACTERS])
    return r"\w+".join(re.escape(part).replace("\\ ", " ") for part in parts)


def _unfixed(finding: Finding) -> str:
    """A pattern for errors and reports that are no fix."""
    outcome, patterns = finding.outcome, [MARKER]
    if outcome.ending == "raised" and finding.kind not in ("internal-assert", "mismatch", "leak"):
        patterns.append(_pattern(gist(outcome.message)) or r"\A\s*\Z")
    if outcome.report:
        patterns.append(_pattern(outcome.report.text))
    patterns.append(finding.profile.error_prefix)
    return "|".join(dict.fromkeys(filter(None, patterns)))


def _guarded_call(finding: Finding, failing: list[str]) -> list[str]:
    if finding.mismatch == "rejects":  # only accepting it is a fix
        return failing
    return [
        "try:",
        *indented(failing),
        *["except AssertionError:", "    raise"] * is_asserted(finding),
        "except Exception as error:  # a clear rejection is a fix",
        "    if re.search(UNFIXED, str(error)):",
        "        raise",
    ]


def pytest_text(dossier: Dossier) -> str:
    finding, parts = dossier.finding, dossier.script_parts
    command = ["sys.executable"]
    if dossier.form == "opfuzz" or finding.profile.simulated:
        flags = replay_flags(finding, dossier.environment.loads)
        command += map(repr, ["-m", "opfuzz", "replay", *flags])
    else:
        command += map(repr, ["-X", "faulthandler"])
    ready = readiness_statements(finding, dossier.store.operator(finding.case.operator))
    body = [*parts.imports, *parts.loads, *ready, *parts.setup]
    body += [*_guarded_call(finding, parts.failing), "print('survived')"]
    printed = ["assert not re.search(UNFIXED, output), output"] * bool(finding.outcome.report)
    passed = "run.returncode == 0"
    if finding.profile.simulated and finding.outcome.died_in_host_code:
        passed = f"({passed} or 'kernels were skipped' in output)"
    test = [
        "# In a process of its own, so that a crash fails this test and no other.",
        f"command = [{', '.join(command)}, __file__]",
        "run = subprocess.run(command, capture_output=True, errors='replace', timeout=600)",
        "output = run.stdout + run.stderr",
        f"assert {passed} and 'survived' in run.stdout, output",
        *printed,
    ]
    lines = [
        *(line for fact in [*dossier.facts[:2], *dossier.provenance] for line in comment(fact)),
        *("import re", "import subprocess", "import sys", ""),
        f"UNFIXED = {_unfixed(finding)!r}",
        *("", "", "def call():", *indented(body)),
        *("", "", f"def {_test_name(dossier)}():", *indented(test)),
        *("", "", "if __name__ == '__main__':", "    call()"),
    ]
    return "\n".join(lines)


def _comparison(dossier: Dossier) -> list[str] | None:
    """Where the call is valid, so that a fix has to make it work."""
    finding = dossier.finding
    case, reference, device = finding.case, finding.outcome.reference, finding.torch_device
    operator, dense = dossier.store.operator(case.operator), [t for _, t in tensors(case)]
    unexplained = dossier.bucket.cause in (None, "unknown")
    on_cpu_too = device != "cpu" and reference and reference.error is None
    wrong = finding.outcome.difference or finding.kind == "leak"
    if wrong or (finding.outcome.flaw and (unexplained or on_cpu_too)):
        return checking_statements(finding, operator)
    if dossier.bucket.cause == "dtype" and finding.kind != "mismatch":
        return None  # a device may refuse a dtype
    if on_cpu_too and not any(tensor.device for tensor in dense):
        writer, parameter = CallWriter(case, operator, None), "device"
        runs = f"run({device!r})", "run('cpu')"
    elif dossier.bucket.cause == "layout" and not all(map(is_plainly_laid_out, dense)):
        writer, parameter = CallWriter(case, operator, device, finish=maybe_copied), "prepare"
        runs = "run(lambda t: t)", "run(lambda t: t.new_empty(t.shape).copy_(t))"
    else:
        return None
    return [
        f"def run({parameter}):",
        *indented([*writer.statements("result = "), "return result"]),
        f"actual, expected = {', '.join(runs)}",
        "torch.testing.assert_close(actual, expected, equal_nan=True, check_device=False)",
    ]


def _expected_error(finding: Finding) -> tuple[str, list[str]]:
    """A pattern, and any advice on it."""
    reference = finding.outcome.reference
    if finding.mismatch == "facts" and (found := conflict_in(finding)):
        words = [*map(re.escape, found.words.split()), str(found.true)]
        return "(?i)" + r"\W+".join(words) + r"\b", []
    if finding.mismatch == "accepts" and reference and reference.error:
        return _pattern(gist(reference.error)), ["# As on the CPU."]
    advice = "# Any clear error passes. Put the words of the new check here."
    return rf"(?s)\A(?!.*(?:{_unfixed(finding)}))", [advice]


def _rejection(dossier: Dossier) -> list[str]:
    finding, cause = dossier.finding, dossier.cause
    operator = dossier.store.operator(finding.case.operator)
    pattern, advice = _expected_error(finding)
    call = CallWriter(finding.case, operator, finding.torch_device).statements()
    lines = [*advice, f"expected = {pattern!r}"]
    lines.append(f"with self.assertRaisesRegex({_REJECTIONS}, expected):")
    lines += indented(call + waiting_statements(finding))
    if cause and cause.mended and cause.name != "unknown":
        lines += comment(cause.sentence, _COMMENT_WIDTH)
        lines += CallWriter(cause.mended, operator, finding.torch_device).statements()
    return lines


def unittest_text(dossier: Dossier) -> str:
    finding, parts = dossier.finding, dossier.script_parts
    imports = [line for line in parts.imports if line not in ("import torch", "import re, torch")]
    comparison = _comparison(dossier)
    where = ", on a simulated GPU" * finding.profile.simulated
    body = [
        *comment(f"Before the fix{where}: {sentence(finding)}", _COMMENT_WIDTH),
        *(line for line in imports if "faulthandler" not in line),
        *parts.loads,
        *device_statements(finding),
        *earlier_statements(finding, dossier.store.operator),
        *(comparison or _rejection(dossier)),
    ]
    return "\n".join([f"def {_test_name(dossier)}(self):", *indented(body)])
