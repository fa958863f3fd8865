"""Calls a public function, module or optimizer. optriage/case/public_source.py writes the steps."""

from typing import Any

import torch

from opfuzz.worker.call.results import tensors_in
from opfuzz.worker.operators.public_functions import resolved
from optriage.case.model import Alias, Case, Names, given


def _detached(value: Any) -> Any:
    if isinstance(value, list):
        return [_detached(item) for item in value]
    return value.detach() if isinstance(value, torch.Tensor) else value


class _PublicCall:
    def __init__(self, case: Case, arguments: dict[str, Any]) -> None:
        assert case.via
        self._case, self._via, self._arguments = case, case.via, arguments

    def _keywords(self, names: Names) -> dict[str, Any]:
        return {public: self._arguments[name] for public, name in given(names, self._case).items()}

    def result(self) -> Any:
        via, arguments = self._via, self._arguments
        names, named = via.arranged(self._case)
        positional = [arguments[name] for name in names]
        keywords = {public: arguments[name] for public, name in named.items()}
        if via.grad:
            positional[0] = [parameter := torch.nn.Parameter(positional[0])]
            parameter.grad = arguments[via.grad]
        if via.is_module:
            module = self._module()
            with torch.set_grad_enabled(torch.is_grad_enabled() and not via.inference):
                return module(*positional, **keywords)
        result = resolved(via.function)(*positional, **keywords)
        if not via.is_optimizer:
            return result
        self._step(result, parameter.device)
        return parameter.detach()

    def _module(self) -> Any:
        via = self._via
        module = resolved(via.function)(**self._keywords(via.settings))
        devices = (tensor.device for tensor in tensors_in([*self._arguments.values()]))
        if device := next((one for one in devices if one.type != "cpu"), None):
            module.to(device)
        if via.inference:
            module.eval()
        if via.helper:
            resolved(via.helper.function)(module, **self._keywords(via.helper.names))
        return module

    def _step(self, optimizer: Any, device: Any) -> None:
        via = self._via
        if state := self._keywords(tuple((name, name) for name in via.state)):
            checkpoint = optimizer.state_dict()
            checkpoint["state"][0] = state
            optimizer.load_state_dict(checkpoint)
        if not via.helper:
            optimizer.step()
            return
        scaler = resolved(via.helper.function)(device.type, **self._keywords(via.helper.names))
        scaler.scale(torch.ones((), device=device))  # which sets the scaler up
        scaler.step(optimizer)
        scaler.update()


def call_public(case: Case, /, **arguments: Any) -> Any:
    via = case.via
    assert via
    if not case.backward:
        return _PublicCall(case, arguments).result()
    for name, value in case.args.items():
        if (value.of if isinstance(value, Alias) else name) not in via.gradients:
            arguments[name] = _detached(arguments[name])
    result = _PublicCall(case, arguments).result()
    return (result[0] if via.first_result else result).sum()
