"""`replay`: runs a script under the detectors."""

import importlib.util
import os
import sys
from pathlib import Path

import click

from opfuzz._catalog.build import check_simulator, describe_build
from opfuzz._cli.options import checker_option, device_option, load_options
from opfuzz._launch.plan import find_checker
from opfuzz._launch.script_runner import replay_arguments
from opfuzz._launch.worker_process import child_environment
from opfuzz._native import cudasim, runtime, self_test
from opfuzz._protocol.device_traits import DeviceTraits
from optriage.base.errors import CannotFuzz
from optriage.environment.devices import profile_of
from optriage.environment.loads import Loads
from optriage.evidence.outcome import Detectors, Placement


def _check_program(program: str) -> None:
    if program.startswith("-"):
        raise click.NoSuchOption(program)
    is_module = program.isidentifier() and importlib.util.find_spec(program)
    if not (os.path.isfile(program) or is_module):
        raise click.BadParameter(f"there is no file or module {program!r}", param_hint="SCRIPT")


@click.command("replay", context_settings={"ignore_unknown_options": True})
@click.argument("script", type=click.Path())
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@click.option(
    "--guard",
    type=click.Choice(["end", "start", "freed", "off"]),
    default="end",
    show_default=True,
    help="Protect each block's end, its start, its end and the block once freed, or nothing.",
)
@click.option("--aligned", is_flag=True, help="Keep tensors 64-byte aligned.")
@click.option("--without", type=click.Choice(["kernels"]), help="On cudasim, run host code only.")
@click.option(
    "--lcov",
    type=click.Path(dir_okay=False, writable=True, resolve_path=True),
    help="On cudasim, write the kernels' lines and branches that ran to this file.",
)
@checker_option
@device_option
@load_options
def replay_command(
    script: str,
    arguments: tuple[str, ...],
    lcov: str | None,
    guard: Placement,
    aligned: bool,
    without: str | None,
    checker: str,
    device: str,
    loads: Loads,
) -> None:
    """Run a Python script with guard pages around its memory, and describe a crash.

    SCRIPT is a file, or a module such as pytest, and gets the ARGUMENTS. With --checker, that
    checker of the --device takes the guard pages' place.
    This runs the script's code, and ends as the script does. With --device cudasim its CUDA calls
    go to the simulated GPU; it then exits with 1 after a kernel's fault, and with 3 if a part could
    not be simulated. It also says which kernels ran, and which of their lines did not.

    Example: opfuzz replay repro.py

    Example: opfuzz replay --device cudasim --lcov kernels.info -- pytest tests
    """
    _check_program(script)
    if lcov and not profile_of(device).simulated:
        raise click.UsageError("--lcov needs --device cudasim")
    if lcov and not Path(lcov).parent.is_dir():
        raise click.BadParameter(f"there is no folder {Path(lcov).parent}", param_hint="--lcov")
    check_simulator(device)
    if checker:
        traits = describe_build(loads, device).traits
        found = find_checker(traits, checker)
        command = [
            *found.command,
            sys.executable,
            *["-m"] * (not os.path.isfile(script)),
            script,
            *arguments,
        ]
        os.execve(command[0], command, child_environment(False, traits) | found.environment)
    if not self_test.works(runtime.GUARDS):
        why = "; ".join(self_test.broken_parts().values())
        raise CannotFuzz(f"replay needs the guard pages of the native runtime: {why}")
    detectors = Detectors(guard=guard, aligned=aligned)
    traits = DeviceTraits(device, environment={cudasim.WITHOUT_KERNELS: without})
    command = [sys.executable, *replay_arguments(script, detectors, lcov or ""), *arguments]
    os.execve(sys.executable, command, child_environment(True, traits))
