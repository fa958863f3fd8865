"""Ties each of a user's reference functions to its operators, and checks that it can be called."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from msgspec.structs import replace

from opfuzz._catalog.operators import Catalog
from opfuzz._protocol.messages import Build
from optriage.base.errors import InputError
from optriage.case.model import Case
from optriage.case.schema import base_name, catalog_spelling, is_named_by
from optriage.environment.loads import REFERENCE, reference_in
from optriage.evidence.error_messages import gist
from optriage.evidence.outcome import Detectors
from optriage.finding.runner import Runner, Trial
from optriage.store.reader import Reader

_MOST_TRIES = 20


def only_operator(operators: Iterable[str]) -> str:
    """What a reference that names no operator is for."""
    first, *others = sorted(set(map(base_name, operators)))
    if others:
        raise InputError(
            f"several operators are fuzzed, so say which the reference is for: {first}=..."
        )
    return first


def with_references_tied(build: Build, operators: Sequence[str]) -> Build:
    def tied(load: str) -> str:
        if (reference := reference_in(load)) is None:
            return load
        pattern = reference[0] or only_operator(operators)
        try:
            Catalog(build).matching([pattern])
        except InputError as error:
            raise InputError(f"--reference: {error}") from None
        return f"{REFERENCE}{pattern}={reference[1]}"

    loads = tuple(map(tied, build.environment.loads))
    return replace(build, environment=replace(build.environment, loads=loads))


def with_references_tied_from(store: Reader, loads: Sequence[str]) -> tuple[str, ...]:
    """A reference that names no operator is for those that the stored campaigns used it for."""
    tied: list[str] = []
    for load in loads:
        reference = reference_in(load)
        if reference is None or reference[0]:
            tied.append(load)
            continue
        used = (reference_in(old) for one in store.environments() for old in one.loads)
        patterns = (p for p, old in filter(None, used) if old.expression == reference[1].expression)
        tied += [f"{REFERENCE}{pattern}={reference[1]}" for pattern in patterns]
    return tuple(dict.fromkeys(tied))


def useless_references(runner: Runner, valid: Mapping[str, Iterable[Case]]) -> list[str]:
    """A complaint for each that raises for all the `valid` calls of its operators."""
    complaints = []
    for pattern, function in filter(None, map(reference_in, runner.environment.loads)):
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
