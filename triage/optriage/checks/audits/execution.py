"""Holds that a result does not depend on how the call is run."""

from typing import ClassVar

from optriage.base.text import indented
from optriage.case.schema import Operator
from optriage.checks.base.audit_check import (
    AuditCheck,
    AuditRule,
    Sides,
    assertion,
    difference_in,
    relation_in,
)
from optriage.checks.base.call_script import CallScript
from optriage.checks.base.check import Failing
from optriage.finding.model import Finding

THREADS = 4
_RACE_TRIES = 200
_MODE = [
    "from torch.utils._python_dispatch import TorchDispatchMode",
    "class PassingMode(TorchDispatchMode):",
    "    def __torch_dispatch__(self, func, types, args=(), kwargs=None):",
    "        return func(*args, **(kwargs or {}))",
]
_AT_LEVEL = [
    "def run(**variables):  # torch picks its SIMD level once for each process",
    "    with tempfile.NamedTemporaryFile() as file:",
    "        command = [sys.executable, '-c', program, file.name]",
    "        subprocess.run(command, env=os.environ | variables, check=True)",
    "        return torch.load(file.name)",
]


class Execution(AuditCheck):
    rules: ClassVar = {
        "repeat": AuditRule("a repeat differs", "the second time", "the first"),
        "threads": AuditRule("threads change the result", f"with {THREADS} threads", "with one"),
        "simd": AuditRule(
            "SIMD levels differ", "with SIMD kernels", "with ATEN_CPU_CAPABILITY=default"
        ),
        "mkldnn": AuditRule("mkldnn changes the result", "with mkldnn", "without it"),
        "dispatch-mode": AuditRule(
            "a dispatch mode changes the result",
            "under a dispatch mode that passes everything on",
            "without a mode",
        ),
    }

    def both_sides(self, finding: Finding, script: CallScript) -> Sides:
        setup = [*script.definitions(), *script.function(difference_in(finding).product)]
        call = f"call({script.listed()})"
        actual, expected = f"actual = {call}", f"expected = {call}"
        match relation_in(finding).name:
            case "mkldnn":
                off = "with torch.backends.mkldnn.flags(enabled=False):"
                return Sides(setup, [actual], [off, *indented([expected])])
            case "dispatch-mode":
                return Sides([*setup, *_MODE], ["with PassingMode():", f"    {actual}"], [expected])
            case "threads":
                shared = [f"torch.set_num_threads({THREADS})", actual]
                return Sides(setup, shared, ["torch.set_num_threads(1)", expected])
            case "simd":
                lines = [*setup, f"torch.save({call}, sys.argv[1])"]
                program = ["program = '\\n'.join([", "    'import sys', *preamble,"]
                program += [*(f"    {line!r}," for line in lines), "])"]
                return Sides(
                    [*program, *_AT_LEVEL],
                    ["actual = run()"],
                    ["expected = run(ATEN_CPU_CAPABILITY='default')"],
                    ("os", "subprocess", "sys", "tempfile"),
                )
        return Sides(setup, [actual], [expected])

    def script(self, finding: Finding, operator: Operator, call: list[str]) -> Failing:
        difference, name = difference_in(finding), relation_in(finding).name
        if name != "threads":
            return super().script(finding, operator, call)._replace(has_subprocess=name == "simd")
        sides = self.both_sides(finding, CallScript(finding.case, operator, "cpu"))
        tried = [*sides.expected, *sides.actual, *assertion(difference)]
        loop = f"for _ in range({_RACE_TRIES}):  # a race needs luck"
        return Failing([*sides.setup, loop, *indented(tried)])
