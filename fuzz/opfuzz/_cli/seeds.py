"""seeds and record."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import click

from opfuzz._catalog.build import describe_build
from opfuzz._catalog.seeds import read_seeds, write_seeds
from opfuzz._catalog.target_schemas import targets_of
from opfuzz._cli.options import db_option, device_option, load_options
from opfuzz._cli.output import say
from opfuzz._files.scratch import scratch_folder
from opfuzz._launch.worker_process import child_environment
from opfuzz._native import cudasim
from opfuzz._workflows.pick_seeds import pick_seeds
from optriage.base.errors import CannotFuzz, InputError
from optriage.base.text import count, last_line
from optriage.case.codec import to_json
from optriage.case.model import Case
from optriage.environment.loads import ASAN_OPTIONS, sanitizer_preload, target_in
from optriage.store.file import check_writable
from optriage.store.writer import Writer

_SHIPPED_PER_OVERLOAD = 3
_RECORDED_PER_OVERLOAD = 8
_STARTUP = Path(__file__).parents[1] / "_startup"


def _earlier_seeds(out: Path) -> list[Case]:
    """Also makes sure that `out` can be written, and holds nothing but seeds."""
    if out.is_dir() or not os.access(out.absolute().parent, os.W_OK):
        raise InputError(f"cannot write seeds to {out}")
    return read_seeds(out) if out.exists() else []


def _summary(seeds: list[Case]) -> str:
    return f"{count(len(seeds), 'seed')} for {count(len({s.operator for s in seeds}), 'overload')}"


@click.command("seeds")
@click.argument("out", metavar="FILE", type=click.Path(path_type=Path))
@click.option(
    "--samples",
    "patterns",
    multiple=True,
    metavar="GLOB",
    help="Only the OpInfos and ModuleInfos with such names. Repeatable.",
)
def seeds_command(out: Path, patterns: tuple[str, ...]) -> None:
    """Make seeds for the installed torch from its OpInfo and ModuleInfo samples.

    This is how the seeds that come with opfuzz are made. It needs the extra `seeds`.

    Example: opfuzz seeds mine.jsonl && opfuzz run --seeds mine.jsonl
    """
    _earlier_seeds(out)
    if missing := [name for name in ("expecttest", "numpy") if not importlib.util.find_spec(name)]:
        raise CannotFuzz(f"torch's samples need more packages: pip install {' '.join(missing)}")
    build = describe_build()
    with scratch_folder() as folder:
        say("Running torch's samples, forward and backward")
        command = [
            sys.executable,
            "-m",
            "opfuzz.worker.record.opinfo_samples",
            str(folder),
            *patterns,
        ]
        environment = child_environment(preload=False)
        ran = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if ran.returncode:
            raise CannotFuzz(f"cannot run torch's samples: {last_line(ran.stderr)}")
        say("Checking the calls under the detectors")
        seeds, _ = pick_seeds(folder, build, "cpu", _SHIPPED_PER_OVERLOAD, say)
    if not seeds:
        raise InputError(f"no sample matches {', '.join(patterns)}")
    write_seeds(out, seeds)
    say(f"Wrote {_summary(seeds)} to {out}.")


@click.command("record", context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Add the seeds to this file, for `run --seeds`, and not to the database.",
)
@device_option
@load_options
@db_option
def record_command(
    command: tuple[str, ...], out: Path | None, device: str, loads: tuple[str, ...], db: Path
) -> None:
    """Run a command, and keep the operator calls that its Python processes make as seeds.

    The next `opfuzz run` on the database starts from them. Your own operators need --load,
    and functions that are no operators --target.

    Example: opfuzz record -- pytest tests/
    """
    earlier = _earlier_seeds(out) if out else []
    if not out:
        check_writable(db)
    build = describe_build(loads, device, say=say)
    with scratch_folder() as folder:
        search_path = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": search_path, "OPFUZZ_RECORD_TO": str(folder)}
        environment["OPFUZZ_RECORD_TARGETS"] = "\n".join(filter(target_in, loads))
        if build.traits.sanitized:
            environment |= {"LD_PRELOAD": sanitizer_preload(build.environment.loads[0])}
            environment |= {"ASAN_OPTIONS": ASAN_OPTIONS}
        if build.traits.profile.simulated:
            environment = cudasim.preloading(environment)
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
    if out:
        write_seeds(out, {to_json(case): case for case in (*earlier, *seeds)}.values())
    else:
        with Writer.open(db, create=True) as store:
            store.add_to_corpus((case, True) for case in seeds)
    say(f"Recorded {_summary(seeds)} in {out or db}.")
