"""Changes a rejected case in the way that its error message suggests.

No message is known by heart. Each is read for what it mentions (arguments, ranks, sizes, dtypes,
layouts, words), and one such hint is applied at random. The next error says whether it helped.
"""

import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from opfuzz._generation.case_moves import unless_too_large
from opfuzz._generation.layouts import Layout, as_layout, in_layout_of
from opfuzz._generation.mutator import without_dangling_aliases
from opfuzz._generation.pools import is_too_large
from opfuzz._generation.rng import Rng
from optriage.case.model import Case, Constant, Quantized, Tensor, with_dtype, with_shape
from optriage.case.schema import Operator
from optriage.case.tree import dense_form, with_sizes
from optriage.evidence.error_messages import own_words

_DTYPE_WORDS = {
    "float32": r"float(?:32|ing)?|fp32",
    "float64": r"double|float64",
    "float16": r"half|float16|fp16",
    "bfloat16": r"bfloat16|bf16",
    "int64": r"long|int64|integral|integer",
    "int32": r"int|int32",
    "uint8": r"byte|uint8|unsigned char",
    "int8": r"char|int8",
    "bool": r"bool(?:ean)?",
    "complex64": r"complex\w*",
    "uint64": r"uint64",
    "float8_e4m3fn": r"float8\w*",
}
_DTYPES = {name: re.compile(rf"\bk?(?:{words})\b", re.I) for name, words in _DTYPE_WORDS.items()}
_LAYOUT_WORDS: dict[Layout, str] = {
    "coo": r"sparse|coo\b",
    "compressed": r"csr|csc|bsr|compressed",
    "quantized": r"quantized|\bqu?int|qscheme|affine",
    "nested": r"nested",
    "mkldnn": r"mkldnn|onednn|opaque",
    "dense": r"strided|dense|could not run",
}
_RANK = re.compile(
    r"\b(\d) ?-?(?:d\b|dim)|(?:dim\w*|rank)(?:\(\))?(?: \w+){0,3} (?:[=>]= )?(\d)\b|\b(\d) or \d",
    re.I,
)
_RANK_WORDS = {"matrix": 2, "matrices": 2, "vector": 1, "scalar": 0, "one-dim": 1, "two-dim": 2}
_SHAPE = re.compile(r"[\[({](\d+(?:(?:, ?|x)\d+)*)[\])}]")
_SHAPE_WITH_LETTERS = re.compile(r"[\[(]((?:\w{1,12}, ?)+\w{1,12})[\])]")
_MISSING_DIM = re.compile(r"Dimension (?:specified as|out of range .* but got) (\d)\b")
_NUMBER = re.compile(r"(?<![\w.:])\d{1,3}\b")
_QUOTED = re.compile(r"""["'`]([\w-]{1,20})["'`]""")
_READ_CHARACTERS = 300


class _Hints(NamedTuple):
    words: frozenset[str]
    ranks: tuple[int, ...]
    numbers: tuple[int, ...]
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[str, ...]
    layouts: tuple[Layout, ...]
    choices: tuple[str, ...]


@functools.lru_cache(maxsize=2048)
def read_hints(message: str) -> _Hints:
    lower = message.lower()
    ranks = [int("".join(groups)) for groups in _RANK.findall(message)]
    ranks += [rank for word, rank in _RANK_WORDS.items() if word in lower]
    ranks += [int(dim) + 1 for dim in _MISSING_DIM.findall(message)]
    shapes = [tuple(map(int, re.findall(r"\d+", text))) for text in _SHAPE.findall(message)]
    shapes += [
        tuple(int(size) if size.isdecimal() else 1 for size in re.findall(r"\w+", text))
        for text in _SHAPE_WITH_LETTERS.findall(message)
        if re.search(r"\b[A-Z]\b", text)  # such as [K, 5]
    ]
    dtypes = [name for name, pattern in _DTYPES.items() if pattern.search(message)]
    if "implemented for" in lower or "unsupported" in lower:  # it names the dtype that fails
        dtypes = ["float32", "float32", "int64", "complex64", "bool", "bfloat16"] if dtypes else []
    listed = re.search(r"(?:one of|either|must be|expected|supports?)\b:? (.*)", message)
    return _Hints(
        words=frozenset(re.findall(r"\w+", lower)),
        ranks=tuple(rank for rank in ranks if rank <= 6),
        numbers=tuple(dict.fromkeys(map(int, _NUMBER.findall(message)))),
        shapes=tuple(shape for shape in shapes if len(shape) <= 6 and max(shape) < 1000),
        dtypes=tuple(dtypes),
        layouts=tuple(name for name, words in _LAYOUT_WORDS.items() if re.search(words, lower)),
        choices=tuple(_QUOTED.findall(message) or re.findall(r"\w+", listed[1] if listed else "")),
    )


