"""`replay`: runs a script under the detectors."""

import os
import sys
from pathlib import Path

import click

from opfuzz._catalog.build import check_simulator, describe_build
from opfuzz._cli.options import checker_option, device_option, load_options
from opfuzz._launch.plan import find_checker
from opfuzz._launch.script_runner import replay_arguments
from opfuzz._launch.worker_process import child_environment
from opfuzz._native import cudasim, runtime
from opfuzz._protocol.device_traits import DeviceTraits
from optriage.base.errors import CannotFuzz
from optriage.environment.loads import Loads
from optriage.evidence.outcome import Detectors, Placement


@click.command("replay")
@click.argument("script", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--guard",
    type=click.Choice(["end", "start", "freed", "off"]),
    default="end",
    show_default=True,
    help="Protect each block's end, its start, its end and the block once freed, or nothing.",
)
@click.option("--aligned", is_flag=True, help="Keep tensors 64-byte aligned.")
@click.option("--without", type=click.Choice(["kernels"]), help="On cudasim, run host code only.")
@checker_option
@device_option
@load_options
def replay_command(
    script: Path,
    guard: Placement,
    aligned: bool,
    without: str | None,
    checker: str,
    device: str,
    loads: Loads,
) -> None:
    """Run a Python script with guard pages around its memory, and describe a crash.

    With --checker, that checker of the --device takes their place.
    This runs the script's code, and ends as the script does. With --device cudasim its CUDA calls
    go to the simulated GPU; it then exits with 1 after a kernel's fault, and with 3 if a part could
    not be simulated.

    Example: opfuzz replay repro.py
    """
    check_simulator(device)
    if checker:
        traits = describe_build(loads, device).traits
        found = find_checker(traits, checker)
        command = [*found.command, sys.executable, str(script)]
        os.execve(command[0], command, child_environment(False, traits) | found.environment)
    if runtime.library_path() is None:
        raise CannotFuzz("replay needs the native runtime, which is built only on Linux with glibc")
    detectors = Detectors(guard=guard, aligned=aligned)
    traits = DeviceTraits(device, environment={cudasim.WITHOUT_KERNELS: without})
    command = [sys.executable, *replay_arguments(script, detectors, device)]
    os.execve(sys.executable, command, child_environment(True, traits))
