"""Finds the tensor that a message is about, where it gives a dtype or a number and no name.

Of "expected Long but found Float", each float tensor in turn is marked with a rare dtype. The
message then says "found Short" for the culprit alone.
"""

import re
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeAlias

from opfuzz._generation.climbing.measures import Measure, first_tensor, with_tensors
from opfuzz._generation.climbing.names import content_of, named_in
from opfuzz._generation.rng import Rng
from optriage.case.model import Case, Tensor, with_dtype

# It yields cases, and is sent the message that each was rejected with.
Search: TypeAlias = Generator[Case, str, tuple[Case, str] | None]

_DTYPE_WORDS = {
    "bfloat16": "bfloat16|bf16", "float16": "half|float16|fp16", "float64": "double|float64",
    "float32": "float32|fp32|float", "int64": "long int|long|int64|i64",
    "int16": "short int|short|int16", "uint8": "unsigned char|byte|uint8",
    "int8": "signed char|char|int8", "int32": "int32|i32|int", "bool": "bool",
}  # fmt: skip
_DTYPE = re.compile(
    r"\bk?(?:" + "|".join(f"(?P<{n}>{words})" for n, words in _DTYPE_WORDS.items()) + r")(?:_t)?\b",
    re.IGNORECASE,
)
_USUAL_DTYPES = ("int64", "float32", "int32", "uint8", "float16", "float64", "bool", "int8")


def dtypes_in(message: str) -> list[Any]:
    return [found.lastgroup for found in _DTYPE.finditer(message)]


def numbers_in(message: str) -> list[Any]:
    return [int(text) for text in re.findall(r"(?<![\w.])-?\d{1,9}(?!\d)", message)]


def retyped(case: Case, name: str, dtype: str) -> Case:
    def change(tensor: Tensor) -> Tensor:
        # Rounded data would be wild as indices, so it starts from zeros.
        is_rounded = "float" in tensor.dtype and dtype in ("int32", "int64")
        return Tensor(dtype, tensor.shape) if is_rounded else with_dtype(tensor, dtype)

    return with_tensors(case, name, change)


class _Trait(NamedTuple):
    topic: str  # the messages that may be about it
    said: Callable[[str], list[Any]]
    read: Callable[[Tensor], Any]
    put: Callable[[Case, str, Any], Case]
    mark: Any
    usual: Sequence[Any]  # for a message that does not say what it wants


_TRAITS = (
    _Trait("", dtypes_in, lambda t: t.dtype, retyped, "int16", _USUAL_DTYPES),
    _Trait(
        r"(?i)dim|rank|\d-?d\b", numbers_in, lambda t: len(t.shape),
        lambda case, name, rank: Measure(name, "rank").put(case, rank), 6, (2, 1, 3, 4),
    ),
    _Trait(
        r"elements", numbers_in, lambda t: t.numel,
        lambda case, name, count: Measure(name, "numel").put(case, count), 19, (1,),
    ),
)  # fmt: skip


def _suspects(rng: Rng, case: Case, message: str, trait: _Trait) -> list[tuple[str, Any]]:
    """Lists the tensors that have what the message mentions, the likeliest first."""
    said, named = trait.said(message), named_in(message, tuple(case.args))
    held = {name: first_tensor(value) for name, value in case.args.items()}
    found = [(n, trait.read(t)) for n, t in held.items() if t and trait.read(t) in said]
    wants_indices = said[:1] in (["int32"], ["int64"])

    def doubt(suspect: tuple[str, Any]) -> tuple[bool, bool, bool, float]:
        name, has = suspect
        is_unlikely = (content_of(name) == "data") == wants_indices
        return name not in named, has != said[-1], is_unlikely, rng.random()

    return sorted(found, key=doubt)


def _is_marked(before: list[Any], after: list[Any], had: Any, mark: Any) -> bool:
    changes = {pair for pair in zip(before, after, strict=False) if pair[0] != pair[1]}
    return len(before) == len(after) and changes == {(had, mark)}


def mend_culprit(rng: Rng, case: Case, message: str) -> Search:
    """Returns the case with the culprit mended, and its next message."""
    for trait in _TRAITS:
        said = trait.said(message) if re.search(trait.topic, message) else []
        for name, had in _suspects(rng, case, message, trait) if said else ():
            answer = yield trait.put(case, name, trait.mark)
            if not _is_marked(said, trait.said(answer), had, trait.mark):
                continue
            wanted = [one for one in dict.fromkeys(said) if one != had]
            usual = [one for one in trait.usual if one != had]
            for new in wanted or usual:
                if (mended := trait.put(case, name, new)) == case:
                    continue
                answer = yield mended
                if not _is_marked(said, trait.said(answer), had, new):
                    return mended, answer
    return None
