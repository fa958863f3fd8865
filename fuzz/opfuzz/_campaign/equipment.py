"""Works out which engine and detectors a run can have, and what is missing."""

import importlib.util
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from opfuzz._native import runtime
from opfuzz._native.blocks import plan_coverage, why_no_coverage
from opfuzz._protocol import Build, Setup

PARTS = ("seeds", "atheris", "coverage", "guards", "runtime")
DEFAULT_MEMORY_BYTES = 2 << 30


class Equipment(NamedTuple):
    setup: Setup
    preload: bool
    missing: list[str]


def equip(
    build: Build,
    device: str,
    scratch: Path,
    without: Collection[str],
    on_slow_step: Callable[[str], None] = lambda step: None,
    seed: int = 0,
    memory_bytes: int = DEFAULT_MEMORY_BYTES,
) -> Equipment:
    """`without` names PARTS to leave out."""
    missing, plan, off = [], None, "switched off"
    has_atheris = "atheris" not in without and importlib.util.find_spec("atheris") is not None
    if not has_atheris:
        reason = off if "atheris" in without else "not installed"
        missing.append(f"Atheris: {reason}; the built-in loop drives the same mutator")
    preload = "runtime" not in without and runtime.library_path() is not None
    if not preload:
        reason = off if "runtime" in without else "it is built only on Linux with glibc"
        missing.append(f"the native runtime (guard pages, coverage, frames): {reason}")
    elif reason := (off if "coverage" in without else why_no_coverage() or ""):
        missing.append(f"coverage: {reason}")
    else:
        plan, uncovered = plan_coverage(build.libraries, scratch, on_slow_step)
        missing += uncovered
    if preload and "guards" in without:
        missing.append(f"guard pages: {off}")
    setup = Setup(
        loads=build.environment.loads,
        device=device,
        dtypes=build.dtypes,
        engine="atheris" if has_atheris else "builtin",
        guards=preload and "guards" not in without,
        coverage=plan,
        memory_bytes=memory_bytes,
        seed=seed,
    )
    return Equipment(setup, preload, missing)
