"""Operators that are never called, each with the reason."""

import re

from optriage.case.schema import Operator

_FILES = "reads or writes files"
_GROUPS = "talks to other processes through a process group"
_GLOBAL = "changes or depends on global state"

# Matched against the start of the full name.
_BY_NAME = (
    (r"(_?c10d\w*|symm_mem|_dtensor|fsdp)::|aten::get_gradients\b", _GROUPS),
    (r"aten::(from_file|save)\b|debugprims::", _FILES),
    (r"aten::(_print|warn)\b|debug_mode_ops::", "prints or logs"),
    (r"profiler::", "starts or ends profiler ranges"),
    (r"aten::(_cufft_\w+|manual_seed)\b|inductor_prims::|rngprims::|streams::", _GLOBAL),
    (r"aten::(_?pin_memory|record_stream)\b", "starts or uses an accelerator's runtime"),
    (r"aten::_sleep\b", "only waits"),
)
# For operators of any library: text parameters with such names point outside the process.
_BY_TEXT_PARAMETER = (
    (r"(\w+_)?(file_?name|file|path|dir|directory|folder)", _FILES),
    (r"(\w+_)?(url|uri|host|hostname|address|endpoint)", "reaches the network"),
    (r"group_name|group", _GROUPS),
    (r"cmd|command", "runs other programs"),
)


def has_side_effect_by_name(name: str) -> bool:
    return any(re.match(pattern, name) for pattern, _ in _BY_NAME)


def side_effect(operator: Operator) -> str | None:
    for pattern, reason in _BY_NAME:
        if re.match(pattern, operator.name):
            return reason
    for parameter in operator.parameters:
        held = parameter.type.innermost
        if "c10d" in held.name:
            return _GROUPS
        if held.kind == "str":
            for pattern, reason in _BY_TEXT_PARAMETER:
                if re.fullmatch(pattern, parameter.name):
                    return f"{reason} (parameter `{parameter.name}`)"
    return None


def why_not_called(operator: Operator, device_type: str = "cpu") -> str | None:
    if reason := side_effect(operator):
        return reason
    if operator.function and not operator.kernels:
        return "has no example call; get one with `opfuzz record --target`, or from a harness"
    if not operator.kernels:
        return f"has no kernel for {'the CPU' if device_type == 'cpu' else device_type}"
    for parameter in operator.parameters:
        if not parameter.has_default and parameter.type.kind == "other":
            return f"needs a value of type {parameter.type.name} for `{parameter.name}`"
    return None
