"""Files that take time to compute and can always be computed again."""

import contextlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path


def cache_folder() -> Path:
    if chosen := os.environ.get("OPFUZZ_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "opfuzz"


def cached(name: str, compute: Callable[[], bytes]) -> bytes:
    path = cache_folder() / name
    with contextlib.suppress(OSError):
        return path.read_bytes()
    data = compute()
    # A cache that cannot be written only costs time.
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
            partial.write(data)
        os.replace(partial.name, path)
    return data
