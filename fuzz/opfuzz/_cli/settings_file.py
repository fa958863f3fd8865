"""Reads opfuzz.toml, or [tool.opfuzz] of pyproject.toml, as the defaults of a command's options."""

import difflib
import os
import reprlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click

from optriage.base.errors import InputError
from optriage.base.log import suppressed
from optriage.base.user_files import read_toml

_SETTINGS_VARIABLE = "OPFUZZ_SETTINGS"

# A key is its option without the dashes. These hold for every command that has the option.
_GENERAL = ("db", "load", "target", "reference", "rules", "against", "against-load")
_CAMPAIGN = (
    *_GENERAL, "harness", "ops", "device", "time", "calls", "jobs", "seed", "seeds",
    "triage-time", "memory", "checker", "without", "cluster", "log", "checks", "without-check",
    "reaching", "changed",
)  # fmt: skip
_SMOKE = ("baseline", "fail-on", "junit", "sarif", "summary", "require-tested")
KEYS = {"run": _CAMPAIGN, "smoke": (*_CAMPAIGN, *_SMOKE)}

_Table = dict[str, Any]


def _parsed(path: Path, only_if_named: bool) -> _Table:
    with suppressed(OSError):  # the second reading says what is wrong
        if only_if_named and b"opfuzz" not in path.read_bytes():
            return {}  # other tools' settings are not ours to judge
    return read_toml("settings", path)


def _table_in(path: Path) -> Any:
    """Returns the file's table of settings, or None where a pyproject.toml has none."""
    shared = path.name == "pyproject.toml"
    data = _parsed(path, only_if_named=shared)
    tools = data.get("tool")
    if isinstance(tools, dict) and "opfuzz" in tools and (shared or len(data) == 1):
        return tools["opfuzz"]
    return None if shared else data


def folders_to_checkout_top() -> list[Path]:
    """Lists this folder and those above it, as far as the top of a git checkout."""
    upward = [Path.cwd(), *Path.cwd().parents]
    top = next((n for n, folder in enumerate(upward) if os.path.exists(folder / ".git")), 0)
    return upward[: top + 1]


def _find() -> tuple[Path, Any] | None:
    if (chosen := os.environ.get(_SETTINGS_VARIABLE)) is not None:
        return (Path(chosen), _table_in(Path(chosen)) or {}) if chosen else None
    for folder in (Path(os.path.relpath(one)) for one in folders_to_checkout_top()):
        files = filter(Path.is_file, (folder / "opfuzz.toml", folder / "pyproject.toml"))
        found = [(path, table) for path in files if (table := _table_in(path)) is not None]
        if len(found) > 1:
            raise InputError(f"both {found[0][0]} and {found[1][0]} have settings; keep one")
        if found:
            return found[0]
    return None


def _check_keys(table: Any, known: Iterable[str], where: str) -> None:
    if not isinstance(table, dict):
        raise InputError(f"{where} has to be a table")
    known = sorted(known)
    for key in (key for key in table if key not in known):
        near = difflib.get_close_matches(key.lower(), known, 1)
        hint = f"did you mean {near[0]!r}?" if near else f"there are {', '.join(known)}"
        hint = "it is for smoke only" if key in KEYS["smoke"] else hint
        raise InputError(f"{where} has an unknown setting {key!r}; {hint}")


def _source_beside(folder: Path, source: str) -> str:
    """Resolves a load's path against `folder`. An installed module keeps its name."""
    top = source.partition(".")[0]
    is_file = os.sep in source or source.endswith((".py", ".so", ".dylib"))
    is_here = top.isidentifier() and ((folder / top).is_dir() or any(folder.glob(f"{top}.*")))
    return str(folder / os.path.expanduser(source)) if is_file or is_here else source


def _beside(folder: Path, key: str, parameter: click.Parameter, text: str) -> str:
    if isinstance(parameter.type, click.Path):
        return str(folder / os.path.expanduser(text))
    if key == "against":  # a bare name may be a command
        is_here = os.sep in text or (text and (folder / text).is_dir())
        return str(folder / os.path.expanduser(text)) if is_here else text
    if key in ("load", "against-load"):
        return _source_beside(folder, text)
    if key in ("target", "reference"):
        operators, equals, function = text.rpartition("=")
        source, colon, name = function.rpartition(":")
        return f"{operators}{equals}{source and _source_beside(folder, source)}{colon}{name}"
    return text


def _value(path: Path, key: str, given: Any, parameter: click.Parameter, ctx: click.Context) -> Any:
    if getattr(parameter, "is_flag", False):
        if type(given) is not bool:
            raise InputError(f"{path}: {key} takes true or false, not {reprlib.repr(given)}")
        return given
    items = given if isinstance(given, list) and parameter.multiple else [given]
    if any(type(item) not in (str, int, float) or "\0" in str(item) for item in items):
        wanted = "text, or a list of texts" if parameter.multiple else "one text or number"
        raise InputError(f"{path}: {key} takes {wanted}, not {reprlib.repr(given)}")
    texts = [_beside(path.parent, key, parameter, str(item)) for item in items]
    value = texts if parameter.multiple else texts[0]
    try:
        parameter.type_cast_value(ctx, value)
        if parameter.callback and key != "rules":  # a file that a flag replaces need not be there
            parameter.process_value(ctx, value)
    except click.BadParameter as error:
        raise InputError(f"{path}: {key}: {error.message}") from None
    return value


def _parameters(command: click.Command, keys: Iterable[str]) -> Iterator[tuple[str, Any]]:
    for key in keys:
        yield from ((key, p) for p in command.params if {key, f"--{key}"} & set(p.opts))


def defaults_for(command: click.Command, ctx: click.Context) -> _Table:
    if (found := _find()) is None:
        return {}
    path, table = found
    _check_keys(table, (*KEYS["smoke"], *KEYS), str(path))
    for name, keys in KEYS.items():
        _check_keys(table.get(name, {}), keys, f"{path}: [{name}]")
    name = command.name or ""
    given = table | (table.get(name, {}) if name in KEYS else {})
    return {
        parameter.name: _value(path, key, given[key], parameter, ctx)
        for key, parameter in _parameters(command, KEYS.get(name, _GENERAL))
        if key in given
    }
