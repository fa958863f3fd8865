"""Ties each of a user's reference functions to its operators, and checks that it can be called."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from msgspec.structs import replace

from opfuzz._catalog.operators import Catalog
from opfuzz._protocol.messages import Build
from optriage.base.errors import InputError
from optriage.case.model import Case
from optriage.case.schema import base_name, catalog_spelling, is_named_by
from optriage.environment.loads import Loads
from optriage.evidence.error_messages import gist
from optriage.evidence.outcome import Detectors
from optriage.finding.runner import Runner, Trial
from optriage.store.reader import Reader

_MOST_TRIES = 20


def only_operator(operators: Iterable[str]) -> str:
    """Returns the operator that a reference is for, where it names none."""
    first, *others = sorted(set(map(base_name, operators)))
    if others:
        raise InputError(
            f"several operators are fuzzed, so say which the reference is for: {first}=..."
        )
    return first


def with_references_tied(build: Build, operators: Sequence[str]) -> Build:
    loads = build.environment.loads
    tied = tuple((pattern or only_operator(operators), one) for pattern, one in loads.references)
    try:
        Catalog(build).matching([pattern for pattern, _ in tied])
    except InputError as error:
        raise InputError(f"--reference: {error}") from None
    return build.with_loads(replace(loads, references=tied))


def with_references_tied_from(store: Reader, loads: Loads) -> Loads:
    """Ties a reference that names no operator to those that stored campaigns used it for."""
    tied = []
    for pattern, function in loads.references:
        used = (reference for one in store.environments() for reference in one.loads.references)
        earlier = (old for old, alike in used if alike.expression == function.expression)
        tied += [(one, function) for one in ([pattern] if pattern else earlier)]
    return replace(loads, references=tuple(dict.fromkeys(tied)))


def useless_references(runner: Runner, valid: Mapping[str, Iterable[Case]]) -> list[str]:
    """Complains of each reference that raises for all the `valid` calls of its operators."""
    complaints = []
    for pattern, function in runner.environment.loads.references:
        names = [name for name in valid if is_named_by(catalog_spelling(pattern), name)]
        cases = (case for name in names for case in islice(valid[name], _MOST_TRIES))
        errors = []
        for case in cases:
            reference = runner.run(Trial((case,), Detectors(), fresh=False)).outcome.reference
            if reference and reference.function and reference.error is None:
                break
            errors += [reference.error] if reference and reference.error else []
        else:
            if errors:
                said = gist(errors[0])
                complaints.append(f'the reference {function.path} gave no result, only "{said}"')
    return complaints
