"""Reads the names of a library's parameters, and finds them in its messages."""

import functools
import re
from collections.abc import Iterable
from typing import Literal, TypeAlias

Content: TypeAlias = Literal["offsets", "lengths", "permutation", "indices", "mask", "one", "data"]

_CONTENTS: tuple[tuple[Content, str], ...] = (
    ("offsets", r"offset|cumsum|cu|\w*ptr|csr|split|start"),
    ("lengths", r"length|\w*len|count|size|numel|shape|num|row|column"),
    ("permutation", r"perm|permute|permutation|order"),
    ("indices", r"index|indice|idx|id|map|\w*mapping|location|position|placement|type?|label"),
    ("mask", r"mask"),
    ("one", r"rate|lr|step"),
    ("data", r"weight|value|grad|output|input|data|embedding|emb|state|scale"),
)
_SAYS_NOTHING = frozenset(("list", "tensor", "group"))


@functools.lru_cache(maxsize=4096)
def words_of(name: str) -> tuple[str, ...]:
    """Splits a name in either style into words, each in lower case and singular."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)
    return tuple(word.lower().removesuffix("s") or "s" for word in words)


@functools.cache
def content_of(name: str) -> Content:
    """Guesses what a tensor holds. The last word decides: `index_weights` are weights."""
    words = [word for word in words_of(name) if word not in _SAYS_NOTHING]
    if words[:1] == ["num"] or words[:1] == ["cu"]:
        words = words[:1]
    if "per" in words[1:]:  # as in `rows_per_table`
        words = words[: words.index("per", 1)]
    for word in reversed(words):
        for content, pattern in _CONTENTS:
            if re.fullmatch(pattern, word):
                return content
    return "data"


def meant_by(identifier: str, names: Iterable[str]) -> list[str]:
    """Lists the parameters that a variable may stand for, which C++ often spells another way."""
    said = set(words_of(identifier))
    by_words = {name: set(words_of(name)) for name in names}
    if identifier in by_words:
        return [identifier]
    same = [name for name, words in by_words.items() if words == said]
    return same or [name for name, words in by_words.items() if words <= said or said <= words]


@functools.lru_cache(maxsize=2048)
def named_in(message: str, names: tuple[str, ...]) -> list[str]:
    """Lists the parameters that a message speaks of."""
    said = dict.fromkeys(re.findall(r"[A-Za-z_]\w*", message))
    if exact := [name for name in names if name in said]:
        return exact
    return [*dict.fromkeys(n for word in said if len(word) > 3 for n in meant_by(word, names))]
