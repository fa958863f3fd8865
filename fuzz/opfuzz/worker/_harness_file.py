"""Reads a harness's declaration. It may import torch, so this happens in a worker."""

from collections.abc import Mapping
from typing import Any

from opfuzz._harness import Harness
from opfuzz._user_loads import as_loads, resolve_loads
from opfuzz.worker._calls import Call
from opfuzz.worker._functions import Target, references, targets, with_apply
from opfuzz.worker._loading import load, run_file
from opfuzz.worker._naming import name_of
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


def drawn_from(seeds: Any) -> list[Any]:
    """`seeds` is a Hypothesis strategy or an iterable."""
    try:
        return _examples(seeds) if hasattr(seeds, "example") else list(seeds or ())
    except Exception as error:
        raise InputError(f"the seeds failed: {type(error).__name__}: {error}") from None


def _calls(harness: Harness) -> list[Call]:
    calls = drawn_from(harness.seeds)
    if strays := [call for call in calls if not isinstance(call, Call)]:
        kind = type(strays[0]).__name__
        raise InputError(f"a harness's seeds have to be opfuzz.strategies.Call objects, not {kind}")
    return calls


def declare(harness: Harness) -> tuple[tuple[str, ...], tuple[Case, ...]]:
    """Sets this process up for it. Returns the loads that do so for others, and its seeds.

    Those are described, not run: a seed that crashes is a finding like any other.
    """
    loads = resolve_loads(harness.load)
    load(loads)
    calls, names = _calls(harness), {}
    for function in dict.fromkeys(call._function for call in calls if call._function):
        named = names[function] = name_of(function, harness._script)
        targets[named.operator] = Target(*with_apply(named, function))
    given = harness.reference
    compared = []
    for pattern, function in (given if isinstance(given, Mapping) else {"": given}).items():
        if function is not None:
            named = name_of(function, harness._script)
            references[pattern] = with_apply(named, function)
            compared.append(f"{pattern}={named}")
    loads += as_loads((), [*map(str, names.values())], compared)
    cases = (call._case(call._function and names[call._function]) for call in calls)
    return loads, tuple(filter(None, cases))
