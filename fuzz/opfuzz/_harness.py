"""The public Harness, and how a harness script starts when it runs alone."""

import os
import sys
from typing import Protocol

from opfuzz._catalog.declaration import Declaration

_RESTARTED = "OPFUZZ_HARNESS_RESTARTED"


class FuzzTarget(Protocol):
    def test_one_input(self, data: bytes) -> None: ...

    def mutate(self, data: bytes, max_size: int, seed: int) -> bytes: ...


class Harness(Declaration):
    """Which operators to fuzz.

    `operators` are patterns as for `opfuzz run --ops`, and `load` is as for `--load`.
    `seeds` are valid calls to start from: a Hypothesis strategy, or a list, of
    `opfuzz.strategies.Call`. Any function that they call and that is no operator becomes a target.
    `reference` is a function to compare results with, or a dict of them by operator.
    `opfuzz run FILE` uses the Harness that FILE defines at its top level.
    """

    def target(self, device: str | None = None) -> FuzzTarget:
        """Returns the two functions that atheris.Setup needs.

        `device` defaults to the script's `--device=NAME`, which libFuzzer ignores, or else the CPU.

        The native runtime has to be in place before anything allocates, so the first call starts
        the script again, in the same process, with it preloaded.
        """
        from opfuzz._catalog.build import describe_build
        from opfuzz._catalog.loads import resolve_loads
        from opfuzz._launch.worker_process import child_environment
        from opfuzz._native import runtime
        from optriage.base.errors import CannotFuzz, InputError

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
            from opfuzz.worker.api.atheris_target import AtherisEntry

            return AtherisEntry(self, device)
        except (InputError, CannotFuzz) as error:
            print(f"Error: {error}", file=sys.stderr)
            sys.exit(error.exit_status)
