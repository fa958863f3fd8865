"""Holds that a call keeps no more memory on every repeat."""

from optriage.base.text import count, indented
from optriage.case.schema import Operator
from optriage.case.source import CallWriter
from optriage.checks.base.check import (
    Check,
    Evidence,
    Failing,
    Site,
    message_site,
    operator_site,
    quoted,
    titled,
)
from optriage.evidence.error_messages import error_site
from optriage.finding.model import Finding, Kind
from optriage.finding.visibility import Needs

# Repeats between two measurements. Together they outlast a cache of 1,024 entries.
ROUNDS = (4, 8, 16, 32, 64, 128, 256, 512, 1024)
LEAST_LEAK_BYTES = 8
MOST_GROWTH_BYTES = 64 << 20  # more is proof enough

_SCRIPT_REPEATS = 1000
_VIEWS = "arguments that are views"
# The worker runs this very text.
HEAP_METER = """\
libc = ctypes.PyDLL(None)
on_mac = hasattr(libc, "mstats")
class Heap(ctypes.Structure):
    _fields_ = [("n", (ctypes.c_size_t if on_mac else ctypes.c_uint) * 10)]
meter = libc.mstats if on_mac else libc.mallinfo
meter.restype = Heap

def heap_bytes():  # allocated and not yet freed
    n = meter().n
    return n[2] if on_mac else n[4] + n[7]
"""


class Leak(Check):
    def judge(self, evidence: Evidence) -> Kind | None:
        outcome = evidence.outcome
        # The kernels that a borrowed operator calls answer for their leaks when called themselves.
        return "leak" if outcome.growth and not outcome.device.borrowed else None

    def rule(self, finding: Finding) -> str:
        return "after-error" if finding.outcome.ending == "raised" else "growth"

    def site(self, finding: Finding) -> Site:
        if _is_of_views(finding):  # a backend hands views to all its kernels through shared code
            return message_site(finding, _VIEWS)
        return self.former_site(finding)

    def former_site(self, finding: Finding) -> Site:
        if finding.outcome.ending != "raised":
            return operator_site(finding)
        # What a rejection forgets to free is the same for every operator that shares it.
        return message_site(finding, error_site(finding.outcome.message, finding.case.operator))

    def needs(self, finding: Finding) -> Needs:
        return super().needs(finding)._replace(heap_meter=True)

    def title(self, finding: Finding) -> str:
        return f"leak for {_VIEWS}" if _is_of_views(finding) else titled("leak", finding)

    def sentence(self, finding: Finding) -> str:
        said = f"Leaks about {count(_leaked(finding), 'byte')} on every call"
        if finding.outcome.ending == "raised":
            said += f" that is rejected with {quoted(finding.outcome.message)}"
        return f"{said}."

    def complaint(self, finding: Finding) -> str:
        return "every call keeps more memory"

    def script(self, finding: Finding, operator: Operator, call: list[str]) -> Failing:
        leaked, imports = _leaked(finding), ["ctypes", "gc"]
        meter = finding.profile.memory_meter and f" + {finding.profile.memory_meter}"
        call = CallWriter(finding.case, operator, finding.torch_device).statements()
        if finding.outcome.ending == "raised":
            call = ["with contextlib.suppress(Exception):", *indented(call)]
            imports.insert(0, "contextlib")
        repeats = max(2, min(_SCRIPT_REPEATS, MOST_GROWTH_BYTES // leaked))
        statements = [
            *HEAP_METER.split("\n"),
            *("def held():", "    gc.collect()", f"    return heap_bytes(){meter}", ""),
            "def growth():",
            "    before = held()",
            f"    for _ in range({repeats}):",
            *indented(indented(call)),
            "    return held() - before",
            "growth()  # fills any cache",
            f"assert growth() < {repeats * leaked // 4}, {self.complaint(finding)!r}",
        ]
        return Failing(statements, tuple(imports))


def _is_of_views(finding: Finding) -> bool:
    return bool(finding.outcome.growth and finding.outcome.growth.of_views)


def _leaked(finding: Finding) -> int:
    growth = finding.outcome.growth
    return growth.leaked if growth else LEAST_LEAK_BYTES
