"""Scratch folders, which a later command removes if their owner was killed, and what fills them."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from optriage.base.errors import CannotFuzz
from optriage.base.log import suppressed

# Locked for as long as its folder is in use.
_MARK = "opfuzz-scratch.lock"
# On a full disk a crash report is cut short, and its fault would pass for a new bug.
_LEAST_FREE_BYTES = 16 << 20
_MOST_OUTPUT_BYTES, _KEPT_OUTPUT_BYTES = 4 << 20, 64 << 10


def _remove(folder: Path) -> None:
    """Removes the mark last, so that a later command finishes a removal that is cut short."""
    for entry in folder.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        elif entry.name != _MARK:
            entry.unlink()
    shutil.rmtree(folder)


def _remove_abandoned() -> None:
    for mark in Path(tempfile.gettempdir()).glob(f"opfuzz-*/{_MARK}"):
        with suppressed(OSError):
            if mark.parent.lstat().st_uid == os.getuid():
                with mark.open("r+b") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove(mark.parent)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with suppressed(OSError):
        _remove_abandoned()
    with tempfile.TemporaryDirectory(prefix="opfuzz-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        with (folder / "new.lock").open("wb") as mark:
            with suppressed(OSError):  # without locks, it is never taken for abandoned
                fcntl.flock(mark, fcntl.LOCK_EX)
                os.rename(mark.name, folder / _MARK)
            yield folder


def check_room(folder: Path, what: str) -> None:
    if shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
        raise CannotFuzz(
            f"the disk of {what} has less than {_LEAST_FREE_BYTES >> 20} MiB left; "
            "make room, and run again"
        )


def tail(fd: int, size: int) -> bytes:
    return os.pread(fd, size, max(0, os.fstat(fd).st_size - size))


def trim_output(fd: int) -> None:
    """Keeps the end of a file that another process appends to."""
    if os.fstat(fd).st_size > _MOST_OUTPUT_BYTES:
        kept = tail(fd, _KEPT_OUTPUT_BYTES)
        os.ftruncate(fd, 0)
        with suppressed(OSError):
            os.write(fd, kept)
