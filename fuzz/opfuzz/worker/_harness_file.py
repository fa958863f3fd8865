"""Reads a harness's declaration. It may import torch, so this happens in a worker."""

from typing import Any

from opfuzz._harness import Harness
from opfuzz.worker._calls import Call
from opfuzz.worker._loading import run_file
from optriage._case import Case
from optriage._errors import InputError

_EXAMPLES = 200


def read_harness(path: str) -> Harness:
    try:
        names = run_file(path)
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot read harness {path}: {type(error).__name__}: {error}") from None
    harnesses = {value for value in names.values() if isinstance(value, Harness)}
    if len(harnesses) != 1:
        raise InputError(f"{path} has to define one opfuzz.Harness, but defines {len(harnesses)}")
    return harnesses.pop()


def _examples(strategy: Any) -> list[Any]:
    from hypothesis import HealthCheck, Phase, given, settings

    drawn: list[Any] = []

    @settings(
        max_examples=_EXAMPLES,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def collect(example: Any) -> None:
        drawn.append(example)

    collect()
    return drawn


def seeds_from(harness: Harness) -> tuple[Case, ...]:
    """They are described, not run: a seed that crashes is a finding like any other."""
    seeds = harness.seeds
    try:
        calls = _examples(seeds) if hasattr(seeds, "example") else list(seeds or ())
    except Exception as error:
        raise InputError(f"the harness's seeds failed: {type(error).__name__}: {error}") from None
    if strays := [call for call in calls if not isinstance(call, Call)]:
        kind = type(strays[0]).__name__
        raise InputError(f"a harness's seeds have to be opfuzz.strategies.Call objects, not {kind}")
    return tuple(case for call in calls if (case := call._case()))
