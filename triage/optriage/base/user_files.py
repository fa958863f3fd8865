"""Reads the text files that users write: settings, rules, seeds and the baseline."""

import tomllib
from pathlib import Path
from typing import Any

from optriage.base.errors import InputError


def unreadable(what: str, path: Path, reason: object) -> InputError:
    return InputError(f"cannot read {what} from {path}: {reason}")


def read_text(what: str, path: Path, if_missing: str | None = None) -> str:
    """Reads a user's file, without the byte order mark that some editors add."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        if isinstance(error, FileNotFoundError) and if_missing is not None:
            return if_missing
        raise unreadable(what, path, error.strerror) from None
    except UnicodeDecodeError:
        raise unreadable(what, path, "it is not UTF-8 text") from None


def read_toml(what: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(what, path))
    except ValueError as error:  # also a number with too many digits
        raise unreadable(what, path, error) from None
    except RecursionError:
        raise unreadable(what, path, "it is nested too deeply") from None
