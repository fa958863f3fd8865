"""Writes a file so that it is either whole or as it was."""

import secrets
import shutil
from pathlib import Path


def write_whole(path: Path, data: bytes) -> None:
    if path.exists() and not path.is_file():  # a pipe or a device is not ours to replace
        path.write_bytes(data)
        return
    path = path.resolve()
    partial = path.with_name(f".opfuzz-{secrets.token_hex(8)}")
    try:
        with partial.open("xb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            file.write(data)
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)
