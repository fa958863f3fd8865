"""Fuzzes one operator from Python, as a smoke in other processes: no crash reaches this one."""

import dataclasses
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeAlias

from optriage.base.text import count

_INSIDE = "OPFUZZ_INSIDE_FUZZ"
_Path: TypeAlias = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class Bucket:
    """One bug. `text` is what `opfuzz show` prints, and holds the `reproducer`."""

    id: str
    kind: str
    operator: str
    title: str
    reproducer: str = dataclasses.field(repr=False)
    text: str = dataclasses.field(repr=False)


def _callers_globals() -> dict[str, Any]:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("opfuzz."):
        frame = frame.f_back
    return frame.f_globals


def _several(given: _Path | Iterable[_Path]) -> list[str]:
    return [str(one) for one in ([given] if isinstance(given, str | os.PathLike) else given)]


def _smoke(flags: list[str]) -> list[Bucket]:
    environment = os.environ | {
        _INSIDE: "1",
        "OPFUZZ_SETTINGS": "",
        "GITHUB_STEP_SUMMARY": "",
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
    }
    command = [sys.executable, "-m", "opfuzz", "smoke", "--json", *flags]
    pipes: dict[str, Any] = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=environment, errors="replace", **pipes) as process:
        try:
            output, said = process.communicate()
        finally:
            process.terminate()  # which lets it remove its scratch files
    if process.returncode not in (0, 1) or not output:
        reason = said.strip().rpartition("\n")[2].removeprefix("Error: ")
        raise (ValueError if process.returncode == 2 else RuntimeError)(reason)
    fields = [field.name for field in dataclasses.fields(Bucket)]
    buckets = json.loads(output)["buckets"]
    return [Bucket(*map(one.get, fields)) for one in buckets if one["standing"] == "new"]


def fuzz(
    operator: Any,
    *,
    seeds: Any = (),
    reference: Callable[..., Any] | None = None,
    load: _Path | Iterable[_Path] = (),
    device: str = "cpu",
    reaching: str | Iterable[str] = (),
    changed: str | None = None,
    calls: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    fail_on: str | Iterable[str] = (),
    baseline: _Path | None = None,
) -> list[Bucket]:
    """Returns the bugs that a smoke of `operator` finds and `baseline` lacks, worst first.

    `operator` is a pattern as for `--ops`, an operator of `torch.ops`, a custom op, or any function
    with a name at the top level of a module. `seeds` are its valid calls: tuples of arguments or
    `Call` objects, in a list or from a Hypothesis strategy. A function needs at least one.
    The other arguments are the options of `opfuzz smoke`. Without `load`, whatever defined the
    operator in this process is loaded.

    Raises ValueError for a wrong argument, and RuntimeError if nothing could be fuzzed.
    """
    if _INSIDE in os.environ:
        raise RuntimeError("workers import this file, so fuzz under `if __name__ == '__main__':`")
    from opfuzz._catalog.seeds import write_seeds
    from opfuzz._files.scratch import scratch_folder
    from opfuzz.worker.api.fuzz_request import request_for
    from optriage.base.errors import InputError

    try:
        flags, cases = request_for(operator, seeds, reference, _several(load), _callers_globals())
    except InputError as error:
        raise ValueError(str(error)) from None
    flags += [f"--reaching={glob}" for glob in _several(reaching)]
    with scratch_folder() as folder:
        write_seeds(Path(folder, "seeds.jsonl"), cases)
        options = {
            "db": Path(folder, "opfuzz.db"),
            "seeds": Path(folder, "seeds.jsonl"),
            "baseline": os.fspath(baseline or Path(folder, "none")),
            "device": device,
            "changed": changed,
            "calls": calls,
            "time": seconds,
            "seed": seed,
            "fail-on": ",".join(_several(fail_on)) or None,
        }
        return _smoke(
            flags + [f"--{k}={value}" for k, value in options.items() if value is not None]
        )


def check(operator: Any, **options: Any) -> None:
    """Does as `fuzz`, but raises AssertionError, with each bug's reproducer, if it finds any."""
    __tracebackhide__ = True
    if buckets := fuzz(operator, **options):
        found = f"opfuzz found {count(len(buckets), 'bug')}: {buckets[0].title}"
        raise AssertionError("\n\n".join([found, *(bucket.text for bucket in buckets)]))
