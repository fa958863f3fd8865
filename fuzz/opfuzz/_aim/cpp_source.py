"""Reads the functions, macros and constants that a C++ or CUDA file defines."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opfuzz._aim.cpp_tokens import Token, tokens_of

SUFFIXES = tuple(".c .cc .cpp .cxx .cu .hip .m .mm".split())  # noqa: SIM905
HEADER_SUFFIXES = tuple(".h .hh .hpp .hxx .cuh .inc .inl .ipp .tcc".split())  # noqa: SIM905

_CLOSING = {"(": ")", "[": "]", "{": "}", "<": ">"}
_NO_NAMES = re.compile(
    r"noexcept|decltype|alignas|requires|throw|sizeof|__(attribute|launch_bounds|align)__|__declspec"
)
_INLINING = {"static", "inline", "constexpr", "template", "__global__", "__device__"}
# torch's macros that start a function, with the method that each defines.
_STRUCTURED = re.compile(r"TORCH_(?:PRECOMPUTE_)?(META|IMPL)_FUNC2?")
_REGISTRATION = re.compile(r"\w*TORCH_LIBRARY\w*|PYBIND11_MODULE")


class Definition(NamedTuple):
    name: str  # with its namespaces and classes; empty for what has none, such as an #include
    word: str  # what other code mentions it by
    first_line: int
    last_line: int
    tokens: tuple[str, ...]
    is_function: bool = False
    may_be_inlined: bool = True

    @property
    def is_on_device(self) -> bool:
        return "__global__" in self.tokens or "__device__" in self.tokens

    def mentions(self, word: str) -> bool:
        lines = (token.split() for token in self.tokens if token.startswith("# "))
        return word in self.tokens or any(word in line for line in lines)


def _group(opening: Token, rest: Iterator[Token]) -> list[Token]:
    """Takes tokens as far as the bracket that closes this one."""
    taken, depth = [opening], 1
    for token in rest:
        taken.append(token)
        depth += (token.text == opening.text) - (token.text == _CLOSING[opening.text])
        if not depth:
            break
    return taken


def _outline(head: Sequence[Token]) -> list[Token]:
    """Drops the arguments of templates, and leaves of any other group one token, such as `(a)`."""
    outline: list[Token] = []
    rest = (token for token in head if not token.is_directive)
    for token in rest:
        if token.text == "operator":  # with its sign, as far as the parameters
            next(rest, None)
            opening = next((one for one in rest if one.text == "("), None)
            outline += [token, Token("()", token.line)]
            _group(opening or Token("(", 0), rest)
        elif token.text in _CLOSING:
            inside = " ".join(one.text for one in _group(token, rest))
            outline += [] if token.text == "<" else [Token(inside, token.line)]
        else:
            outline.append(token)
    return outline


def _function_name_at(words: Sequence[str]) -> int | None:
    """Finds the name before the parameters. Macros with arguments may stand on either side."""
    found: list[int] = []
    for index, word in enumerate(words):
        if word == "=" or (word in ("class", "struct", "union", "enum", "namespace") and found):
            found.clear()
        if word == "=" or (word in (":", "->") and found):
            break
        is_called = "".join(words[index + 1 : index + 2]).startswith("(")
        if is_called and word.isidentifier() and not _NO_NAMES.fullmatch(word):
            found.append(index)
    return next((index for index in found[::-1] if not words[index].isupper()), None) or (
        found[-1] if found else None
    )


def _qualified(words: Sequence[str], index: int) -> list[str]:
    parts = [words[index]]
    if index and words[index - 1] == "~":
        parts, index = [f"~{words[index]}"], index - 1
    while index > 1 and words[index - 1] == "::" and words[index - 2].isidentifier():
        index -= 2
        parts.insert(0, words[index])
    return parts


def _scope_opened(words: list[str]) -> list[str] | None:
    """Returns the names that a brace after these words adds, if it opens a namespace or class."""
    if words[-2:] == ["extern", '"C"']:
        return []
    starts = [
        n for n, word in enumerate(words) if word in ("namespace", "class", "struct", "union")
    ]
    if not starts or "=" in words or "enum" in words:
        return None
    own = [*words[starts[-1] + 1 :], ":"]
    names = [word for word in own[: own.index(":")] if word.isidentifier() and word != "final"]
    if words[starts[-1]] != "namespace":
        return [*names[-1:], ""]  # what is defined in a class is inline
    # One in capitals is a macro, such as CPU_CAPABILITY. An empty name stands for internal linkage.
    return [name for name in names if not name.isupper()] if names else [""]


class _Reader:
    def __init__(self, source: str) -> None:
        self._rest = tokens_of(source)
        self._scopes: list[list[str]] = []
        self._head: list[Token] = []  # of the declaration so far
        self.definitions: list[Definition] = []
        for token in self._rest:
            self._take(token)
        self._end_statement()

    def _take(self, token: Token) -> None:
        if token.is_directive:
            name = "".join(re.findall(r"^# define (\w+)", token.text))
            self.definitions.append(Definition(name, name, token.line, token.line, (token.text,)))
        elif token.text == "{":
            self._open(token)
        elif token.text in (";", "}"):
            self._end_statement()
            if token.text == "}" and self._scopes:
                self._scopes.pop()
        else:
            self._head += _group(token, self._rest) if token.text == "(" else [token]

    def _end_statement(self) -> None:
        head, self._head = self._head, []
        if head:
            words = [token.text for token in _outline(head)]
            ends = (n for n, word in enumerate(words) if word[0] in "={")
            names = [word for word in words[: next(ends, 0)] if word.isidentifier()]
            name, tokens = "".join(names[-1:]), tuple(token.text for token in head)
            self.definitions.append(Definition(name, name, head[0].line, head[-1].line, tokens))

    def _open(self, brace: Token) -> None:
        outline = _outline(self._head)
        words = [token.text for token in outline]
        index = _function_name_at(words)
        if index is None and (scope := _scope_opened(words)) is not None:
            self._scopes.append(scope)
            self._head = []
            return
        self._head += _group(brace, self._rest)
        if index is not None and not (":" in words[index:] and words[-1].isidentifier()):
            self._end_function(words, index, outline[index].line)  # it was no `member{1}`

    def _end_function(self, words: list[str], index: int, line: int) -> None:
        head, self._head = self._head, []
        tokens, parts = tuple(token.text for token in head), _qualified(words, index)
        arguments = re.findall(r"\w+", words[index + 1])
        if structured := _STRUCTURED.fullmatch(parts[-1]):
            parts = [f"structured_{'_'.join(arguments)}", structured[1].lower()]
        scopes = [name for scope in self._scopes for name in scope]
        path = [*filter(None, scopes), *parts]
        word = path[-2] if parts[-1] == "operator" and len(path) > 1 else parts[-1]
        if _REGISTRATION.fullmatch(word):  # which runs on loading, and in no call
            self.definitions.append(Definition("", "", line, head[-1].line, tokens))
            return
        is_inline = "" in scopes or any(w in _INLINING or "INLINE" in w for w in words[:index])
        self.definitions.append(
            Definition("::".join(path), word, line, head[-1].line, tokens, True, is_inline)
        )


def definitions_in(source: str) -> list[Definition]:
    return _Reader(source).definitions
