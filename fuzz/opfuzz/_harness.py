"""What a harness script declares, and how it starts when it runs alone."""

import os
import sys
from collections.abc import Sequence
from typing import Protocol

_RESTARTED = "OPFUZZ_HARNESS_RESTARTED"


class FuzzTarget(Protocol):
    def test_one_input(self, data: bytes) -> None: ...

    def mutate(self, data: bytes, max_size: int, seed: int) -> bytes: ...


class Harness:
    """Which operators to fuzz.

    `operators` are patterns as for `opfuzz run --ops`, and `load` is as for `--load`.
    `opfuzz run FILE` uses the Harness that FILE defines at its top level.
    """

    def __init__(self, operators: Sequence[str] = (), *, load: Sequence[str] = ()) -> None:
        self.operators = (operators,) if isinstance(operators, str) else tuple(operators)
        self.load = (load,) if isinstance(load, str) else tuple(map(os.fspath, load))

    def target(self) -> FuzzTarget:
        """The two functions that atheris.Setup needs.

        The native runtime has to be in place before anything allocates, so the first call starts
        the script again, in the same process, with it preloaded.
        """
        from opfuzz._build import resolve_loads
        from opfuzz._native import runtime
        from opfuzz._processes import child_environment
        from optriage._errors import CannotFuzz, InputError

        if runtime.loaded() is None and _RESTARTED not in os.environ:
            environment = {**child_environment(preload=True), _RESTARTED: "1"}
            sys.stdout.flush()
            os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
        from opfuzz.worker._standalone import Target

        try:
            return Target(self.operators, resolve_loads(self.load))
        except (InputError, CannotFuzz) as error:
            print(f"Error: {error}", file=sys.stderr)
            sys.exit(error.exit_status)
