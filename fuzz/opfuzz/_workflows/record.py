"""Records the operator calls of torch's own samples, or of a user's command, as seeds."""

import importlib.util
import os
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from opfuzz._catalog.build import describe_build
from opfuzz._catalog.target_schemas import targets_of
from opfuzz._files.scratch import scratch_folder
from opfuzz._native import cudasim
from opfuzz._workflows.pick_routes import pick_routes, run_recorder
from opfuzz._workflows.pick_seeds import pick_seeds
from optriage.base.errors import CannotFuzz, InputError
from optriage.case.model import Case
from optriage.environment.loads import ASAN_OPTIONS, Loads, sanitizer_preload

_SHIPPED_PER_OVERLOAD, _RECORDED_PER_OVERLOAD = 3, 8
_STARTUP = Path(__file__).parents[1] / "_startup"


def _check_samples() -> None:
    if missing := [name for name in ("expecttest", "numpy") if not importlib.util.find_spec(name)]:
        raise CannotFuzz(f"torch's samples need more packages: pip install {' '.join(missing)}")


def seeds_from_samples(patterns: Sequence[str], say: Callable[[str], None]) -> list[Case]:
    _check_samples()
    with scratch_folder() as folder:
        say("Running torch's samples, forward and backward")
        run_recorder("opinfo_samples", folder, *patterns)
        say("Checking the calls under the detectors")
        return pick_seeds(folder, describe_build(), "cpu", _SHIPPED_PER_OVERLOAD, say)[0]


def routes_from_samples(patterns: Sequence[str], say: Callable[[str], None]) -> list[Case]:
    _check_samples()
    with scratch_folder() as folder:
        say("Running torch's samples")
        run_recorder("public_samples", folder, *patterns)
        say("Following their public calls to the operators")
        return pick_routes(folder, describe_build(), say)


def seeds_from_command(
    command: Sequence[str], loads: Loads, device: str, say: Callable[[str], None]
) -> list[Case]:
    """Returns the seeds, and then the routes by which the command has reached torch's operators."""
    build = describe_build(loads, device, say=say)
    with scratch_folder() as folder:
        search_path = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": search_path, "OPFUZZ_RECORD_TO": str(folder)}
        environment["OPFUZZ_RECORD_TARGETS"] = "\n".join(map(str, loads.targets))
        if build.traits.sanitized:
            environment |= {"LD_PRELOAD": sanitizer_preload(build.environment.loads.sanitizer)}
            environment |= {"ASAN_OPTIONS": ASAN_OPTIONS}
        if build.traits.profile.simulated:
            environment = cudasim.preloading(environment, build.traits.profile)
        try:
            status = subprocess.run(command, env=environment).returncode
        except OSError as error:
            raise InputError(f"cannot run {command[0]}: {error.strerror}") from None
        except KeyboardInterrupt:  # a way to end a long training run
            status = 130
        if status:
            say(f"The command ended with status {status}; the calls that it completed still count.")
        seeds, unknown = pick_seeds(folder, build, device, _RECORDED_PER_OVERLOAD, say)
        try:
            routes = pick_routes(folder, describe_build(), say)
        except CannotFuzz as error:  # the seeds are of use without them
            routes = []
            say(f"No routes were learned: {error}")
    if unknown:
        say(f"Left out for want of a --load: {', '.join(sorted(unknown)[:5])}")
    if unseen := sorted(set(targets_of(build)) - {seed.operator for seed in seeds}):
        reason = (
            f"no call of {', '.join(unseen)} was recorded. The command has to import its module, "
            "and pass it tensors, numbers, strings or lists of them"
        )
        if len(unseen) == len(targets_of(build)):
            raise InputError(reason)
        say(f"But {reason}.")
    if not seeds:
        raise InputError(
            "no operator call was recorded; the command has to run torch in this Python"
        )
    return seeds + routes
