"""What a campaign is to fuzz: the build, its operators and their valid calls."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from opfuzz._catalog import Catalog
from opfuzz._examples import stored_examples, with_examples
from opfuzz._protocol import Build
from opfuzz._references import useless_references, with_references_tied
from opfuzz._seeds import read_seeds, shipped_seeds, suits
from optriage._case import Case
from optriage._loads import reference_in
from optriage._runner import Runner
from optriage._schema import Operator
from optriage._store.file import check_file, check_writable
from optriage._store.reader import Reader


class Subject(NamedTuple):
    catalog: Catalog
    patterns: tuple[str, ...]
    operators: list[Operator]
    seeds: list[Case]

    def useless_references(self, store: Reader, runner: Runner) -> list[str]:
        if not any(map(reference_in, runner.environment.loads)):
            return []
        seeds = defaultdict(list)
        for seed in self.seeds:
            seeds[seed.operator].append(seed)
        known = {o.name: seeds[o.name] + store.accepted_calls(o.name) for o in self.operators}
        valid = {name: [c for c in known[name] if suits(c, self.catalog)] for name in known}
        return useless_references(runner, valid)


def find_subject(
    db: Path,
    harness: Path | None,
    patterns: tuple[str, ...],
    devices: Sequence[str],
    loads: tuple[str, ...],
    seed_paths: Sequence[Path],
    with_shipped_seeds: bool,
    describe: Callable[[tuple[str, ...], str, Path | None], Build],
) -> Subject:
    """Changes nothing, so that wrong input leaves no database behind."""
    check_writable(db)
    seeds = [case for path in seed_paths for case in read_seeds(path)]
    build, *_ = [describe(loads, name, harness) for name in devices]
    seeds += build.harness_seeds
    with Reader.open(db) if check_file(db) else contextlib.nullcontext() as store:
        build = with_examples(build, seeds + (stored_examples(store, build) if store else []))
    patterns = patterns or build.harness_patterns
    operators = Catalog(build).to_fuzz(patterns)
    catalog = Catalog(with_references_tied(build, [operator.name for operator in operators]))
    return Subject(catalog, patterns, operators, seeds + shipped_seeds() * with_shipped_seeds)
