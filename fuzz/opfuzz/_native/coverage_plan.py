"""Finds the basic blocks to cover, and lays out the file in which workers mark those they reach."""

import importlib.util
import mmap
import platform
import re
from array import array
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from opfuzz._files.cache import cached
from opfuzz._native import arm64, x86_64
from opfuzz._native.libraries import library_at
from opfuzz._native.symbol_table import ARM64, Library

# Mangled names in at::native and at::meta, lambdas and blocks included: the checks and kernels.
TORCH_KERNELS = re.compile(rb"_+Z+NK?2at(?:6native|4meta)")
_EVERYTHING = re.compile(rb"")


class CoveredLibrary(msgspec.Struct, frozen=True):
    path: str
    first: int  # its blocks' place in both files
    count: int


class CoveragePlan(msgspec.Struct, frozen=True):
    offsets_file: str  # uint32 for each block
    seen_file: str  # a byte for each block, 1 once reached
    libraries: tuple[CoveredLibrary, ...]
    kernel_bytes: int = 0  # at the end of `seen_file`, for a simulated GPU's blocks

    @property
    def blocks(self) -> int:
        return sum(library.count for library in self.libraries) + self.kernel_bytes

    def seen(self) -> bytes:
        return Path(self.seen_file).read_bytes()

    def blank_copy(self, path: Path) -> "CoveragePlan":
        path.write_bytes(bytes(self.blocks))
        return replace(self, seen_file=str(path))


def why_no_coverage() -> str | None:
    if platform.machine() in ("aarch64", "arm64"):
        return None
    if platform.machine() != "x86_64":
        return f"it needs x86-64 or Arm, and this is {platform.machine()}"
    if importlib.util.find_spec("iced_x86") is None:
        return "iced-x86 is not installed"
    return None


def blocks_of(library: Library, wanted: re.Pattern[bytes]) -> list[int]:
    """Lists where the blocks of the wanted functions start, in order."""
    block_starts = arm64.block_starts if library.processor == ARM64 else x86_64.block_starts
    starts = set()
    for address, code in library.functions(wanted):
        starts |= block_starts(address, code)
    return sorted(start for start in starts if start < 2**32)


def plan_coverage(
    paths: Iterable[str], folder: Path, say: Callable[[str], None], kernel_bytes: int = 0
) -> tuple[CoveragePlan | None, list[str]]:
    """Plans the breakpoints, and gives a note for each library that cannot be covered."""

    def decode(path: str, library: Library) -> bytes:
        say(f"Finding the blocks of {Path(path).name} (once for each build)")
        is_torch = Path(path).name.startswith("libtorch_")
        return array("I", blocks_of(library, TORCH_KERNELS if is_torch else _EVERYTHING)).tobytes()

    offsets, covered, missing = bytearray(), [], []
    for path in paths:
        library = library_at(path)
        if library is None or library.stripped:
            reason = "it is stripped" if library else "it is not a readable library"
            missing.append(f"coverage and frame names in {Path(path).name}: {reason}")
            continue
        if table := cached(f"blocks-1-{library.key}", partial(decode, path, library)):
            covered.append(CoveredLibrary(path, len(offsets) // 4, len(table) // 4))
            offsets += table
    if not (covered or kernel_bytes):
        return None, missing
    (folder / "offsets").write_bytes(offsets or b"\0")  # an empty file cannot be mapped
    plan = CoveragePlan(str(folder / "offsets"), "", tuple(covered), kernel_bytes)
    return plan.blank_copy(folder / "seen"), missing


def map_file(path: str) -> mmap.mmap:
    with open(path, "r+b") as file:
        return mmap.mmap(file.fileno(), 0)
