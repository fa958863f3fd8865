"""A case: one call as plain data. docs/formats.md describes every field.

Cases are never changed in place, so a mutated case shares its untouched parts with its parent.
"""

from __future__ import annotations

import itertools
import math
from typing import Literal, TypeAlias, cast

import msgspec

from optriage.case.dtypes import DTYPES


class _Node(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    pass


class Complex(_Node, tag="complex", frozen=True):
    real: float
    imag: float


Element: TypeAlias = bool | int | float | Complex


class Tensor(_Node, tag="tensor", frozen=True):
    """A dense tensor on the smallest storage that holds it. `values` repeat to fill it."""

    dtype: str
    shape: tuple[int, ...]
    values: tuple[Element, ...] = (0,)
    strides: tuple[int, ...] | None = None  # None: contiguous
    offset: int = 0
    conj: bool = False
    neg: bool = False
    device: str | None = None  # None: the device under test

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def storage_elements(self) -> int:
        if self.strides is None or 0 in self.shape:
            return self.offset + math.prod(self.shape)
        reach = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return self.offset + reach + 1


class Sparse(_Node, tag="sparse", frozen=True):
    """`indices` holds one tensor for COO, and the compressed then the plain indices otherwise."""

    layout: Literal["sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc"]
    shape: tuple[int, ...]
    indices: tuple[Tensor, ...]
    values: Tensor
    coalesced: bool = False


class Quantized(_Node, tag="quantized", frozen=True):
    """float32 `data`, quantized per tensor, or per channel along `axis`."""

    dtype: str
    data: Tensor
    scale: float = 1.0
    zero_point: int = 0
    axis: int | None = None


class Nested(_Node, tag="nested", frozen=True):
    parts: tuple[Tensor, ...]


class Mkldnn(_Node, tag="mkldnn", frozen=True):
    data: Tensor


class Storage(_Node, tag="storage", frozen=True):
    data: Tensor


class Alias(_Node, tag="alias", frozen=True):
    """The dense tensor passed as argument `of`, or a view of it."""

    of: str
    view: Literal["same", "transposed", "tail"] = "same"


class Constant(_Node, tag="constant", frozen=True):
    """A dtype, layout, memory format or qscheme, by its name in the torch module."""

    name: str


class Device(_Node, tag="device", frozen=True):
    name: str | None = None  # None: the device under test


class Generator(_Node, tag="generator", frozen=True):
    seed: int = 0


class Result(_Node, tag="result", frozen=True):
    """What another call returns, for arguments that cannot be spelled out (packed weights)."""

    case: Case


Item: TypeAlias = (
    bool | int | float | str | Complex | Constant | Device | Generator | Alias | Result
    | Tensor | Sparse | Quantized | Nested | Mkldnn | Storage | None
)  # fmt: skip
Value: TypeAlias = Item | tuple[Item | tuple[Item, ...], ...]


Names: TypeAlias = tuple[tuple[str, str], ...]  # parameters in order, each with its argument
# An argument, an item of a list, or a tensor's "dtype", its "values" or one size in its "shape".
Place: TypeAlias = tuple[str | int, ...]


class Helper(_Node, frozen=True):
    """What a module is passed to before its call, or what takes an optimizer's step."""

    function: str
    names: Names = ()


class Route(_Node, frozen=True):
    """How a valid public call was seen to pass its arguments on to the operator."""

    links: tuple[tuple[Place, Place], ...]  # a place in this call, and one in the operator's
    direct: bool = False  # the operator got no tensors but the call's own


class Via(_Node, frozen=True):
    """A documented function, module or optimizer that is called in the operator's place."""

    function: str
    names: Names  # of a function, of a module's call, or of an optimizer's constructor
    positional: int  # how many go without a keyword
    # A backward pass starts from the sum of the result, or of the first of several.
    gradients: tuple[str, ...] = ()  # the arguments that ask for one
    first_result: bool = False
    settings: Names = ()  # of a module's constructor
    inference: bool = False  # the module is in evaluation mode, and autograd is off
    grad: str = ""  # the argument that becomes the `grad` of the first, which is then a Parameter
    state: tuple[str, ...] = ()  # the arguments that an optimizer loads as its state
    helper: Helper | None = None
    route: Route | None = None

    @property
    def is_module(self) -> bool:
        return self.function.rpartition(".")[0] == "torch.nn"

    @property
    def is_optimizer(self) -> bool:
        return self.function.startswith("torch.optim.")

    @property
    def title(self) -> str:
        """The name that a bucket is public by."""
        return self.helper.function if self.helper else self.function

    @property
    def keywords(self) -> Names:
        """Every parameter that gets its argument by name."""
        helped = self.helper.names if self.helper else ()
        return self.names[self.positional :] + self.settings + helped

    def arranged(self, case: Case) -> tuple[list[str], dict[str, str]]:
        """Returns the names of the positional arguments, and of the others by their keywords."""
        leading = (name for _, name in self.names[: self.positional])
        positional = list(itertools.takewhile(case.args.__contains__, leading))
        return positional, given(self.names[len(positional) :], case)


def given(names: Names, case: Case) -> dict[str, str]:
    """Returns the arguments that the case has, by their keywords."""
    return {public: name for public, name in names if name in case.args}


class Case(_Node, frozen=True):
    operator: str
    args: dict[str, Value]  # by parameter name; a missing one takes its default
    backward: bool = False
    via: Via | None = None


def contiguous_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= size or 1
    return tuple(reversed(strides))


def is_plainly_laid_out(tensor: Tensor) -> bool:
    return tensor.strides is None and not (tensor.offset or tensor.conj or tensor.neg)


def elements_as(values: tuple[Element, ...], dtype: str) -> tuple[Element, ...]:
    """Returns the nearest values that a tensor of `dtype` can be made from."""
    category, _, lowest, highest = DTYPES[dtype]
    kinds: set[type] = {*map(type, values)}
    if kinds in ({int}, {float}) and category != "bool":
        numbers = cast(tuple[float, ...], values)
        # A NaN that comes first fails these tests, and a later one stays as it is.
        if lowest <= min(numbers) and max(numbers) <= highest:
            if category in ("float", "complex"):
                return values if float in kinds else tuple(map(float, numbers))
            if int in kinds:
                return values

    def clamp(number: float) -> float:
        return min(max(number, lowest), highest) if math.isfinite(number) else number

    def convert(value: Element) -> Element:
        if isinstance(value, Complex):
            if category == "complex":
                return Complex(clamp(value.real), clamp(value.imag))
            value = value.real
        if category == "bool":
            return bool(value)
        if category in ("float", "complex"):
            return clamp(float(value))
        return 0 if value != value else int(min(max(value, lowest), highest))

    return tuple(map(convert, values))


def with_dtype(tensor: Tensor, dtype: str) -> Tensor:
    category = DTYPES[dtype].category
    return msgspec.structs.replace(
        tensor,
        dtype=dtype,
        values=elements_as(tensor.values, dtype),
        conj=tensor.conj and category == "complex",
        neg=tensor.neg and category in ("float", "complex"),
    )


def with_shape(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Gives the tensor another shape, keeping the order and kind of its strides where it can."""
    old = tensor.strides
    if old is None or len(shape) != len(old):
        return msgspec.structs.replace(tensor, shape=shape, strides=None)
    innermost_first = sorted(range(len(shape)), key=lambda dim: (old[dim], -dim))
    strides, step = [0] * len(shape), min((stride for stride in old if stride), default=1)
    for dim in innermost_first:
        if old[dim]:
            strides[dim] = step
            step *= shape[dim] or 1
    return msgspec.structs.replace(tensor, shape=shape, strides=tuple(strides))
