"""What a campaign is to fuzz: the build, its operators and their valid calls."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from opfuzz._catalog.operators import Catalog
from opfuzz._catalog.references import useless_references, with_references_tied
from opfuzz._catalog.seeds import read_seeds, shipped_seeds, suits, unusable_seeds
from opfuzz._catalog.target_schemas import stored_examples, with_examples
from opfuzz._protocol.messages import Build
from optriage.base.text import count
from optriage.case.codec import to_json
from optriage.case.model import Case
from optriage.case.routes import is_route
from optriage.case.schema import Operator, is_torchs, namespace_of
from optriage.finding.runner import Runner
from optriage.store.file import check_file
from optriage.store.reader import Reader

_MOST_NAMED = 5


class Scope(NamedTuple):
    catalog: Catalog
    patterns: tuple[str, ...]
    operators: list[Operator]
    seeds: list[Case]
    warnings: tuple[str, ...] = ()  # of what the user gave and the campaign cannot use

    def useless_references(self, store: Reader, runner: Runner) -> list[str]:
        if not runner.environment.loads.references:
            return []
        seeds = defaultdict(list)
        for seed in self.seeds:
            seeds[seed.operator].append(seed)
        known = {o.name: seeds[o.name] + store.accepted_calls(o.name) for o in self.operators}
        valid = {name: [c for c in known[name] if suits(c, self.catalog)] for name in known}
        return useless_references(runner, valid)


def find_scope(
    db: Path,
    build: Build,
    patterns: tuple[str, ...],
    seed_paths: Sequence[Path],
    with_shipped: bool,
) -> Scope:
    """Picks the operators and seeds. It writes nothing, so wrong input leaves no database."""
    seeds: list[Case] = []
    warnings: list[str] = []
    for path in seed_paths:
        seeds += (cases := read_seeds(path, warnings.append))
        if not cases:
            warnings.append(f"{path} holds no seeds; they go in .jsonl or .json files")
    seeds += build.harness_seeds
    with Reader.open(db) if check_file(db) else contextlib.nullcontext() as store:
        build = with_examples(build, seeds + (stored_examples(store, build) if store else []))
    patterns = patterns or build.harness_patterns
    operators = Catalog(build).to_fuzz(patterns)
    catalog = Catalog(with_references_tied(build, [operator.name for operator in operators]))
    catalog.public.learn(to_json(seed) for seed in seeds if is_route(seed))
    seeds = [seed for seed in seeds if not is_route(seed)]
    warnings += filter(None, [unusable_seeds(seeds, catalog)])
    warnings += _never_called(catalog, patterns)
    warnings += _in_torchs_namespaces(operators, catalog)
    seeds += shipped_seeds() if with_shipped else []
    return Scope(catalog, patterns, operators, seeds, tuple(warnings))


def _never_called(catalog: Catalog, patterns: Sequence[str]) -> list[str]:
    """Says which of the user's own operators are never called, and why."""
    picked = catalog.matching(patterns) if patterns else catalog.operators.values()
    left_out = [
        f"{operator.name} is never called: it {reason}"
        for operator in picked
        if operator.name in catalog.users_names and (reason := catalog.why_not_called(operator))
    ]
    more = len(left_out) - _MOST_NAMED
    rest = f"{count(more, 'more overload')} are never called; `opfuzz ops --excluded` says why"
    return left_out if more < 2 else [*left_out[:_MOST_NAMED], rest]


def _in_torchs_namespaces(operators: Sequence[Operator], catalog: Catalog) -> list[str]:
    names = (o.name for o in operators if o.name in catalog.users_names and is_torchs(o.name))
    return [
        f"{namespace}:: is a namespace of torch's, so a name such as `resize` or `empty` in it "
        "switches off the checks of values"
        for namespace in sorted({namespace_of(name) for name in names})
    ]
