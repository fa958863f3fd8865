"""Builds the runtime and test programs for this machine and for others, and runs them."""

import functools
import importlib.util
import os
import platform
import resource
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from helpers import ROOT
from opfuzz._native import runtime
from opfuzz._native.crash_report import death_by, read_death

HERE = Path(__file__).parent
BUILT = ROOT / "build" / "platforms"
ARM_LINUX, MACOS = "aarch64-linux-gnu.2.28", "aarch64-macos"
_ARM_ROOT = Path("/usr/aarch64-linux-gnu")  # Debian's libraries for Arm
# qemu keeps a record of each page, even of those that are only reserved. This makes the pool small.
_EMULATORS_ADDRESS_SPACE = 24 << 30


def need(is_there, what):
    if not is_there:
        assert not os.environ.get("CI"), f"CI has to test other platforms, and has no {what}"
        pytest.skip(f"needs {what}")


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@functools.cache
def compiler(target):
    """Returns a C compiler for one of zig's targets, or with None for this machine."""
    (BUILT / str(target)).mkdir(parents=True, exist_ok=True)
    if target is None:
        return "cc"
    need(importlib.util.find_spec("ziglang"), "ziglang")
    script = BUILT / target / "cc"
    text = f'#!/bin/sh\nexec "{sys.executable}" -m ziglang cc -target {target} "$@"\n'
    if not script.exists() or script.read_text() != text:
        draft = script.with_suffix(f".{os.getpid()}")  # another process may be running it
        draft.write_text(text)
        draft.chmod(0o755)
        draft.replace(script)
    return script


@functools.cache
def cross_runtime(target):
    need(shutil.which("cmake"), "cmake")
    settings = [f"C_COMPILER={compiler(target)}", "C_FLAGS=-Werror", "BUILD_TYPE=Release"]
    settings += ["SYSTEM_NAME=Darwin" if target == MACOS else "SYSTEM_NAME=Linux"]
    flags = [f"-DCMAKE_{setting}" for setting in settings]
    if target == ARM_LINUX:
        need((unwinder := _ARM_ROOT / "lib" / "libgcc_s.so.1").exists(), "libgcc-s1-arm64-cross")
        flags.append(f"-DOPFUZZ_UNWINDER={unwinder}")
    folder = BUILT / target / "runtime"
    run("cmake", "-S", ROOT / "native" / "runtime", "-B", folder, *flags)
    run("cmake", "--build", folder, "--parallel", 2)
    return next(folder.glob("libopfuzz_runtime.*"))


@functools.cache
def build(target, source, name, *flags, before=()):
    command = compiler(target), "-O1", "-Wall", "-Werror", "-D_GNU_SOURCE", "-fPIC"
    run(*command, *before, HERE / source, *flags, "-o", output := BUILT / str(target) / name)
    return output


class Machine(NamedTuple):
    target: str | None = None
    large_pages: bool = False

    @property
    def is_arm(self):
        return self.target == ARM_LINUX or platform.machine() == "aarch64"

    def c10(self):
        return build(self.target, "c10.c", "libc10.so", "-shared")

    def run(self, *arguments):
        """Runs a scenario of program.c. Returns its outcome, and what it said."""
        if sys.platform != "linux" or runtime.library_path() is None:
            pytest.skip("needs Linux with glibc")
        flags = "-rdynamic", "-fno-omit-frame-pointer", "-ldl", "-lpthread"
        command = [build(self.target, "program.c", "program", *flags), *map(str, arguments)]
        preloads = [cross_runtime(self.target) if self.target else runtime.library_path()]
        if self.large_pages:
            preloads.append(build(self.target, "large_pages.c", "large.so", "-shared", "-ldl"))
        environment = {
            "LD_PRELOAD": ":".join(library.name for library in preloads),
            "LD_LIBRARY_PATH": ":".join(str(library.parent) for library in preloads),
        }
        program = command[0]
        if self.target:
            need(emulator := shutil.which("qemu-aarch64"), "qemu-user")
            command = [emulator, "-L", _ARM_ROOT, *command]
            environment = {"QEMU_SET_ENV": ",".join(map("=".join, environment.items()))}
        done = subprocess.run(
            command,
            env=environment,
            capture_output=True,
            text=True,
            timeout=60,
            preexec_fn=_limit_address_space if self.target else None,
        )
        report = done.stdout.replace(" \n", f" {program}\n")  # a program's frames have no path
        said = dict(line.partition(" ")[::2] for line in report.splitlines())
        return read_death(report, None, death_by(done.returncode)), said


def _limit_address_space():
    resource.setrlimit(resource.RLIMIT_AS, (_EMULATORS_ADDRESS_SPACE,) * 2)
