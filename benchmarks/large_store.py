"""Times `list` and `report` on a database of made-up buckets.

python benchmarks/large_store.py
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from optriage.case.model import Case, Tensor
from optriage.case.schema import Operator, Parameter, Type
from optriage.evidence.outcome import Access, Death, Detectors, Frame, Outcome, Overrun
from optriage.finding.cause import Cause, Change
from optriage.finding.model import Environment, Finding, Reruns
from optriage.store.records import StoredReproducer
from optriage.store.writer import Writer

_ENVIRONMENT = Environment("2.13.0", "", "3.11", "Linux", "AVX2", "0.1")
_NAMES = ("self", "weight", "bias")
_CASES_PER_BUCKET = 3


def _schema(name: str) -> Operator:
    return Operator(name, name, tuple(Parameter(p, Type("tensor")) for p in _NAMES))


def _finding(number: int, overload: int) -> Finding:
    tensor = Tensor("float32", (2, 3), (0.5, 1.5))
    case = Case(f"aten::operator{number}.overload{overload}", dict.fromkeys(_NAMES, tensor))
    frames = tuple(Frame(f"at::native::kernel{number}_{n}", "libtorch_cpu.so") for n in range(12))
    overrun = Overrun("after", 0, 24, "argument", ("weight",))
    outcome = Outcome("died", (Death("SIGSEGV", frames=frames), Access("read", overrun=overrun)))
    return Finding("memory", (case,), "cpu", Detectors(), outcome, "crash")


def fill(db: Path, buckets: int, hits: int) -> None:
    """Through the calls that a campaign makes."""
    reruns, cause = Reruns(5, 5, True), Cause((Change("rank", ("weight",), "`weight` is 1-d"),))
    with Writer.open(db, create=True) as store:
        for number in range(buckets):
            findings = [_finding(number, overload) for overload in range(_CASES_PER_BUCKET)]
            for hit in range(hits // buckets):
                recorded = store.record(findings[hit % len(findings)], _ENVIRONMENT, _schema)
                if recorded.finding:
                    store.save_reruns(stored := store.finding(recorded.finding), reruns)
            small = store.save_derived(
                stored, "minimized", findings[0], reruns, _ENVIRONMENT, _schema
            )
            store.save_reproducer(StoredReproducer(small, "guarded", "", True, 0.1, None))
            store.save_cause(small, cause)


def seconds(db: Path, *arguments: str) -> float:
    def once() -> float:
        started = time.perf_counter()
        command = [sys.executable, "-m", "opfuzz", *arguments, "--db", str(db)]
        subprocess.run(command, cwd=db.parent, check=True, capture_output=True)
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(3))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--buckets", type=int, default=5000)
    parser.add_argument("--hits", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "large.db")
        fill(path, options.buckets, options.hits)
        for line in (
            "list",
            "list --json",
            "list --csv",
            "list --by cause --text kernel",
            "report",
        ):
            print(f"{seconds(path, *line.split()):6.2f} s  opfuzz {line}")
