"""What a process loads beside torch, and the script lines that do the same."""

import functools
import keyword
import os
import re
from collections.abc import Callable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from optriage.base.errors import InputError
from optriage.environment.devices import SHIPPED_LOADS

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
    """Lists what to preload for ASan, which needs libstdc++ early to intercept exceptions."""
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
        """The function's name in a script."""
        return f"{_module_variable(self.source)}.{self.path}"

    @property
    def operator(self) -> str:
        """The function's name as a target. The overload keeps it apart from any operator."""
        module = _module_variable(self.source).removesuffix("_py").replace(".", "_")
        return f"{module}::{self.path.removesuffix('.apply').replace('.', '_')}{TARGET_OVERLOAD}"


class Loads(msgspec.Struct, frozen=True):
    # Each a library, a .py file, a module, or a folder and a module in it: /src/mine.ops.
    code: tuple[str, ...] = ()
    targets: tuple[Function, ...] = ()
    references: tuple[tuple[str, Function], ...] = ()  # each after the pattern of its operators
    device: str = ""  # the file of opfuzz's own that registers the device
    sanitizer: str = ""  # AddressSanitizer's library, which has to come first

    def __bool__(self) -> bool:
        return bool(self.sources)

    def __or__(self, more: "Loads") -> "Loads":
        return stored_loads(self.stored + more.stored)

    @property
    def sources(self) -> list[str]:
        """The files and modules that have to be imported or opened, in order."""
        functions = *self.targets, *(function for _, function in self.references)
        every = self.sanitizer, self.device, *self.code, *(one.source for one in functions)
        return list(dict.fromkeys(filter(None, every)))

    def with_sources(self, change: Callable[[str], str]) -> "Loads":
        def changed(function: Function) -> Function:
            return function._replace(source=change(function.source))

        return replace(
            self,
            code=tuple(map(change, self.code)),
            targets=tuple(map(changed, self.targets)),
            references=tuple((pattern, changed(one)) for pattern, one in self.references),
            device=self.device and change(self.device),
        )

    @property
    def flags(self) -> list[tuple[str, str]]:
        """The options, with their values, that a user passes to get them."""
        flags = [("--load", source) for source in self.code]
        flags += [("--target", str(target)) for target in self.targets]
        return flags + [("--reference", f"{pattern}={one}") for pattern, one in self.references]

    @property
    def stored(self) -> tuple[str, ...]:
        """Spells them for a database: a source, `target=...` or `reference=OPERATORS=...`."""
        spelled = (text if flag == "--load" else f"{flag[2:]}={text}" for flag, text in self.flags)
        return *filter(None, (self.sanitizer, self.device)), *spelled

    @property
    def statements(self) -> list[str]:
        return [line for source in self.sources for line in _statements(source)]


NO_LOADS = Loads()


@functools.cache
def stored_loads(texts: tuple[str, ...]) -> Loads:
    code, targets, references, device, sanitizer = [], [], [], "", ""
    for text in dict.fromkeys(texts):
        word, _, rest = text.partition("=")
        if word == "target" and rest:
            targets.append(Function.parse(rest))
        elif word == "reference" and rest:
            pattern, _, function = rest.partition("=")
            references.append((pattern, Function.parse(function)))
        elif is_sanitizer(text):
            sanitizer = text
        elif text.endswith(tuple(f"/_ops/{name}" for name in SHIPPED_LOADS)):
            device = text
        else:
            code.append(text)
    return Loads(tuple(code), tuple(targets), tuple(references), device, sanitizer)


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
