"""Tells the frames that identify a bug from those that any operator passes through."""

import re
from collections import Counter

from optriage.evidence.outcome import Frame

RUNTIME_LIBRARY = "libopfuzz_runtime"
APPLES_LIBRARY = " (macOS)"  # after the name of a library that is part of the system

_GENERIC_LIBRARY = re.compile(
    rf"(?:{RUNTIME_LIBRARY}|libc|libm|libstdc\+\+|libgcc_s|libgomp|libpthread|ld-linux|libc10\w*"
    r"|libtorch_python|libpython|python|libffi|_ctypes|core_with\w*|native\.cpython|linux-vdso"
    r"|libasan|libclang_rt|libcuda|libcudart|libcudasim|libomp|libiomp5|libsystem_\w+|libobjc|libdispatch"
    r"|libdyld|dyld|CoreFoundation|Foundation|Python)(?![a-z_])|\?$|Metal$"
    rf"|.*{re.escape(APPLES_LIBRARY)}$"
)
_TORCH_LIBRARY = re.compile(r"libtorch")
# In torch's own libraries, operators live here. The rest is dispatch, BLAS and other vendored code.
_TORCH_KERNEL = re.compile(
    r"at::(?:native|meta|functorch)::|torch::autograd::generated::details::|ao::sparse::"
    r"|torch::inductor::|torch::distributed::c10d::quantization::|Packed\w*Weight|::"
)
# In other libraries everything counts, except what comes from torch's and the compiler's headers.
_FROM_HEADERS = re.compile(r"(?:std|c10|at|torch|caffe2|pybind11|__gnu_cxx)::")

# Building blocks that trust their caller: a fault inside one belongs to the operator that used it.
_BUILDING_BLOCKS = (
    r"cpu_(?:serial_)?kernel\w*", r"\w*_loop\w*", r"DispatchStub\w*::.*", r"cpublas::.*",
    r"(?:direct_|reduced_float_|neg_conj_)?copy(?:_|_impl|_kernel|_same_type_transpose_)?",
    r"fill_(?:kernel|out)?", r"zero_", r"(?:quantized_)?clone", r"data_ptr_from_mkldnn",
    r"contiguous", r"_?to(?:_copy|_impl)?",
    r"item", r"_local_scalar_dense_cpu", r"empty\w*", r"resize_(?:impl_cpu_|output|bytes_cpu)?",
    r"_resize_", r"lapack\w+", r"blas_impl::.*", r"gemv", r"dot_impl",
)  # fmt: skip
_BUILDING_BLOCK = re.compile(rf"at::native::(?:{'|'.join(_BUILDING_BLOCKS)})")

# A function that calls itself this often within the recorded frames is part of the recursion.
_RECURSION_REPEATS = 3


def _is_meaningful(function: str, library: str) -> bool:
    if not function or _GENERIC_LIBRARY.match(library):
        return False
    if _TORCH_LIBRARY.match(library):
        return bool(_TORCH_KERNEL.match(function)) and not _BUILDING_BLOCK.fullmatch(function)
    return not _FROM_HEADERS.match(function)


def _meaningful_name(frame: Frame) -> str | None:
    names = (frame.function, *frame.lambda_owners)
    return next((name for name in names if _is_meaningful(name, frame.library)), None)


def meaningful_functions(frames: tuple[Frame, ...]) -> list[str]:
    """Lists the functions that tell where a fault is, innermost first and each once."""
    return list(dict.fromkeys(filter(None, map(_meaningful_name, frames))))


def meaningful_offset(frames: tuple[Frame, ...]) -> int:
    """Returns where in its library the innermost meaningful function was, or 0."""
    return next((frame.offset for frame in frames if _meaningful_name(frame)), 0)


def named_functions(frames: tuple[Frame, ...]) -> list[str]:
    """Lists the functions, innermost first, except the system's and the standard library's."""
    named = (f.function for f in frames if f.function and not _GENERIC_LIBRARY.match(f.library))
    return list(dict.fromkeys(name for name in named if not name.startswith(("std::", "c10::"))))


def _is_foreign(frame: Frame) -> bool:
    """Whether it is in a library that was loaded into torch."""
    return not (_GENERIC_LIBRARY.match(frame.library) or _TORCH_LIBRARY.match(frame.library))


def leaves_torch(frames: tuple[Frame, ...]) -> bool:
    return any(map(_is_foreign, frames))


def faults_in_torch(frames: tuple[Frame, ...]) -> bool:
    """Whether the innermost code that is not the system's is torch's."""
    owned = (f for f in frames if _is_foreign(f) or f.library.startswith(("libtorch", "libc10")))
    return not _is_foreign(frame) if (frame := next(owned, None)) else False


def within_users_operator(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    """Drops the frames by which torch got to a user's operator, so that they are not blamed."""
    outermost = max(
        (n for n, frame in enumerate(frames) if _is_foreign(frame)), default=len(frames)
    )
    return tuple(frame for frame in frames[: outermost + 1] if "Fallback" not in frame.function)


def unnamed_place(frames: tuple[Frame, ...]) -> tuple[str, int] | None:
    """Returns the library and offset of a user's innermost frame, if that has no name."""
    frame = next(filter(_is_foreign, frames), None)
    return (frame.library, frame.offset) if frame and frame.offset and not frame.function else None


def is_outside_operators(frames: tuple[Frame, ...]) -> bool:
    """Whether the stack is known, and holds only the system's and Python's own code."""
    return bool(frames) and all(
        f.library != "?" and _GENERIC_LIBRARY.match(f.library) for f in frames
    )


def recursing_functions(frames: tuple[Frame, ...]) -> list[str]:
    """Lists the functions of a recursion, sorted, since the stack can run out in any of them."""
    repeats = Counter(filter(None, map(_meaningful_name, frames)))
    return sorted(name for name, count in repeats.items() if count >= _RECURSION_REPEATS)


def without_wrapper_suffixes(function: str) -> str:
    """Joins `f`, `f_` and `f_out`, into each of which the compiler may inline one body."""
    return re.sub(r"_(?:out|template)(?=_|::|$)|_$", "", function)
