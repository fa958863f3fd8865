"""An operator's schema as plain data."""

from __future__ import annotations

import functools
import re
from fnmatch import fnmatchcase
from typing import Literal, TypeAlias

import msgspec

from optriage.case.model import Value

TypeKind: TypeAlias = Literal[
    "tensor", "int", "float", "bool", "scalar", "complex", "str", "dtype", "layout",
    "memory_format", "qscheme", "device", "generator", "storage", "optional", "list",
    "object", "other",
]  # fmt: skip


class Type(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: TypeKind
    item: Type | None = None  # of an optional or a list
    name: str = ""  # of an object or other type

    @property
    def required(self) -> Type:
        return self.item if self.kind == "optional" and self.item else self

    @property
    def innermost(self) -> Type:
        return self.item.innermost if self.item else self


class Parameter(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    type: Type
    length: int | None = None  # the N of `int[N]`
    keyword_only: bool = False
    has_default: bool = False
    default: Value = None
    written: bool = False

    @property
    def is_out(self) -> bool:
        return self.written and self.keyword_only


class Operator(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str  # in full: aten::var.correction
    schema: str
    parameters: tuple[Parameter, ...]
    returns: tuple[Type, ...] = ()
    kernels: tuple[str, ...] = ()  # dispatch keys with a kernel
    random: bool = False
    function: str = ""  # for a target, which is no operator of torch's: its name in a script
    elementwise: bool = False

    @property
    def written(self) -> set[str]:
        """The parameters that it may write. Nothing says which ones a target leaves alone."""
        return {one.name for one in self.parameters if one.written or self.function}

    @property
    def takes_tensors(self) -> bool:
        return any(one.type.innermost.kind == "tensor" for one in self.parameters)

    @property
    def positional(self) -> tuple[str, ...]:
        return tuple(one.name for one in self.parameters if not one.keyword_only)


def base_name(operator: str) -> str:
    """Strips the overload from a name such as `aten::var.correction`."""
    return operator.partition(".")[0]


def namespace_of(operator: str) -> str:
    return operator.partition("::")[0]


_TORCHS_NAMESPACES = frozenset((
    "aten", "prims", "quantized", "_quantized", "quantization", "sparse", "mkl", "mkldnn",
    "mkldnn_prepacked", "prepacked", "onednn", "inductor", "static_runtime", "export", "_native",
    "_test",
))  # fmt: skip


def is_torchs(operator: str) -> bool:
    """Whether it is in a namespace of torch's. Only there does a name say what is promised."""
    return namespace_of(operator) in _TORCHS_NAMESPACES


# How people spell an operator in Python, and what that means in the catalog.
_SPELLINGS = (
    (r"torch\.ops\.(\w+)\.", r"\1::"),
    (r"(?:torch\.)?(linalg|fft|special)\.", r"aten::\1_"),
    (r"(?:torch\.nn\.functional|nn\.functional|F|torch\.Tensor|Tensor|torch|aten)\.", "aten::"),
)


def catalog_spelling(name: str) -> str:
    """Spells `F.linear` as `aten::linear`. The name may be a glob."""
    name = name.strip().removesuffix("()")
    for spelling, meaning in _SPELLINGS:
        if found := re.match(spelling, name):
            return found.expand(meaning) + name[found.end() :]
    return name


def is_named_by(pattern: str, operator: str) -> bool:
    """Whether a `pattern` in the catalog's spelling matches the operator."""
    if "::" not in pattern:
        operator = operator.partition("::")[2]
    full = operator if "." in operator else f"{operator}.default"
    return fnmatchcase(base_name(operator), pattern) or (
        "." in pattern and fnmatchcase(full, pattern)
    )


def operator_of_call(source: str) -> str | None:
    """Guesses the operator behind the first call of torch in a line of Python."""
    called = re.search(r"\b(?:torch|F)(?:\.\w+)+(?=\()", source, re.ASCII)
    name = catalog_spelling(re.sub(r"_C\._\w+\.|\.default$", "", called[0])) if called else ""
    return name if re.fullmatch(r"[a-z]\w*::[a-z_]\w*(\.[A-Za-z_]\w*)?", name) else None


_VARIANT_PREFIX = re.compile(r"_*(?:foreach_|native_|special_|linalg_|slow_|thnn_|mkldnn_)?")
_VARIANT_SUFFIX = re.compile(
    r"(?:_(?:backward|forward|copy|functional|out|impl|helper|data|ex|with_indices|only|relu"
    r"|[123]d|interface|dense|legit|no_training|no_update|with_update))*_*$"
)


@functools.cache
def family(operator: str) -> str:
    """Returns the name that it shares with its in-place, foreach, backward and other variants."""
    name = base_name(operator).partition("::")[2]
    prefix = _VARIANT_PREFIX.match(name)
    return _VARIANT_SUFFIX.sub("", name[prefix.end() if prefix else 0 :]) or name


@functools.cache
def kin(operator: str) -> str:
    """Returns its family, joined with those for one, two and three spatial dimensions."""
    return re.sub(r"_?[123]d(?:_aa)?$", "", family(operator))
