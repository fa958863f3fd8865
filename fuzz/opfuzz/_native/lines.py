"""The file and line of each frame, for libraries with debug information."""

import functools
import os
import re
import shutil
import subprocess
import threading
from collections.abc import Iterable

from msgspec.structs import replace

from opfuzz._native.libraries import library_at
from optriage.base.log import suppressed
from optriage.evidence.outcome import Frame

_MOST_FRAMES = 12
_HEADERS = re.compile(r"/torch/include/|/include/c\+\+/|^/usr/(?:include|lib)/")


@functools.cache
def _tool() -> str | None:
    return shutil.which("addr2line") or shutil.which("llvm-addr2line")


def is_others_header(file: str) -> bool:
    return _HEADERS.search(file) is not None


def _has_lines(path: str) -> bool:
    return bool((library := library_at(path)) and library.has_lines)


def why_no_lines(paths: Iterable[str]) -> str | None:
    return "addr2line is not installed" if not _tool() and any(map(_has_lines, paths)) else None


class _Lines:
    """One addr2line for each library: it takes long to start, and ends when its input does."""

    def __init__(self, tool: str, path: str) -> None:
        self._lock = threading.Lock()
        self._known: dict[int, str] = {}
        self._process = subprocess.Popen(
            [tool, "--addresses", "--inlines", "-e", path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            errors="replace",
            start_new_session=True,
        )

    def at(self, offset: int) -> str:
        with self._lock, suppressed(OSError):
            if offset not in self._known:
                self._known[offset] = self._ask(offset)
        return self._known.get(offset, "")

    def _ask(self, offset: int) -> str:
        assert self._process.stdin and self._process.stdout
        # An answer has any number of lines, so a second question marks its end.
        print(hex(offset), "0x0", sep="\n", file=self._process.stdin, flush=True)
        places: list[str] = []
        for line in self._process.stdout:
            if re.fullmatch(r"0x0+\n", line):
                break
            if line.startswith("0x"):
                places.clear()  # those were the answer to the last mark
            elif place := re.match(r"[^?].*?:[1-9]\d*", line):
                places.append(os.path.normpath(place[0]))
        # Inlined code comes first, and the author's own line says more than a header's.
        return next((place for place in places if not is_others_header(place)), "")


@functools.cache
def _lines_of(path: str) -> _Lines | None:
    tool = _tool()
    return _Lines(tool, path) if tool and _has_lines(path) else None


def with_lines(frames: tuple[Frame, ...], paths: Iterable[str]) -> tuple[Frame, ...]:
    by_name = {os.path.basename(path): path for path in paths}

    def placed(frame: Frame) -> Frame:
        lines = _lines_of(by_name[frame.library]) if frame.library in by_name else None
        return replace(frame, source=lines.at(frame.offset)) if lines else frame

    return (*map(placed, frames[:_MOST_FRAMES]), *frames[_MOST_FRAMES:])
