"""`opfuzz record` puts this on a command's PYTHONPATH, to record once torch is imported."""

import importlib
import importlib.util
import os
import sys
from importlib.machinery import ExtensionFileLoader, PathFinder, SourceFileLoader
from typing import Any

_HERE = os.path.dirname(__file__)
_TARGETS = os.environ.get("OPFUZZ_RECORD_TARGETS", "").splitlines()
_after_import: list[Any] = []


def _start_recording() -> None:
    try:
        recorder = importlib.import_module("opfuzz.worker.record.recorder")
    except ImportError as error:
        print(f"opfuzz: cannot record in {sys.executable}: {error}", file=sys.stderr)
        return
    _after_import.append(recorder.record_from_now_on(os.environ["OPFUZZ_RECORD_TO"], _TARGETS))


def _watch_imports(loader: Any) -> None:
    """Watches imports from the start, as a target's module may be the one that imports torch."""
    execute = loader.exec_module

    def execute_then_tell(self: object, module: object) -> None:
        execute(self, module)
        for tell in _after_import:
            tell(module)

    loader.exec_module = execute_then_tell


class _TorchWatcher:
    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name != "torch" or self not in sys.meta_path:
            return None
        position = sys.meta_path.index(self)
        del sys.meta_path[position]
        spec: Any = importlib.util.find_spec(name)
        sys.meta_path.insert(position, self)  # this may only be a look, with the import to follow
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_then_record(module: object) -> None:
            execute(module)
            sys.meta_path.remove(self)
            _start_recording()

        spec.loader.exec_module = execute_then_record
        return spec


def _run_the_hidden_sitecustomize() -> None:
    spec = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if entry != _HERE])
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    _run_the_hidden_sitecustomize()
    sys.meta_path.insert(0, _TorchWatcher())
    if _TARGETS:
        _watch_imports(SourceFileLoader)
        _watch_imports(ExtensionFileLoader)
