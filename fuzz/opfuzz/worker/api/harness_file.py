"""Reads a harness's declaration. It may import torch, so this happens in a worker."""

from collections.abc import Mapping
from typing import Any

import torch
from msgspec.structs import replace

from opfuzz._catalog.declaration import Declaration
from opfuzz._catalog.loads import resolve_loads
from opfuzz._protocol.messages import Build
from opfuzz.worker.api.call import Call
from opfuzz.worker.api.function_names import name_of
from opfuzz.worker.backends import prepare_for
from opfuzz.worker.operators.catalog_export import describe_loaded, mapped_libraries
from opfuzz.worker.operators.loading import load, run_file
from opfuzz.worker.operators.targets import Target, references, targets, with_apply
from optriage.base.errors import InputError
from optriage.case.model import Case
from optriage.environment.loads import Loads

_EXAMPLES = 200


def read_harness(path: str) -> Declaration:
    try:
        names = run_file(path)
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot read harness {path}: {type(error).__name__}: {error}") from None
    harnesses = {value for value in names.values() if isinstance(value, Declaration)}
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
    """Lists the seeds of a Hypothesis strategy or an iterable."""
    try:
        return _examples(seeds) if hasattr(seeds, "example") else list(seeds or ())
    except Exception as error:
        raise InputError(f"the seeds failed: {type(error).__name__}: {error}") from None


def _calls(harness: Declaration) -> list[Call]:
    calls = drawn_from(harness.seeds)
    if strays := [call for call in calls if not isinstance(call, Call)]:
        kind = type(strays[0]).__name__
        raise InputError(f"a harness's seeds have to be opfuzz.strategies.Call objects, not {kind}")
    return calls


def declare(harness: Declaration) -> tuple[Loads, tuple[Case, ...]]:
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
            compared.append((pattern, named))
    loads |= Loads((), tuple(names.values()), tuple(compared))
    cases = (call._case(call._function and names[call._function]) for call in calls)
    return loads, tuple(filter(None, cases))


def describe(loads: Loads, device: str, harness: Declaration | str | None = None) -> Build:
    """Loads everything and describes the build. `harness` may be the path of one."""
    prepare_for(loads, device, has_harness=harness is not None)
    own_names, own_libraries = set(torch._C._dispatch_get_all_op_names()), mapped_libraries()
    load(loads)
    if harness is None:
        return describe_loaded(loads, own_names, own_libraries, device)

    if isinstance(harness, str):
        before, path = len(torch._C._dispatch_get_all_op_names()), harness
        harness = read_harness(path)
        if len(torch._C._dispatch_get_all_op_names()) > before:  # then workers have to run it too
            loads |= Loads((path,))
    more_loads, seeds = declare(harness)
    loads = loads | more_loads
    build = describe_loaded(loads, own_names, own_libraries, device)
    return replace(build, harness_patterns=harness.operators, harness_seeds=seeds)
