"""Turns the live objects that `opfuzz.fuzz` is given into flags and cases for other processes."""

import sys
from collections.abc import Mapping
from typing import Any

import torch

from opfuzz.worker.api.call import Call, operator_name
from opfuzz.worker.api.function_names import name_of, source_of_module
from opfuzz.worker.api.harness_file import drawn_from
from optriage.base.errors import InputError
from optriage.case.model import Case
from optriage.case.schema import base_name


def _likely_loads(name: str) -> list[str]:
    """Guesses what has defined an operator in this process."""
    namespace, separator, _ = name.partition("::")
    if not separator or namespace == "aten":
        return []
    custom_ops = getattr(sys.modules.get("torch._library.custom_ops"), "OPDEFS", {})
    function = getattr(custom_ops.get(base_name(name)), "_init_fn", None)
    source = source_of_module(getattr(function, "__module__", None) or namespace)
    return [*sorted(torch.ops.loaded_libraries), *filter(None, [source])]


def _as_call(operator: Any, seed: Any) -> Call:
    if isinstance(seed, Call):
        return seed
    if isinstance(seed, tuple | torch.Tensor):
        return Call(operator, *(seed if isinstance(seed, tuple) else [seed]))
    raise InputError(
        f"each seed has to be a tuple of arguments or a Call, not {type(seed).__name__}"
    )


def request_for(
    operator: Any, seeds: Any, reference: Any, loads: list[str], script: Mapping[str, Any]
) -> tuple[list[str], list[Case]]:
    """Turns the API's arguments into flags and seeds. `script` is the caller's globals."""
    name = operator_name(operator)
    target = name_of(operator, script) if name is None else None
    flags = [f"--load={load}" for load in loads or _likely_loads(name or "")]
    flags += [f"--target={target}", f"--ops={target.operator}"] if target else [f"--ops={name}"]
    if reference is not None:
        flags.append(f"--reference={name_of(reference, script)}")
    if isinstance(seeds, Call | torch.Tensor):
        seeds = [seeds]
    cases = [_as_call(operator, seed)._case(target) for seed in drawn_from(seeds)]
    if target and not any(cases):
        raise InputError(
            f"{target.path} needs seeds: valid calls with tensors, numbers, strings and lists"
        )
    return flags, [*filter(None, cases)]
