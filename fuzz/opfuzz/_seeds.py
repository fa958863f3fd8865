"""Seeds: valid calls to start from."""

import functools
import importlib.resources
from collections.abc import Iterable
from pathlib import Path

from opfuzz._catalog import Catalog
from opfuzz._generation.pools import MOST_CASE_BYTES, is_too_large
from optriage._case import Case
from optriage._codec import case_from_json, pack, to_json
from optriage._errors import InputError
from optriage._log import trace
from optriage._tree import keeps_to, tensors
from optriage._user_files import read_text
from optriage._validity import problem_with


def read_seeds(path: Path) -> list[Case]:
    """From a file with a case on each line, or from every .jsonl file of a folder."""
    if path.is_dir():
        return [case for file in sorted(path.glob("*.jsonl")) for case in read_seeds(file)]
    cases = []
    for number, line in enumerate(read_text("seeds", path).split("\n"), 1):
        try:
            cases += [case_from_json(line)] if line.strip() else []
        except InputError as error:
            raise InputError(f"{path}:{number}: {error}") from None
    return cases


@functools.cache
def shipped_seeds() -> list[Case]:
    file = importlib.resources.files("opfuzz") / "_corpus" / "seeds.jsonl"
    return read_seeds(Path(str(file)))


def shipped_seeds_of(operator: str) -> list[Case]:
    return [case for case in shipped_seeds() if case.operator == operator]


def write_seeds(path: Path, cases: Iterable[Case]) -> None:
    path.write_text("".join(f"{to_json(case)}\n" for case in cases), encoding="utf-8")


def suits(case: Case, catalog: Catalog) -> bool:
    """Whether a stored case can be fuzzed from. It may be from a torch with another schema."""
    if problem_with(case, catalog.callable_names):
        return False
    if case.via or not keeps_to(catalog.build.traits.layouts, case):
        return False
    operator = catalog.operators[case.operator]
    required = {p.name for p in operator.parameters if not p.has_default}
    return (
        required <= case.args.keys() <= {p.name for p in operator.parameters}
        and all(not is_too_large(t) for _, t in tensors(case))
        and len(pack(case)) <= MOST_CASE_BYTES
    )


def suitable_case(stored: str, catalog: Catalog) -> Case | None:
    """None where the text is damaged, or the case does not suit."""
    try:
        case = case_from_json(stored)
    except InputError as error:
        trace(error)
        return None
    return case if suits(case, catalog) else None
