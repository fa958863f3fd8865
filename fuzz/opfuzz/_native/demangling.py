"""Turns a function's symbol into its name, the same whichever compiler and system made it."""

import ctypes
import functools
import re
import sys
from typing import Any

from optriage.base.log import trace
from optriage.evidence.cpp_names import leading_name, simplify

_CPP_LIBRARY = "/usr/lib/libc++abi.dylib" if sys.platform == "darwin" else "libstdc++.so.6"
# Like a lambda, a block goes by the function that it is written in. A method's has a number.
_BLOCK = re.compile(r"__(?:\d+(?=[-+]\[))?(.+?)_block_invoke(?:_?\d+)?")
# What clang has moved out of several functions at once belongs to none.
_SHARED_CODE = "OUTLINED_FUNCTION_"


@functools.cache
def _demangler() -> Any:
    try:
        function = ctypes.CDLL(_CPP_LIBRARY)["__cxa_demangle"]
    except OSError as error:
        trace(error)
        return None
    function.restype = ctypes.c_void_p
    return function


def demangle(mangled: str) -> str:
    demangler = _demangler()
    if result := demangler and demangler(mangled.encode(), None, None, None):
        text = ctypes.string_at(result)
        ctypes.CDLL(None).free(ctypes.c_void_p(result))
        return text.decode(errors="replace")
    return leading_name(mangled)  # libstdc++ refuses very long symbols


def function_of(symbol: bytes) -> tuple[str, tuple[str, ...]]:
    """Returns its name, and the functions whose lambdas appear in it."""
    name = symbol.decode(errors="replace").partition(".")[0]  # less .cold, .isra.0 and the like
    if block := _BLOCK.fullmatch(name):
        name = block[1]
    if not name.startswith("_Z"):  # C, or a method of Objective-C
        return "" if name.startswith(_SHARED_CODE) else name, ()
    function, owners = simplify(demangle(name))
    if function and "::" not in function:
        function = f"::{function}"  # tells C++ outside any namespace from a vendored C library
    return function, owners
