"""A case's arguments as experiments see them: tensors of any layout, and numbers with roles."""

import math
import re
from typing import NamedTuple

from msgspec.structs import replace

from optriage.case.model import Case, Mkldnn, Quantized, Sparse, Tensor, Value, with_shape
from optriage.case.parameter_roles import Role, role_of
from optriage.case.schema import Operator, Parameter, Type
from optriage.case.sparse import sparse_like
from optriage.case.tree import Path, is_whole_argument, path_text, walk, with_value

# An experiment should stay quick, unless the case is that large already.
_MOST_ELEMENTS = 1 << 21
_MOST_SPARSE_SIZE = 130
_INDEX_NAME = re.compile(r"ind(ex|ices)|idx|offset|blank|^(at|pos|position|start|begin)$")
_SIZE_OF_A_DIM = re.compile(r"size|num_|head_|embed")


class Shaped(NamedTuple):
    path: Path
    value: Tensor | Sparse | Quantized | Mkldnn

    @property
    def name(self) -> str:
        return path_text(self.path)

    @property
    def shape(self) -> tuple[int, ...]:
        value = self.value
        return value.shape if isinstance(value, Tensor | Sparse) else value.data.shape

    def with_size(self, dim: int, size: int) -> tuple[int, ...]:
        return (*self.shape[:dim], size, *self.shape[dim + 1 :])

    def reshaped(self, case: Case, shape: tuple[int, ...]) -> Case:
        """Gives this argument another shape, or leaves the case as it was if it cannot."""
        value = self.value
        elements = math.prod(filter(None, shape))
        if elements > max(_MOST_ELEMENTS, math.prod(self.shape)) or shape == self.shape:
            return case
        new: Value = None
        if isinstance(value, Tensor):
            new = with_shape(value, shape)
        elif not isinstance(value, Sparse):
            new = replace(value, data=with_shape(value.data, shape))
        elif max(shape, default=0) <= _MOST_SPARSE_SIZE:
            sparse = sparse_like(value.layout, shape, value.values.dtype, 1)
            new = sparse if sparse.layout == value.layout else None
        return case if new is None else with_value(case, self.path, new)


def shaped_arguments(case: Case) -> list[Shaped]:
    """Lists the arguments that have a shape. The parts of a nested tensor count one by one."""
    return [
        Shaped(path, value)
        for path, value in walk(case)
        if isinstance(value, Tensor | Sparse | Quantized | Mkldnn)
        and not {"data", "indices", "values"} & set(path[1:])
    ]


class Arguments:
    def __init__(self, case: Case, operator: Operator) -> None:
        self.case, self.operator, self.tensors = case, operator, shaped_arguments(case)
        self._parameters = {parameter.name: parameter for parameter in operator.parameters}
        self.values = [(path, v) for path, v in walk(self.case) if is_whole_argument(path)]
        self.integers: list[tuple[Path, int]] = [
            (path, v) for path, v in self.values if type(v) is int
        ]

    def parameter(self, path: Path) -> Parameter:
        """Returns the parameter at a path. A public function may have more than its operator."""
        return self._parameters.get(str(path[0])) or Parameter(str(path[0]), Type("other"))

    def role(self, path: Path) -> Role:
        parameter = self.parameter(path)
        if parameter.type.innermost.kind == "tensor":
            return role_of(parameter)
        if _INDEX_NAME.search(parameter.name):
            return "index"
        role = role_of(parameter)
        return "count" if role == "dim" and _SIZE_OF_A_DIM.search(parameter.name) else role
