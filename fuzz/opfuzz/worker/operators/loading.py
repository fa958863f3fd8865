"""Brings up torch and the user's libraries."""

import functools
import importlib
import os
import runpy
import sys
import traceback
import warnings
from collections.abc import Mapping
from typing import Any

import torch

from opfuzz.worker.operators.targets import Target, callable_at, references, targets
from optriage.base.errors import InputError
from optriage.base.log import log
from optriage.base.text import printable
from optriage.environment.loads import Loads, is_library, is_sanitizer

users_operators: set[str] = set()  # what the loads have added
torchs_late_operators: set[str] = set()  # from modules of torch's that the loads have imported
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep


def is_torchs_file(path: str) -> bool:
    return path.startswith(_TORCH_FOLDER)


@functools.cache
def _watch_definitions() -> None:
    """Notes which module is being imported whenever an operator is defined."""
    define = torch.library.Library.define

    @functools.wraps(define)
    def watched(library: Any, schema: str, *args: Any, **kwargs: Any) -> Any:
        stack = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
        # torch also defines some when CUDA starts.
        module = next((code for code in stack if code.co_name in ("<module>", "_lazy_init")), None)
        if module and is_torchs_file(module.co_filename):
            name = schema.partition("(")[0].strip().rpartition("::")[2]
            torchs_late_operators.add(f"{library.ns}::{name}")
        return define(library, schema, *args, **kwargs)

    torch.library.Library.define = watched


def load(loads: Loads) -> None:
    warnings.simplefilter("ignore")
    # With a thread pool running, a fork hangs.
    torch.set_num_threads(1)
    _watch_definitions()
    torchs_own = torch._C._dispatch_get_all_op_names() if loads else []
    namespaces = {source: _namespace_of(source) for source in loads.sources}
    for named in loads.targets:
        targets[named.operator] = Target(*callable_at(named, namespaces[named.source]))
    for pattern, named in loads.references:
        references[pattern] = callable_at(named, namespaces[named.source])
    if loads:
        present = {*torch._C._dispatch_get_all_op_names(), *targets}
        users_operators.update(present.difference(torchs_own, torchs_late_operators))


def _namespace_of(source: str) -> Mapping[str, Any]:
    try:
        if is_library(source):
            if not is_sanitizer(source):  # which is preloaded
                torch.ops.load_library(source)
            return {}
        if source.endswith(".py"):
            return run_file(source)
        folder, module = os.path.split(source)
        sys.path += filter(None, [folder])  # last, as a package's source may lack its built parts
        return vars(importlib.import_module(module))
    except (Exception, SystemExit) as error:
        log.info("Loading %s failed", source, exc_info=True)
        cause = error.__cause__ or error
        reason = printable(f"{type(cause).__name__}: {cause}".partition("\n")[0])
        if "undefined symbol: __asan" in reason:
            reason += "; link it with -fsanitize=address, and with clang -shared-libasan too"
        raise InputError(f"cannot load {source}: {reason}") from None


@functools.cache  # a torch.library.Library takes its operators with it when it is collected
def run_file(path: str) -> dict[str, Any]:
    """Runs a file as Python would, with its neighbours importable, but not as __main__."""
    sys.path.append(os.path.dirname(path))
    return runpy.run_path(path)


def may_run_python(operator: str) -> bool:
    """Whether a call may enter Python: it is a target, or a real kernel has no C++ signature."""
    if operator in targets:
        return True
    kernels = torch._C._dispatch_dump(operator).splitlines()
    return any(":: (none)" in line for line in kernels if not line.startswith("Meta"))
