"""Reads error messages: their gist, the check behind them, and whether memory ran out."""

import functools
import re

from optriage.case.dtypes import DTYPES, QUANTIZED_DTYPES
from optriage.case.schema import base_name, family

_EXCEPTION_NAME = re.compile(r"^(?:\w+\.)*\w*(?:Error|Exception|Iteration)(?:: |:?$)")
_LOCATION_AT_END = re.compile(r" (?:\((?:\w+ )?)?at \S+\.(?:c|cc|cpp|cu|cuh|h|mm):\d+\)?\.?$")
# With a date and time around it, where c10's logging has made the message.
_LOCATION_AT_START = re.compile(
    r"^(?:\[[EF]\d{4} [\d:.]+ )?\S+\.(?:c|cc|cpp|cu|cuh|h|mm):\d+[:\]] "
)
# An extension on torch's stable ABI starts its own checks with their place, and ends torch's so.
_STABLE_CHECK = re.compile(r"(?:\w+: )?([\w()]+), (\S+\.(?:cc|cpp|cu|cuh|h|mm):\d+),(?: |$)")
_STABLE_ORIGIN = " (originally from "
_FOLDERS = re.compile(r"(?:[\w.:-]*[/\\])+(?=[\w.-]+\.(?:c|cc|cpp|cu|cuh|h|mm)\b)")
_C_TYPE = re.compile(
    r"\b(?:(?:c10|at|std)::complex<[\w:]+>|(?:c10|at)::T|torch\.T|(?:unsigned |signed )?char"
    r"|(?:(?:long|short|unsigned) )*(?:int|long|short)|u?int\d+_t|float|double"
    r"|torch\.cuda\.\w+|\w+(?:Type|TensorImpl))(?!\w)"
)
# As in `add_alpha_dense_cast_float_int`, and in `cublasSgemm`.
_METAL_VARIANT = re.compile(
    r"(function state object for: \w+?)_(?:dense|strided|bool|u?(?:char|short|int|long)|half"
    r"|b?float|complex|b?[iuf]\d|\d+(?:bit)?)\d*(?:_\w*)?\b"
)
_BLAS_TYPE = re.compile(
    r"(?:(?<=`cublas)|(?<=`cusparse)|(?<=`cusolverDn))[SDCZH](?=[a-z]+\d?[(_A-Z])"
)
# Enough of a message to tell checks apart; its tail tends to quote the arguments.
_CHECK_CHARACTERS = 70
_GIST_CHARACTERS = 400

_NUMBERS_IN_SHAPES = re.compile(r"\[[-\d, ]*\]")
# What the allocators of glibc and macOS, and a compiler's canaries, say before they abort.
HEAP_DAMAGE = (
    r"\b(?:free|malloc|realloc|munmap_chunk|malloc_consolidate)\(\): \w|double free or corr"
    r"|corrupted (?:size vs|double-linked|top size)|(?:smashing|buffer overflow) detected \*"
    r"|Fatal glibc error: malloc|malloc: (?:\*\*\* error for|Incorrect checksum|Heap corruption)"
)
_OUT_OF_MEMORY = re.compile(
    r"bad_alloc|[Cc]an(?:not|'t) allocate memory|[Oo]ut of memory|OutOfMemoryError|\bOOM trying"
    r"|_ALLOC(?:ATION)?_FAILED|cudaErrorMemoryAllocation|Insufficient Memory|Not enough memory"
    r"|Invalid buffer size: \d"  # more than Metal's largest buffer
)
_MISUSE = re.compile(
    r"^(?:Attribute|Import|ModuleNotFound|Name)Error|unexpected keyword|Unknown keyword argument"
    r"|invalid combination of arguments|positional argument|Expected a value of type"
    r"|is missing value for argument|expected at most \d+ argument|failed to match any schema"
)


def place_of_check(message: str) -> str | None:
    """Returns the file and line, where a message starts with them."""
    check = _STABLE_CHECK.match(message)
    return check and check[2]


def own_words(message: str) -> str:
    """Strips what the stable ABI adds to a message."""
    check = _STABLE_CHECK.match(message)
    return message[check.end() if check else 0 :].partition(_STABLE_ORIGIN)[0]


def gist(message: str) -> str:
    """Returns the first line, without the exception's name or a source location around it."""
    text = _EXCEPTION_NAME.sub("", own_words(message.lstrip())[:_GIST_CHARACTERS], count=1)
    line = text.strip().partition("\n")[0].strip()
    return _LOCATION_AT_END.sub("", _LOCATION_AT_START.sub("", line))


@functools.lru_cache(maxsize=4096)
def error_site(message: str, operator: str) -> str:
    """Identifies the check that raised a message, whichever operator it was raised for."""
    text = gist(message)
    if "/" in text or "\\" in text:  # these two tests spare slow patterns
        text = _FOLDERS.sub("", text)
    if not text and (check := _STABLE_CHECK.match(message)):
        return f"a check with no message in {check[1]}"
    for name in (base_name(operator).partition("::")[2].strip("_"), family(operator)):
        if name in text:
            text = re.sub(rf"^(?:[\w.]+[.:_])?_?{re.escape(name)}\w*(?:\(\))?:? ", "", text)
    return _C_TYPE.sub("T", mask(text))[:_CHECK_CHARACTERS]


def without_variants(message: str) -> str:
    """Cuts the dtype and layout out of the names of kernels and of a library's functions."""
    return _BLAS_TYPE.sub("T", _METAL_VARIANT.sub(r"\1", message))


def refusal_text(message: str) -> str:
    """Returns a refusal's first sentence. The dispatcher's goes on for a page."""
    return _NUMBERS_IN_SHAPES.sub("[...]", gist(message).partition(". ")[0])[:160]


def is_misuse(message: str) -> bool:
    """Whether this torch has no such function or signature, so that the call never began."""
    return _MISUSE.search(message) is not None


@functools.lru_cache(maxsize=4096)
def is_out_of_memory(message: str) -> bool:
    return _OUT_OF_MEMORY.search(message) is not None


_CPP_DTYPES = (
    r"Byte|Char|Short|Int|Long|Half|Float|Double|Bool|BFloat16|Complex(?:Half|Float|Double)"
    r"|Q?U?Int\d+(?:x\d)?|Float[48]_\w+|Bits\w+|Undefined"
)
_DTYPE = re.compile(rf"\b(?:{_CPP_DTYPES}|{'|'.join([*DTYPES, *QUANTIZED_DTYPES])})\b")
_NUMBER = re.compile(r"0x[0-9a-f]+|(?<![A-Za-z_\d])-?(?:\d+(?:\.\d+)?(?:e[+-]?\d+)?|nan\b|inf\b)")
_NUMBER_LIST = re.compile(r"([\[({])(?:N(?:, ?N)*)?([\])}])")


def mask(message: str) -> str:
    """Hides what varies between calls that fail one check: numbers, shapes and dtypes."""
    text = _NUMBER.sub("N", _DTYPE.sub("T", message))
    return " ".join(_NUMBER_LIST.sub(r"\1N\2", text).split())


def names_a_dtype(message: str) -> bool:
    return _DTYPE.search(message) is not None


def pattern_for(text: str) -> str:
    """Makes a pattern that matches the start of the text, whatever the numbers in it."""
    parts = re.split(r"0x[0-9a-f]+|\d+", text[:60])
    return r"\w+".join(re.escape(part).replace("\\ ", " ") for part in parts)
