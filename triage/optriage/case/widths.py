"""The wide dtype that stands for a narrow one, when a call is made again with more precision."""

from collections.abc import Mapping
from typing import Any

from optriage.case.model import Case, Constant
from optriage.case.tree import map_leaves

WIDER_FLOATS = {
    **dict.fromkeys(("float16", "bfloat16", "float32"), "float64"),
    **dict.fromkeys(("complex32", "complex64"), "complex128"),
}
WIDER_INTEGERS = dict.fromkeys(("uint8", "int8", "int16", "int32", "uint16", "uint32"), "int64")
# For an operator that takes nothing wider.
AS_SINGLE = dict.fromkeys(("float16", "bfloat16"), "float32")
WIDENINGS = {"float64": WIDER_FLOATS, "int64": WIDER_INTEGERS, "float32": AS_SINGLE}


def with_wider_constants(case: Case, wider: Mapping[str, str]) -> Case:
    """Changes the dtypes that the call names, and leaves its tensors as they are."""

    def widen(value: Any) -> Any:
        return Constant(wider.get(value.name, value.name)) if type(value) is Constant else value

    return map_leaves(case, widen)
