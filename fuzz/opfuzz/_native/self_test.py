"""Tries each part of the runtime in a process of its own, and switches off those that fail."""

import functools
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from opfuzz._native import runtime
from opfuzz._native.coverage_plan import blocks_of, why_no_coverage
from opfuzz._native.crash_report import death_by, read_death
from opfuzz._native.libraries import library_at
from opfuzz._native.runtime import COVERAGE, CRASH_REPORTS, GUARDS, MEMORY_CAP, RUNTIME
from optriage.base.log import log
from optriage.base.text import last_line, printable
from optriage.environment.loads import is_sanitizer

_PROBES = Path(__file__).with_name("self_test_probes.py")
_SAMPLE = "opfuzz_sample"
_MOST_SECONDS = 30


class _Failed(Exception):
    pass


def _run(library: Path, *probe: str) -> subprocess.CompletedProcess[str]:
    preloaded = os.environ.get("LD_PRELOAD", "").split(os.pathsep)
    others = os.pathsep.join(name for name in preloaded if not is_sanitizer(name))  # it owns malloc
    try:
        return subprocess.run(
            [sys.executable, "-I", "-S", _PROBES, *probe],
            env=runtime.with_preload(os.environ | {"LD_PRELOAD": others}, library),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_MOST_SECONDS,
            start_new_session=True,  # Ctrl-C would pass for a failure
        )
    except subprocess.TimeoutExpired:
        raise _Failed("its self-test hangs") from None
    except OSError as error:
        raise _Failed(f"its self-test cannot start: {error}") from None


def _failure(run: subprocess.CompletedProcess[str]) -> _Failed:
    log.info("A self-test has failed: %s\n%s%s", run.args[4], run.stdout, run.stderr)
    if run.returncode == 0:
        return _Failed(printable(last_line(run.stdout)))
    ending = death_by(run.returncode).signal or f"exit status {run.returncode}"
    said = printable(last_line(run.stderr))
    return _Failed(f"its self-test ended with {ending}" + (f" ({said})" if said else ""))


def _try_crash(library: Path) -> None:
    run = _run(library, "crash")
    outcome = read_death(run.stdout, None, death_by(run.returncode))
    frames = outcome.death.frames
    # Any other ending is a second fault, in the handler.
    if outcome.death.signal != "SIGSEGV" or not frames or run.returncode <= 0:
        raise _failure(run)
    has_callers = run.stdout.count("\nframe ") >= 3  # `frames` ends at Python's, which may be next
    if (
        outcome.access.kind not in ("write", None)
        or frames[0].function != _SAMPLE
        or not has_callers
    ):
        raise _Failed("its self-test got a wrong report")


def _try(library: Path, part: str) -> None:
    if part == CRASH_REPORTS:
        return _try_crash(library)
    probe = [{RUNTIME: "preloading", GUARDS: "guards", MEMORY_CAP: "memory_cap"}.get(part, part)]
    if part == COVERAGE:
        if reason := why_no_coverage():
            raise _Failed(reason)
        symbols = library_at(str(library))
        if not (blocks := symbols and blocks_of(symbols, re.compile(_SAMPLE.encode()))):
            raise _Failed("its self-test finds no blocks")
        probe += [str(library), *map(str, blocks)]
    if (run := _run(library, *probe)).stdout != "ok\n":
        raise _failure(run)


def _why_broken(library: Path, part: str) -> str:
    try:
        _try(library, part)
    except _Failed as failure:
        return str(failure)
    return ""


@functools.cache
def broken_parts() -> Mapping[str, str]:
    """Says why each part that does not work here does not. Without RUNTIME, none does."""
    library = runtime.library_path()
    if library is None:
        return {RUNTIME: "it is not built; it needs Linux with glibc, or macOS on Apple silicon"}
    if os.pathsep in str(library):
        return {RUNTIME: "the folder of its library has a colon in its path"}
    parts = RUNTIME, GUARDS, CRASH_REPORTS, COVERAGE, MEMORY_CAP
    with ThreadPoolExecutor(len(parts)) as threads:
        reasons = threads.map(functools.partial(_why_broken, library), parts)
        broken = {part: reason for part, reason in zip(parts, reasons, strict=True) if reason}
    if RUNTIME in broken:
        return {RUNTIME: broken[RUNTIME]}
    if CRASH_REPORTS in broken:  # only a report tells the deaths that these cause from bugs
        return dict.fromkeys((GUARDS, MEMORY_CAP), "that needs crash reports") | broken
    return broken


def works(part: str) -> bool:
    return not {RUNTIME, part} & broken_parts().keys()


def preloading(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the environment, changed so that a new process has what works of the runtime."""
    if not works(RUNTIME):
        return dict(environment)
    switched_off = {runtime.SWITCHED_OFF: ",".join(broken_parts())}
    return runtime.with_preload(environment, runtime.library_path()) | switched_off
