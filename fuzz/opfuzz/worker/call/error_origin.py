"""Tells from a traceback whose code an error of a user's operator came through, and its words."""

import dis
import os
import re
import sys
import traceback
from importlib.machinery import EXTENSION_SUFFIXES
from types import BuiltinFunctionType, FrameType, ModuleType

import torch

from opfuzz.worker.operators.loading import is_torchs_file

_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__))
_WORD = re.compile(r"\w{1,20}", re.ASCII)
_MOST_TABLE_ENTRIES = 64


def _is_users_extension(value: object) -> bool:
    """Whether it is, or comes from, a compiled module that is neither torch's nor Python's."""
    module = sys.modules.get(value.__module__) if type(value) is BuiltinFunctionType else value
    if type(module) is not ModuleType or module.__name__ in sys.stdlib_module_names:
        return False
    path = vars(module).get("__file__") or ""
    return path.endswith(tuple(EXTENSION_SUFFIXES)) and not is_torchs_file(path)


def _wraps_extension(frame: FrameType) -> bool:
    named = map(frame.f_globals.get, frame.f_code.co_names)
    return any(map(_is_users_extension, (*named, *frame.f_locals.values())))


def innermost_code(error: BaseException) -> str:
    """Says whose Python code raised the error. Empty if none stood between it and opfuzz."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or (code := last.tb_frame.f_code).co_filename.startswith(_OUR_FOLDER):
        return ""
    if is_torchs_file(code.co_filename):
        return "wrapper" if code.co_filename == torch._ops.__file__ else "torch"
    if dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS":
        return "users-raise"
    return "wrapper" if _wraps_extension(last.tb_frame) else "users-code"


def words_nearby(error: BaseException) -> list[str]:
    """Lists the words that the user's Python code behind an error may compare a text with.

    They are its constants, and the keys of the tables that it uses.
    """
    words: set[object] = set()
    for frame, _ in traceback.walk_tb(error.__traceback__):
        code = frame.f_code
        if is_torchs_file(code.co_filename) or code.co_filename.startswith(_OUR_FOLDER):
            continue
        for value in (*code.co_consts, *map(frame.f_globals.get, code.co_names)):
            is_table = type(value) in (tuple, list, set, frozenset, dict)
            items = value if is_table and len(value) <= _MOST_TABLE_ENTRIES else (value,)  # type: ignore[arg-type]
            words.update(item for item in items if type(item) is str)  # type: ignore[union-attr]
    return sorted(word for word in map(str, words) if _WORD.fullmatch(word))
