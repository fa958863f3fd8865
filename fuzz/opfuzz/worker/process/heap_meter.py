"""How much of the C heap this process holds."""

import ctypes
from typing import Any

from opfuzz._native import runtime
from optriage.base.log import suppressed
from optriage.checks.leak import HEAP_METER

_meter: dict[str, Any] = {"ctypes": ctypes, "heap_bytes": int}
with suppressed(AttributeError):  # musl's allocator does not tell, which counts as 0
    exec(HEAP_METER, _meter)  # so that a script cannot measure otherwise


def heap_bytes() -> int:
    native = runtime.loaded()
    return int(_meter["heap_bytes"]() + (native.opfuzz_guarded_bytes() if native else 0))
