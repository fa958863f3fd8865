"""What a harness script declares, and how it starts when it runs alone."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

_RESTARTED = "OPFUZZ_HARNESS_RESTARTED"


class FuzzTarget(Protocol):
    def test_one_input(self, data: bytes) -> None: ...

    def mutate(self, data: bytes, max_size: int, seed: int) -> bytes: ...


class Harness:
    """Which operators to fuzz.

    `operators` are patterns as for `opfuzz run --ops`, and `load` is as for `--load`.
    `seeds` are valid calls to start from: a Hypothesis strategy, or a list, of
    `opfuzz.strategies.Call`. Any function that they call and that is no operator becomes a target.
    `reference` is a function to compare results with, or a dict of them by operator.
    `opfuzz run FILE` uses the Harness that FILE defines at its top level.
    """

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

    def target(self, device: str | None = None) -> FuzzTarget:
        """The two functions that atheris.Setup needs.

        `device` defaults to the script's `--device=NAME`, which libFuzzer ignores, or else the CPU.

        The native runtime has to be in place before anything allocates, so the first call starts
        the script again, in the same process, with it preloaded.
        """
        from opfuzz._build import describe_build
        from opfuzz._native import runtime
        from opfuzz._processes import child_environment
        from opfuzz._user_loads import resolve_loads
        from optriage._errors import CannotFuzz, InputError

        flags = [
            flag.removeprefix("--device=") for flag in sys.argv if flag.startswith("--device=")
        ]
        device = device or (flags[-1] if flags else "cpu")
        try:
            if "--device" in sys.argv:  # libFuzzer would take the name for a corpus folder
                raise InputError("write it as one word: --device=NAME")
            if runtime.loaded() is None and _RESTARTED not in os.environ:
                loads = resolve_loads(self.load)
                plain = device == "cpu" and not loads  # or else it may need ASan
                traits = None if plain else describe_build(loads, device).traits
                environment = {**child_environment(True, traits), _RESTARTED: "1"}
                sys.stdout.flush()
                os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
            from opfuzz.worker._standalone import AtherisEntry

            return AtherisEntry(self, device)
        except (InputError, CannotFuzz) as error:
            print(f"Error: {error}", file=sys.stderr)
            sys.exit(error.exit_status)
