"""Files that take time to compute and can always be computed again."""

import os
import zlib
from collections.abc import Callable
from pathlib import Path

from optriage.base.atomic_files import write_whole
from optriage.base.log import log, suppressed

_CHECKSUM_BYTES = 4


def cache_folder() -> Path:
    if chosen := os.environ.get("OPFUZZ_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "opfuzz"


def _checksum(name: str, data: bytes) -> bytes:
    return zlib.crc32(data, zlib.crc32(name.encode())).to_bytes(_CHECKSUM_BYTES)


def cached(name: str, compute: Callable[[], bytes]) -> bytes:
    """Reads a cache file, or computes and writes it if it is missing or damaged."""
    path = cache_folder() / f"{name}.crc"
    with suppressed(OSError), path.open("rb") as file:
        checksum, data = file.read(_CHECKSUM_BYTES), file.read()
        if checksum == _checksum(name, data):
            return data
        log.warning("%s is damaged, and is made again", path)
    data = compute()
    with suppressed(OSError):  # a cache that cannot be written only costs time
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, _checksum(name, data) + data)
    return data
