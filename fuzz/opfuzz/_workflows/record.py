"""Records the operator calls of torch's own samples, or of a user's command, as seeds."""

import importlib.util
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from opfuzz._catalog.build import describe_build
from opfuzz._catalog.target_schemas import targets_of
from opfuzz._files.scratch import scratch_folder
from opfuzz._launch.worker_process import child_environment
from opfuzz._native import cudasim
from opfuzz._workflows.pick_seeds import pick_seeds
from optriage.base.errors import CannotFuzz, InputError
from optriage.base.text import last_line
from optriage.case.model import Case
from optriage.environment.loads import ASAN_OPTIONS, Loads, sanitizer_preload

_SHIPPED_PER_OVERLOAD, _RECORDED_PER_OVERLOAD = 3, 8
_STARTUP = Path(__file__).parents[1] / "_startup"


def seeds_from_samples(patterns: Sequence[str], say: Callable[[str], None]) -> list[Case]:
    if missing := [name for name in ("expecttest", "numpy") if not importlib.util.find_spec(name)]:
        raise CannotFuzz(f"torch's samples need more packages: pip install {' '.join(missing)}")
    with scratch_folder() as folder:
        say("Running torch's samples, forward and backward")
        module, environment = "opfuzz.worker.record.opinfo_samples", child_environment(False)
        command = [sys.executable, "-m", module, str(folder), *patterns]
        ran = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if ran.returncode:
            raise CannotFuzz(f"cannot run torch's samples: {last_line(ran.stderr)}")
        say("Checking the calls under the detectors")
        return pick_seeds(folder, describe_build(), "cpu", _SHIPPED_PER_OVERLOAD, say)[0]


def seeds_from_command(
    command: Sequence[str], loads: Loads, device: str, say: Callable[[str], None]
) -> list[Case]:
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
    return seeds
