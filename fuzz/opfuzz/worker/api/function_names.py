"""Finds the name by which another process can get at a Python callable."""

import os
import site
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

from opfuzz.worker.operators.targets import autograd_class
from optriage.base.errors import InputError
from optriage.environment.loads import Function, is_dotted_name


def source_of_module(name: str) -> str | None:
    """Names a module as --load takes it, or returns None if it cannot be imported again."""
    module, top = sys.modules.get(name), sys.modules.get(name.partition(".")[0])
    file: str | None = getattr(top, "__file__", None)
    if module is None or not file or not os.path.isfile(file):
        return None
    folder = os.path.dirname(os.path.abspath(file))
    if hasattr(top, "__path__"):
        folder = os.path.dirname(folder)
    elif file.endswith(".py") and folder not in site.getsitepackages():
        return os.path.realpath(file)
    return name if folder in site.getsitepackages() else os.path.join(folder, name)


def _paths(namespace: Mapping[str, Any], wanted: Any) -> Iterator[str]:
    yield from (name for name, value in namespace.items() if value is wanted)
    for name, holder in list(namespace.items()):
        if isinstance(holder, ModuleType | type):
            members = [key for key, value in vars(holder).items() if _unwrapped(value) is wanted]
            yield from (f"{name}.{member}" for member in members)


def _unwrapped(member: Any) -> Any:
    return member.__func__ if isinstance(member, staticmethod) else member


def name_of(function: Any, script: Mapping[str, Any]) -> Function:
    """Names a function in its own module, or else among the globals of the `script`."""
    wanted = autograd_class(function) or function
    home = getattr(wanted, "__module__", None) or ""
    places = []
    if source := source_of_module(home):
        places.append((source, vars(sys.modules[home])))
    if os.path.isfile(script.get("__file__") or ""):
        places.append((os.path.realpath(script["__file__"]), dict(script)))
    for source, namespace in places:
        if path := next(filter(is_dotted_name, _paths(namespace, wanted)), None):
            return Function(source, path)
    called = getattr(wanted, "__name__", wanted)
    raise InputError(f"workers cannot find {called}: give it a name at the top level of a file")
