"""The names that a symbol goes by, and the globs that pick symbols by them."""

import functools
import re
from fnmatch import fnmatchcase

from opfuzz._native.demangling import demangle, function_of
from optriage.evidence.cpp_names import simplify

# A function that is a template's argument, as with TORCH_FN, is usually inlined in the instance.
_FUNCTION_ARGUMENT = re.compile(r"[<,] ?&\(?((?:\w+::|\(anonymous namespace\)::)*\w+)")
_KIND_OF_CPU = re.compile(r"\b(?:DEFAULT|AVX2|AVX512|SVE\d*)::")
_SPELLED_OUT = re.compile(rf"[<(]|{_KIND_OF_CPU.pattern}")


def _mangled(symbol: bytes) -> str:
    return symbol.decode(errors="replace").partition(".")[0]


@functools.lru_cache(1 << 15)
def names_of(symbol: bytes) -> tuple[str, ...]:
    """Lists the functions whose code it holds: itself, and those whose lambdas it runs."""
    function, owners = function_of(symbol)
    text = demangle(_mangled(symbol)) if symbol.startswith(b"_Z") else ""
    wrapped = (simplify(name)[0] for name in _FUNCTION_ARGUMENT.findall(text))
    names = (name.removeprefix("::") for name in (function, *owners, *wrapped))
    return tuple(dict.fromkeys(filter(None, names)))


def is_named_by(glob: str, name: str) -> bool:
    """Whether the glob matches a qualified name, with or without its outer namespaces."""
    return fnmatchcase(name, glob.removeprefix("::")) or fnmatchcase(name, f"*::{glob}")


def names_matching(glob: str, symbol: bytes) -> list[str]:
    """Lists the symbol's names that match. A glob may spell out more of it, or be mangled."""
    names = names_of(symbol)
    if glob.startswith("_Z"):
        return [*names[:1]] if fnmatchcase(_mangled(symbol), glob) else []
    if _SPELLED_OUT.search(glob) and symbol.startswith(b"_Z"):
        words = [word.decode() for word in fragments_of(_KIND_OF_CPU.sub("", glob))]
        alike = [name for name in names if all(word in name for word in words)]
        return alike[:1] if fnmatchcase(demangle(_mangled(symbol)), f"*{glob}*") else []
    return [name for name in names if is_named_by(glob, name)]


def fragments_of(glob: str) -> list[bytes]:
    """Lists what every symbol that the glob matches has in its mangled name, longest first."""
    name = re.sub(r"\[[^]]*\]", "?", glob.replace("(anonymous namespace)", "")).strip()
    name = re.split(r"[<(]", name)[0].rpartition(" ")[2]
    words = {word for word in re.findall(r"\w+", name) if word not in ("std", "operator")}
    return [word.encode() for word in sorted(words, key=lambda word: (-len(word), word))]
