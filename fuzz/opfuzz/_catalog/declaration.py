"""What a harness script declares. `opfuzz.Harness` documents it, and adds the way to run it."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any


class Declaration:
    def __init__(
        self,
        operators: Sequence[str] = (),
        *,
        load: Sequence[str] = (),
        seeds: Any = None,
        reference: Callable[..., Any] | Mapping[str, Callable[..., Any]] | None = None,
    ) -> None:
        self.operators = (operators,) if isinstance(operators, str) else tuple(operators)
        # A relative file name is relative to the script that names it, wherever that is run from.
        self._script = sys._getframe(1).f_globals
        script = self._script.get("__file__", ".")
        folder = os.path.dirname(os.path.abspath(script)) if script != "." else os.getcwd()
        names = (load,) if isinstance(load, str) else map(os.fspath, load)
        self.load = tuple(
            beside if os.path.isfile(beside := os.path.join(folder, name)) else name
            for name in names
        )
        self.seeds, self.reference = seeds, reference