class _Repair:
    def __init__(self, rng: Rng, case: Case, operator: Operator, hints: _Hints) -> None:
        self._rng, self._case, self._operator, self._hints = rng, case, operator, hints

    def _change(self, fits: Callable[[Any], object], change: Callable[[Any], Any]) -> Case | None:
        """Changes an argument that fits: mostly one that the message names, and sometimes all."""
        rng, args = self._rng, self._case.args
        fitting = [name for name, value in args.items() if fits(value)]
        if not fitting:
            return None
        words = self._hints.words
        named = [n for n in fitting if n.lower() in words or (n == "self" and "input" in words)]
        if "out" in words:
            named += [p.name for p in self._operator.parameters if p.is_out and p.name in fitting]
        luck = rng.random()
        chosen = fitting if luck < 0.15 else [rng.pick(named if named and luck < 0.85 else fitting)]
        return Case(self._case.operator, args | {name: change(args[name]) for name in chosen})

    def _change_tensor(self, change: Callable[[Tensor, Any], Any]) -> Case | None:
        """Changes one tensor. `change` gets its dense form and the argument itself."""

        def one(value: Any) -> Any:
            if type(value) is tuple:
                return tuple(map(one, value))
            tensor = dense_form(value)
            return change(tensor, value) if tensor else value

        def holds_tensor(value: Any) -> object:
            return dense_form(value[0] if type(value) is tuple and value else value)

        return self._change(holds_tensor, one)

    def _change_shape(self, change: Callable[[tuple[int, ...]], tuple[int, ...]]) -> Case | None:
        def reshape(tensor: Tensor, value: Any) -> Any:
            changed = with_shape(tensor, change(tensor.shape))
            if is_too_large(changed):
                return value
            return in_layout_of(self._rng, changed, value)

        return self._change_tensor(reshape)

    def rank(self) -> Case | None:
        rng, rank = self._rng, self._rng.pick(self._hints.ranks)
        keep_front = rng.random() < 0.5

        def change(shape: tuple[int, ...]) -> tuple[int, ...]:
            padding = (rng.pick((1, 2, *shape)),) * rank
            return (*shape, *padding)[:rank] if keep_front else (*padding, *shape)[len(shape) :]

        return self._change_shape(change)

    def shape(self) -> Case | None:
        shape = self._rng.pick(self._hints.shapes)
        return self._change_shape(lambda _: shape)

    def size(self) -> Case | None:
        rng, numbers = self._rng, self._hints.numbers
        old, new = rng.pick(numbers), rng.pick(numbers)

        def change(shape: tuple[int, ...]) -> tuple[int, ...]:
            if not shape:
                return (new,)
            dims = [dim for dim, size in enumerate(shape) if size == old != new]
            dim = rng.pick(dims or range(len(shape)))
            return (*shape[:dim], new, *shape[dim + 1 :])

        return self._change_shape(change)

    def size_everywhere(self) -> Case | None:
        """Changes a size everywhere, for one that must be a multiple or at least something."""
        sizes = [s for v in self._case.args.values() if (t := dense_form(v)) for s in t.shape]
        if not sizes:
            return None
        old, new = self._rng.pick(sizes), self._rng.pick(self._hints.numbers)
        return unless_too_large(with_sizes(self._case, {old: new}, in_numbers=False))

    def integer(self) -> Case | None:
        new = self._rng.pick((*self._hints.numbers, 1))

        def change(value: Any) -> Any:
            if type(value) is int:
                return new
            index = self._rng.below(len(value))
            return (*value[:index], new, *value[index + 1 :])

        return self._change(lambda v: type(v[0] if type(v) is tuple and v else v) is int, change)

    def length(self) -> Case | None:
        length = self._rng.pick(self._hints.numbers or (1, 2, 3, 4))
        if length > 12:
            return None
        return self._change(lambda v: type(v) is tuple and v, lambda v: (v * length)[:length])

    def dtype(self) -> Case | None:
        dtype = self._rng.pick(self._hints.dtypes)
        if dtype not in self._rng.dtypes:
            return None
        settings = {p.name for p in self._operator.parameters if p.type.required.kind == "dtype"}
        if settings and self._rng.random() < 0.3:
            changed = dict.fromkeys(settings, Constant(dtype))
            return Case(self._case.operator, self._case.args | changed)

        def change(tensor: Tensor, value: Any) -> Any:
            model = None if type(value) is Quantized else value
            return in_layout_of(self._rng, with_dtype(tensor, dtype), model)

        return self._change_tensor(change)

    def layout(self) -> Case | None:
        layout = self._rng.pick(self._hints.layouts)
        return self._change_tensor(lambda tensor, _: as_layout(self._rng, tensor, layout))

    def word(self) -> Case | None:
        word = self._rng.pick(self._hints.choices)
        return self._change(lambda value: type(value) is str, lambda _: word)


def repair(rng: Rng, case: Case, operator: Operator, message: str) -> Case | None:
    hints = read_hints(own_words(message)[:_READ_CHARACTERS])
    repairs = _Repair(rng, case, operator, hints)
    hinted = (
        (hints.ranks, [repairs.rank] * 6),
        (hints.shapes, [repairs.shape] * 3),
        (hints.numbers, [*[repairs.size] * 4, repairs.size_everywhere, *[repairs.integer] * 2]),
        (hints.dtypes, [repairs.dtype] * 6),
        (hints.layouts, [repairs.layout] * 4),
        (hints.choices, [repairs.word] * 3),
    )
    options = [option for hint, some in hinted if hint for option in some] + [repairs.length]
    for _ in range(3):
        if (repaired := rng.pick(options)()) and repaired != case:
            return without_dangling_aliases(repaired, case)
    return None
