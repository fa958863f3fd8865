"""What counts as a leak, and the part of a script that shows one."""

from optriage.base.text import indented
from optriage.case.schema import Operator
from optriage.case.source import CallWriter
from optriage.finding.model import Finding

# Repeats between two measurements. Together they outlast a cache of 1,024 entries.
ROUNDS = (4, 8, 16, 32, 64, 128, 256, 512, 1024)
LEAST_LEAK_BYTES = 8
MOST_GROWTH_BYTES = 64 << 20  # more is proof enough
_COMPLAINT = "every call keeps more memory"

_SCRIPT_REPEATS = 1000
_HELPER = '''\
def held():
    """Bytes that are allocated and not yet freed."""
    gc.collect()
    libc = ctypes.CDLL(None)
    on_mac = hasattr(libc, "mstats")
    class Heap(ctypes.Structure):
        _fields_ = [("n", (ctypes.c_size_t if on_mac else ctypes.c_uint) * 10)]
    meter = libc.mstats if on_mac else libc.mallinfo
    meter.restype = Heap
    n = meter().n
    return (n[2] if on_mac else n[4] + n[7]){on_device}
'''


def leak_statements(finding: Finding, operator: Operator) -> list[str]:
    device, leaked = finding.torch_device, finding.outcome.leaked
    meter = finding.profile.memory_meter and f" + {finding.profile.memory_meter}"
    call = CallWriter(finding.case, operator, device).statements()
    if finding.outcome.ending == "raised":
        call = ["with contextlib.suppress(Exception):", *indented(call)]
    repeats = max(2, min(_SCRIPT_REPEATS, MOST_GROWTH_BYTES // leaked))
    return [
        *_HELPER.format(on_device=meter).split("\n"),
        "def growth():",
        "    before = held()",
        f"    for _ in range({repeats}):",
        *(f"        {line}" for line in call),
        "    return held() - before",
        "growth()  # fills any cache",
        f"assert growth() < {repeats * leaked // 4}, {_COMPLAINT!r}",
    ]
