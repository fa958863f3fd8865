"""Seeds: valid calls to start from."""

import functools
import importlib.resources
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from opfuzz._catalog.operators import Catalog
from opfuzz._generation.pools import MOST_CASE_BYTES, is_too_large
from optriage.base.atomic_files import write_whole
from optriage.base.errors import InputError
from optriage.base.log import log, trace
from optriage.base.text import count
from optriage.base.user_files import read_text
from optriage.case.codec import case_from_json, pack, to_json
from optriage.case.model import Case
from optriage.case.tree import keeps_to, tensors

_MOST_REASONS = 3


def _read_file(path: Path) -> list[Case]:
    """Reads a file with a case on each line, or with one case over several."""
    text, cases = read_text("seeds", path), []
    is_one_case = text.lstrip().partition("\n")[0].strip() == "{"
    for number, line in enumerate([text] if is_one_case else text.split("\n"), 1):
        try:
            cases += [case_from_json(line)] if line.strip() else []
        except InputError as error:
            raise InputError(f"{path}:{number}: {error}") from None
    return cases


def read_seeds(
    path: Path, complain: Callable[[str], None] = lambda text: log.warning("%s", text)
) -> list[Case]:
    """Reads a file of seeds, or every .jsonl and .json file of a folder."""
    if not path.is_dir():
        return _read_file(path)
    cases = []
    for file in sorted(f for f in path.iterdir() if f.suffix.lower() in (".jsonl", ".json")):
        try:
            cases += _read_file(file)
        except InputError as error:
            if file.suffix == ".jsonl":
                raise
            complain(str(error))  # such a folder may well hold other JSON
    return cases


@functools.cache
def shipped_seeds() -> list[Case]:
    file = importlib.resources.files("opfuzz") / "_corpus" / "seeds.jsonl"
    return read_seeds(Path(str(file)))


def shipped_seeds_of(operator: str) -> list[Case]:
    return [case for case in shipped_seeds() if case.operator == operator]


def write_seeds(path: Path, cases: Iterable[Case]) -> None:
    write_whole(path, "".join(f"{to_json(case)}\n" for case in cases).encode())


def why_unsuitable(case: Case, catalog: Catalog) -> str | None:
    """Says why a stored case cannot be fuzzed from, as when its torch had another schema."""
    if (operator := catalog.operators.get(case.operator)) is None:
        return f"there is no overload {case.operator} (is a --load missing?)"
    if refusal := catalog.gate.refusal(case):
        return refusal
    if case.via or not keeps_to(catalog.build.traits.layouts, case):
        return "it is a public call" if case.via else "the device lacks one of its layouts"
    names = [parameter.name for parameter in operator.parameters]
    for name in (name for name in case.args if name not in names):
        return f"{case.operator} has no parameter `{name}`, only {', '.join(names) or 'none'}"
    for parameter in (p for p in operator.parameters if not (p.has_default or p.name in case.args)):
        return f"{case.operator} needs `{parameter.name}`"
    if any(is_too_large(t) for _, t in tensors(case)) or len(pack(case)) > MOST_CASE_BYTES:
        return f"a call of {case.operator} is too large"
    return None


def suits(case: Case, catalog: Catalog) -> bool:
    return why_unsuitable(case, catalog) is None


def unusable_seeds(seeds: Sequence[Case], catalog: Catalog) -> str | None:
    """Says how many there are, and why."""
    reasons = Counter(filter(None, (why_unsuitable(seed, catalog) for seed in seeds)))
    if not reasons:
        return None
    commonest = [f"{why} ({n:,})" for why, n in reasons.most_common(_MOST_REASONS)]
    if len(reasons) > _MOST_REASONS:
        commonest.append("and more")
    return (
        f"{reasons.total():,} of {count(len(seeds), 'seed')} cannot be used: {'; '.join(commonest)}"
    )


def suitable_case(stored: str, catalog: Catalog) -> Case | None:
    """Decodes a stored case, unless the text is damaged or the case does not suit."""
    try:
        case = case_from_json(stored)
    except InputError as error:
        trace(error)
        return None
    return case if suits(case, catalog) else None
