"""Writes a case as a function of its tensors, as the worker's audits see it."""

from collections.abc import Callable

from optriage.base.text import indented
from optriage.case.model import Alias, Case, Tensor, Value
from optriage.case.schema import Operator
from optriage.case.source import CallWriter
from optriage.case.tree import Path, dense_form, is_whole_argument, walk
from optriage.evidence.outcome import Product


def _variable(path: Path) -> str:
    return f"{path[0]}_{''.join(map(str, path[1:]))}"


class CallScript(CallWriter):
    """Its tensors get variables on the CPU, and go to the device inside the function."""

    def __init__(self, case: Case, operator: Operator, device: str, callee: str = "") -> None:
        """Prepares to write. With a `callee`, the function takes that first, and calls it."""
        super().__init__(case, operator, "cpu", callee=callee)
        self._variables, self.operator, self.device = {}, operator, device
        self.values: dict[Path, Value] = {
            path: value
            for path, value in walk(case)
            if is_whole_argument(path)
            and len(path) < 3
            and (dense_form(value) or type(value) is Alias)
        }
        self.names = {path: _variable(path) for path in self.values}

    def of(self, case: Case, callee: str = "") -> "CallScript":
        return CallScript(case, self._operator, self.device, callee)

    def tensor_at(self, path: Path) -> Tensor:
        value = self.values[path]
        tensor = dense_form(self._case.args[value.of] if isinstance(value, Alias) else value)
        assert tensor
        return tensor

    def on_device(self) -> list[str]:
        """Writes a statement for each tensor, which puts it on the device with its strides."""
        self._device = self.device
        return self.definitions()

    def _runs_on(self) -> str:
        return repr(self.device)

    def _value(self, value: Value, path: Path) -> str:
        return self.names.get(path) or super()._value(value, path)

    def argument(self, name: str) -> str:
        return self._argument(name)

    def definitions(
        self, finish: Callable[[Path, str], str] = lambda path, text: text
    ) -> list[str]:
        """Writes a statement for each tensor. `finish` wraps its source."""
        own, aliases = [], []
        for path, value in self.values.items():
            if isinstance(value, Alias):
                aliases.append(f"{self.names[path]} = {self.names[value.of,]}")
            else:
                own.append(f"{self.names[path]} = {finish(path, super()._value(value, path))}")
        return own + aliases

    def listed(self, change: Callable[[Path, str], str] = lambda path, name: name) -> str:
        return ", ".join(change(path, name) for path, name in self.names.items())

    def picked(self, product: Product, result: str = "result") -> str:
        """Writes an expression for a product of the call whose return value is `result`."""
        if product.of != "result":
            return self.names[product.path]
        returns = self._operator.returns
        is_nested = len(returns) > 1 and any(one.kind == "list" for one in returns)
        whole = f"torch.utils._pytree.tree_leaves({result})" if is_nested else result
        picked = f"{whole}[{product.path[0]}]" if product.path else result
        is_tensor = all(one.innermost.kind == "tensor" for one in returns)
        return picked if is_tensor and not self._operator.function else f"torch.as_tensor({picked})"

    def function(self, product: Product | None, name: str = "call") -> list[str]:
        """Writes a function of the tensors that returns one product, and changes no input."""
        body = []
        for path, variable in self.names.items():
            if self.device != "cpu":
                body.append(f"{variable} = {variable}.to({self.device!r})")
            elif path[0] in self._operator.written:
                body.append(f"{variable} = {variable}.clone()")
        picked = product and self.picked(product) + ("" if self.device == "cpu" else ".cpu()")
        if not product or picked == "result":
            body += self.call("return ")
        else:
            body += [*self.call("result = " if product.of == "result" else ""), f"return {picked}"]
        parameters = ", ".join(filter(None, (self._callee, self.listed())))
        return [f"def {name}({parameters}):", *indented(body)]
