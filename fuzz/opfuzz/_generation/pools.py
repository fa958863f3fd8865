"""The values that arguments are drawn from. A repeated entry is drawn more often."""

import functools
import math
import random

from optriage.case.model import Complex, Element, Tensor, elements_as
from optriage.case.sparse import SPARSE_LAYOUTS

SMALL_SIZES = (1, 1, 2, 2, 2, 3, 3, 4, 4, 5, 6, 8)
RANKS = (0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5)
# Vectorized loops treat a tail apart, and blocked kernels switch paths at these.
VECTOR_SIZES = (7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 128, 129)
# Past a block or grid limit, a grain size, and the range of a 16-bit integer.
STRETCHED_SIZES = (1025, 1025, 1025, 2**15 + 1, 2**16 + 1)
# Keeps one call in the milliseconds.
MOST_ELEMENTS = 2**17 + 2
MOST_CASE_BYTES = 8 << 10

SMALL_INTS = (0, 0, 1, 1, 1, 2, 2, 3, 4, 5, 8, -1, -1, -2)
BOUNDARY_INTS = (
    2**63 - 1, -(2**63), 2**62, -(2**62), 2**40, -(2**40), 2**32, 2**32 + 1, 2**31, 2**31 - 1,
    -(2**31), -(2**31) - 1, 2**16, 256, 100, -100,
)  # fmt: skip
PLAIN_FLOATS = (0.0, 0.1, 0.5, 0.5, 1.0, 1.0, 2.0, 1e-5, -1.0, 3.0)
EXTREME_FLOATS = (
    math.nan, math.nan, math.inf, -math.inf, -0.0, 0.0, 1e30, -1e30, 1e-30, 1e308, 5e-324,
    2.0**31, 2.0**63, -(2.0**63), -1.5,
)  # fmt: skip

COMMON_DTYPES = (
    *("float32",) * 10, *("float64", "int64") * 2, "int32", "bool", "float16", "bfloat16",
    "uint8", "int8", "complex64",
)  # fmt: skip
KERNEL_DTYPES = (*dict.fromkeys(COMMON_DTYPES), "int16", "complex128", "uint16", "uint32", "uint64")
LAYOUTS = ("strided", *SPARSE_LAYOUTS, "_mkldnn", "jagged")
MEMORY_FORMATS = ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d")
QSCHEMES = ("per_tensor_affine", "per_channel_affine", "per_tensor_symmetric")

# What torch's text parameters take, by parameter name.
WORDS = {
    "reduce": ("sum", "mean", "amax", "amin", "prod", "max", "min", "add", "multiply"),
    "mode": ("constant", "reflect", "replicate", "circular", "reduced", "complete", "r"),
    "norm": ("forward", "backward", "ortho"),
    "padding": ("same", "valid"),
    "UPLO": ("L", "U"),
    "rounding_mode": ("floor", "trunc"),
    "interpolation": ("linear", "lower", "higher", "midpoint", "nearest"),
    "approximate": ("none", "tanh"),
    "driver": ("gels", "gelsy", "gelsd", "gelss"),
    "ord": ("fro", "nuc"),
    "p": ("fro", "nuc"),
    "side": ("left", "right"),
    "padding_side": ("left", "right"),
    "indexing": ("ij", "xy"),
    "pad_mode": ("reflect", "constant"),
    "equation": ("ij,jk->ik", "ii->i", "i,i", "...ij->...ji", "i->", "ij,ij,ij->", "...,..."),
}
ANY_WORDS = ("none", "none", "relu", "sum", "add", "mean", "gelu", "", "x")

_Pattern = tuple[Element, ...]


def is_too_large(tensor: Tensor) -> bool:
    """Whether it has too many elements. Sizes of 0 are left out: torch multiplies the others."""
    spanned = math.prod(filter(None, tensor.shape))
    return spanned > MOST_ELEMENTS or (
        tensor.strides is not None and tensor.storage_elements > MOST_ELEMENTS
    )


def _drawn(low: float, high: float, whole: bool = False) -> list[_Pattern]:
    """Patterns of prime length, so that rows rarely repeat and matrices have full rank."""
    source = random.Random(f"{low} {high}")
    draw = (lambda: source.randint(int(low), int(high))) if whole else None
    return [
        tuple(draw() if draw else round(source.uniform(low, high), 2) for _ in range(length))
        for length in (7, 11, 13)
    ]


_COUNTING: list[_Pattern] = [(0,), (0, 1), (0, 1, 2), (1, 0), tuple(range(8)), (1,), (2,)]
_PATTERNS: dict[str, list[_Pattern]] = {
    "plain": [*_drawn(-2, 2), *_drawn(0.05, 0.95), *_drawn(1, 3), (1,), (0,)],
    "index": [(0,), (0,), *_COUNTING, *_drawn(0, 1, whole=True)],
    "bad index": [
        (-1,), (0, -1), (-2, 0), (-9,), (3, 1, 0), (9,), (0, 9), (100,), (0, 100, 1),
        *((value,) for value in BOUNDARY_INTS[:12]), (0, 2**40), (0, -(2**40)), (0, 2**31 - 1),
        (2**62, 2**62, 2**62, 2**62, 1), (2**63 - 1, 2**63 - 1, 2),
    ],
    "extreme": [
        *((value,) for value in EXTREME_FLOATS), (1, math.nan), (math.nan, 0, 1),
        (math.inf, -math.inf), (0, math.inf), (-1,), (-1e308, 1e308), (-1e308, -1),
    ],
}  # fmt: skip


@functools.cache
def patterns(flavour: str, dtype: str) -> list[_Pattern]:
    """Lists tensor contents. They are cached, so a worker knows by identity what it has packed."""
    chosen = _PATTERNS[flavour]
    if dtype.startswith("complex"):
        chosen = (
            chosen
            + [
                tuple(Complex(float(a), float(b)) for a, b in zip(p, p[::-1], strict=True))  # type: ignore[arg-type]
                for p in chosen[:4]
            ]
        )
    return [elements_as(pattern, dtype) for pattern in chosen]


# Operators share blocks, so a valid call of a relative reaches nothing new. This many are kept
# regardless, to be mutated.
FEWEST_VALID_PARENTS = 6
