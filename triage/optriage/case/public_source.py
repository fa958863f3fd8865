"""Writes the call of a public function, module or optimizer, in the steps that a worker takes."""

from collections.abc import Callable

from optriage.base.text import indented
from optriage.case.call_text import call_lines, keyword_source
from optriage.case.model import Case, Names, given

FUNCTIONAL = "torch.nn.functional"  # which scripts import as F


class PublicWriter:
    def __init__(self, case: Case, argument: Callable[[str], str], device: str) -> None:
        """Prepares to write. `argument` gives the source of one by its name; `device` is source."""
        assert case.via
        self._case, self._via, self._argument, self._device = case, case.via, argument, device

    def statements(self, prefix: str) -> list[str]:
        via = self._via
        if via.is_optimizer:
            result = [f"{prefix}param.detach()"] if prefix else []
            return [*self._parameter(), *self._optimizer(), *self._step(), *result]
        callee, arguments = self._spelled()
        lines = call_lines(prefix + callee, arguments)
        if self._case.backward:
            lines[-1] += f"{'[0]' if via.first_result else ''}.sum()"
            lines[-1:] = [lines[-1], "result.backward()"] if prefix else [f"{lines[-1]}.backward()"]
        if not via.is_module:
            return self._parameter() + lines
        if via.inference:
            lines = ["with torch.no_grad():", *indented(lines)]
        return self._module() + lines

    def one_line(self) -> str:
        """Writes the call that says most, without the steps around it."""
        callee, arguments = self._spelled()
        if self._via.is_module:
            callee = f"{self._via.function}({', '.join(self._keywords(self._via.settings))})"
        return f"{callee}({', '.join(arguments)})"

    def _keywords(self, names: Names) -> list[str]:
        named = given(names, self._case).items()
        return [keyword_source(public, self._argument(name)) for public, name in named]

    def _spelled(self) -> tuple[str, list[str]]:
        via = self._via
        positional, named = via.arranged(self._case)
        sources = [*map(self._argument, positional), *self._keywords(tuple(named.items()))]
        if via.grad:
            sources[0] = "[param]"
        module, _, short = via.function.rpartition(".")
        if module == "torch.Tensor" and positional:
            return f"{sources[0]}.{short}", sources[1:]
        return "module" if via.is_module else via.function.replace(FUNCTIONAL, "F"), sources

    def _module(self) -> list[str]:
        via = self._via
        lines = call_lines(f"module = {via.function}", self._keywords(via.settings))
        lines[-1] += "" if self._device == "'cpu'" else f".to({self._device})"
        lines[-1] += ".eval()" if via.inference else ""
        if via.helper:
            lines += call_lines(via.helper.function, ["module", *self._keywords(via.helper.names)])
        return ["torch.manual_seed(0)", *lines]

    def _parameter(self) -> list[str]:
        via = self._via
        if not via.grad:
            return []
        return [
            f"param = torch.nn.Parameter({self._argument(via.names[0][1])})",
            f"param.grad = {self._argument(via.grad)}",
        ]

    def _optimizer(self) -> list[str]:
        callee, arguments = self._spelled()
        lines = call_lines(f"optimizer = {callee}", arguments)
        if state := self._keywords(tuple((name, name) for name in self._via.state)):
            lines += [
                "checkpoint = optimizer.state_dict()",
                *call_lines('checkpoint["state"][0] = dict', state),
                "optimizer.load_state_dict(checkpoint)",
            ]
        return lines

    def _step(self) -> list[str]:
        if not (scaler := self._via.helper):
            return ["optimizer.step()"]
        return [
            *call_lines(
                f"scaler = {scaler.function}", [self._device, *self._keywords(scaler.names)]
            ),
            f"scaler.scale(torch.ones((), device={self._device}))",
            "scaler.step(optimizer)",
            "scaler.update()",
        ]
