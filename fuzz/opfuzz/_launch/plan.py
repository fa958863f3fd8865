"""Works out which engine and detectors a run can have, and what is missing."""

import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from opfuzz._launch.interpreter import THIS_PYTHON, Interpreter
from opfuzz._native import cudasim, runtime, self_test
from opfuzz._native.coverage_plan import plan_coverage
from opfuzz._native.lines import why_no_lines
from opfuzz._protocol.device_traits import Checker, DeviceTraits
from opfuzz._protocol.messages import Build, Engine, Setup
from opfuzz._protocol.options import WorkerOptions
from optriage.base.errors import CannotFuzz, InputError


class LaunchPlan(NamedTuple):
    setup: Setup
    preload: bool
    missing: list[str]
    python: Interpreter = THIS_PYTHON

    def on(self, device: str) -> "LaunchPlan":
        return self._replace(setup=replace(self.setup, device=device))


def find_checker(traits: DeviceTraits, name: str) -> Checker:
    if name not in traits.checkers:
        offered = f"it has {', '.join(traits.checkers)}" if traits.checkers else "it has none"
        raise InputError(f"{traits.type} has no checker {name!r}; {offered}")
    if missing := traits.checkers[name].missing:
        raise CannotFuzz(f"cannot run under {name}: {missing}")
    return traits.checkers[name]


def plan_launch(
    build: Build, device: str, scratch: Path, options: WorkerOptions, say: Callable[[str], None]
) -> LaunchPlan:
    without, checker = options.without, options.checker
    missing, plan, off = [], None, "switched off"
    has_atheris = "atheris" not in without and importlib.util.find_spec("atheris") is not None
    traits = replace(build.traits, start="spawn") if "fork" in without else build.traits
    if options.large:  # or most of a call goes on page faults
        huge_pages = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
        traits = replace(traits, environment=traits.environment | huge_pages)
    if checker:
        find_checker(traits, checker)
    if "kernels" in without and traits.profile.sees_accesses:
        switched_off = traits.environment | {cudasim.WITHOUT_KERNELS: "1"}
        traits = replace(
            traits, environment=switched_off, without_kernels=f"{off}, so only host code is fuzzed"
        )
    if traits.without_kernels:
        missing.append(f"torch's CUDA kernels: {traits.without_kernels}")
    missing += traits.unfit_libraries
    if options.repeatable:  # libFuzzer's choice of parents depends on how long they took
        has_atheris = False
    elif has_atheris and (checker or traits.start == "spawn"):
        has_atheris = False
        missing.append("Atheris: spawned processes use the built-in loop, with the same mutator")
    elif not has_atheris:
        reason = off if "atheris" in without else "not installed"
        missing.append(f"Atheris: {reason}; the built-in loop drives the same mutator")
    broken = {runtime.RUNTIME: off} if "runtime" in without else self_test.broken_parts()
    preload = runtime.RUNTIME not in broken
    if options.aim and (reason := broken.get(runtime.RUNTIME) or broken.get(runtime.COVERAGE, "")):
        raise CannotFuzz(
            f"--reaching and --changed need the native runtime's breakpoints: {reason}"
        )
    if not preload:
        reason = broken[runtime.RUNTIME]
        missing.append(f"the native runtime (guard pages, coverage, frames): {reason}")
    elif reason := (off if "coverage" in without else broken.get(runtime.COVERAGE, "")):
        missing.append(f"coverage: {reason}")
    else:
        kernel_bytes = cudasim.COVERAGE_BYTES if traits.profile.sees_accesses else 0
        plan, uncovered = plan_coverage(build.libraries, scratch, say, kernel_bytes)
        missing += uncovered
    no_guards = "AddressSanitizer takes their place" if traits.sanitized else ""
    no_guards = off if "guards" in without else no_guards or broken.get(runtime.GUARDS, "")
    if preload and no_guards:
        missing.append(f"guard pages: {no_guards}")
    if no_reports := broken.get(runtime.CRASH_REPORTS):
        missing.append(f"crash reports (frames, read or write): {no_reports}")
    if traits.caps_host and (no_cap := broken.get(runtime.MEMORY_CAP)):
        missing.append(f"the memory cap: {no_cap}; a process that passes --memory is ended instead")
    if preload and (reason := why_no_lines(build.libraries) or ""):
        missing.append(f"files and lines in frames: {reason}")
    engine: Engine = "atheris" if has_atheris else "builtin"
    loads, guards = build.environment.loads, preload and not no_guards
    setup = Setup(loads, device, traits, build.dtypes, engine, guards, plan, options)
    return LaunchPlan(setup, preload, missing)
