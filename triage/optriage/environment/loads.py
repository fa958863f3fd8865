"""What a process loads beside torch, each as one string, and the script lines that do the same.

/lib/libmine.so   /src/mine.py   mine.ops   /src/mine.ops   (a module, and a folder to look in)
target=SOURCE:FUNCTION   reference=OPERATORS=SOURCE:FUNCTION
"""

import keyword
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from optriage.base.errors import InputError

TARGET, REFERENCE = "target=", "reference="
TARGET_OVERLOAD = ".call"
# Our runtime reads fatal signals. The checks that are off need torch itself built with ASan.
ASAN_OPTIONS = (
    "abort_on_error=1:detect_leaks=0:handle_segv=0:handle_sigbus=0:handle_sigfpe=0"
    ":alloc_dealloc_mismatch=0:new_delete_type_mismatch=0:detect_container_overflow=0"
)


def is_dotted_name(text: str) -> bool:
    parts = text.split(".")
    return text.isascii() and all(p.isidentifier() and not keyword.iskeyword(p) for p in parts)


def is_library(load: str) -> bool:
    return load.endswith((".so", ".dylib")) or ".so." in load


def is_sanitizer(load: str) -> bool:
    return re.match(r"lib(?:clang_rt\.)?asan\b.*\.so", os.path.basename(load)) is not None


def sanitizer_preload(path: str) -> str:
    """ASan cannot intercept C++ exceptions unless libstdc++ is there from the start."""
    return f"{path}:libstdc++.so.6"


def _module_variable(source: str) -> str:
    name = os.path.basename(source)
    return re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII) if name.endswith(".py") else name


class Function(NamedTuple):
    source: str  # a .py file, or a module
    path: str  # within it: `blur`, or `Blur.apply`

    @classmethod
    def parse(cls, text: str) -> "Function":
        source, _, path = text.rpartition(":")
        if not source or source.endswith(":") or not is_dotted_name(path):
            raise InputError(f"{text!r} is not a function such as module:name or file.py:name")
        return cls(source, path)

    def __str__(self) -> str:
        return f"{self.source}:{self.path}"

    @property
    def expression(self) -> str:
        """Its name in a script."""
        return f"{_module_variable(self.source)}.{self.path}"

    @property
    def operator(self) -> str:
        """Its name as a target. The overload keeps it apart from an operator that it wraps."""
        module = _module_variable(self.source).removesuffix("_py").replace(".", "_")
        return f"{module}::{self.path.removesuffix('.apply').replace('.', '_')}{TARGET_OVERLOAD}"


def target_in(load: str) -> Function | None:
    return Function.parse(load.removeprefix(TARGET)) if load.startswith(TARGET) else None


def reference_in(load: str) -> tuple[str, Function] | None:
    """With the pattern for the operators that it stands for."""
    if not load.startswith(REFERENCE):
        return None
    pattern, _, function = load.removeprefix(REFERENCE).partition("=")
    return pattern, Function.parse(function)


def source_of(load: str) -> str:
    reference = reference_in(load)
    function = reference[1] if reference else target_in(load)
    return function.source if function else load


def as_flags(loads: Iterable[str]) -> list[str]:
    """What a user passes to get them."""
    flags = []
    for load in (load for load in loads if not is_sanitizer(load)):
        option, _, value = load.partition("=")
        flags += [f"--{option}", value] if f"{option}=" in (TARGET, REFERENCE) else ["--load", load]
    return flags


def _statements(source: str) -> list[str]:
    folder, name = os.path.split(source)
    if is_sanitizer(source):
        settings = {"LD_PRELOAD": sanitizer_preload(source), "ASAN_OPTIONS": ASAN_OPTIONS}
        return [
            "import os, sys",
            "if 'asan' not in os.environ.get('LD_PRELOAD', ''):  # it has to be loaded first",
            f"    os.environ.update({settings!r})",
            "    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])",
        ]
    if is_library(source):
        return [f"torch.ops.load_library({source!r})"]
    beside = f"sys.path.append({folder!r})"
    if name.endswith(".py"):  # its operators last only as long as its globals
        loaded = f"types.SimpleNamespace(**runpy.run_path({source!r}))"
        return [f"import runpy, sys, types; {beside}", f"{_module_variable(source)} = {loaded}"]
    statement = f"import {name}" if is_dotted_name(name) else f"__import__({name!r})"
    return [f"import sys; {beside}; {statement}" if folder else statement]


def load_statements(loads: Iterable[str]) -> list[str]:
    return [line for source in dict.fromkeys(map(source_of, loads)) for line in _statements(source)]
