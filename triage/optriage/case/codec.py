"""Cases and what holds them: versioned JSON for keeping, and MessagePack between processes."""

import hashlib
import math
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from optriage.base.errors import InputError
from optriage.case.model import Case
from optriage.case.validity import problem_with

FORMAT_VERSION = 1
_FLOAT_KEY = "$float"  # no parameter can have this name
_CRASH_FILE_MARK = b"opfuzz case "

_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
T = TypeVar("T")

pack = msgspec.msgpack.Encoder().encode
unpack_case = msgspec.msgpack.Decoder(Case).decode


def _spell_floats(data: Any) -> Any:
    """Spells NaN and infinity as text, since JSON has neither and msgspec would write null."""
    if isinstance(data, float) and not math.isfinite(data):
        sign = "-" if math.copysign(1, data) < 0 else ""
        return {_FLOAT_KEY: f"{sign}{abs(data)}"}
    if isinstance(data, dict):
        return {key: _spell_floats(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_spell_floats(item) for item in data]
    return data


def _read_floats(data: Any) -> Any:
    if isinstance(data, dict):
        if data.keys() == {_FLOAT_KEY}:
            return float(data[_FLOAT_KEY])
        return {key: _read_floats(value) for key, value in data.items()}
    if isinstance(data, list):
        return [_read_floats(item) for item in data]
    return data


def to_plain(thing: object) -> Any:
    """Dicts and lists that any JSON writer can take without loss."""
    return _spell_floats(msgspec.to_builtins(thing))


def to_json(thing: msgspec.Struct | dict[str, Any]) -> str:
    text = msgspec.json.encode(thing)
    if b"null" in text:  # None, or a float that needs spelling; the quick way suits most cases
        text = msgspec.json.encode(to_plain(thing))
    return f'{{"version":{FORMAT_VERSION}{"" if text == b"{}" else ","}{text[1:].decode()}'


def from_json(text: str | bytes, kind: type[T], adapt: Callable[[Any], Any] = dict) -> T:
    """Reads a versioned object. `adapt` turns its stored fields into those of `kind`."""
    what = kind.__name__.lower()
    try:
        data = msgspec.json.decode(text, type=dict)
        version = data.pop("version", None)
        if type(version) is not int or version < 1:
            raise InputError(f"not a {what}: it has no format version")
        if version > FORMAT_VERSION:
            raise InputError(f"this {what} is from a newer opfuzz (format {version}); upgrade")
        spelled = _FLOAT_KEY in (text if isinstance(text, str) else text.decode())
        return msgspec.convert(adapt(_read_floats(data) if spelled else data), kind, str_keys=True)
    except (msgspec.DecodeError, *_MALFORMED) as error:
        raise InputError(f"not a {what}: {error}") from None


def case_from_json(text: str | bytes) -> Case:
    case = from_json(text, Case)
    if problem := problem_with(case):
        raise InputError(f"not a case: {problem}")
    return case


def is_crash_file(data: bytes) -> bool:
    return data.startswith(_CRASH_FILE_MARK)


def to_crash_file(case: Case) -> bytes:
    """Users keep libFuzzer's corpus and crash files, so these say which format they hold."""
    return b"%s%d\n%s" % (_CRASH_FILE_MARK, FORMAT_VERSION, pack(case))


def case_from_crash_file(data: bytes) -> Case:
    version, _, packed = data.removeprefix(_CRASH_FILE_MARK).partition(b"\n")
    if not is_crash_file(data) or not version.isdigit() or len(version) > 9:
        raise InputError("not a crash file: it has no format version")
    if int(version) > FORMAT_VERSION:
        raise InputError(f"this crash file is from a newer opfuzz (format {int(version)}); upgrade")
    try:
        case = unpack_case(packed)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise InputError(f"the crash file is damaged: {error}") from None
    if problem := problem_with(case):
        raise InputError(f"not a case: {problem}")
    return case


def digest(text: str, length: int = 16) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]
