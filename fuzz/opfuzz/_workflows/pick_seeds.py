"""Picks seeds from recorded calls."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from opfuzz._catalog.operators import Catalog
from opfuzz._catalog.seeds import suits
from opfuzz._catalog.target_schemas import with_examples
from opfuzz._jobs.job import Job
from opfuzz._jobs.local import lone_job
from opfuzz._protocol.messages import Build
from optriage.base.errors import InputError
from optriage.base.log import suppressed
from optriage.case.codec import case_from_json
from optriage.case.complexity import complexity
from optriage.case.model import Case
from optriage.case.tree import tensors
from optriage.evidence.outcome import Detectors
from optriage.finding.model import Finding
from optriage.finding.runner import Trial
from optriage.oracle.judging import excuse_for

_DETECTORS = (Detectors(inspect=True), Detectors(guard="start"), Detectors(guard="freed"))
_SECONDS_PER_TRIAL = 2.0


def _recorded_calls(folder: Path) -> Iterator[list[Case]]:
    for file in sorted(folder.glob("*.calls"), key=lambda file: file.stat().st_mtime_ns):
        for line in file.read_text(errors="replace").split("\n"):
            with suppressed(InputError):  # a process may have died in mid-line
                yield [case_from_json(form) for form in line.split("\t")]


def _traits(case: Case) -> set[object]:
    """Seeds of one operator should differ in these."""
    traits: set[object] = {(path[0], len(t.shape)) for path, t in tensors(case)}
    for name, value in case.args.items():
        plain = isinstance(value, bool | str) or (type(value) is int and 0 <= value <= 2)
        traits.add((name, repr(value) if plain else type(value).__name__))
    return traits


def _most_varied_first(calls: list[list[Case]]) -> Iterator[list[Case]]:
    def plainness(forms: list[Case]) -> tuple[object, ...]:
        shapes = [tensor.shape for _, tensor in tensors(forms[0])]
        # Empty and 0-d tensors take shortcuts past the kernel, and mutation makes them anyway.
        degenerate = sum(0 in shape for shape in shapes), not any(shapes)
        return degenerate, complexity((forms[0],)).elements

    left = [(_traits(forms[0]), plainness(forms), forms) for forms in calls]
    covered: set[object] = set()
    while left:
        best = min(left, key=lambda e: (e[1][0], -len(e[0] - covered), e[1]))
        left.remove(best)
        if not best[0] <= covered:
            covered |= best[0]
            yield best[2]


def _is_bug(finding: Finding) -> bool:
    """Whether a finding rules a seed out. A valid call may update running statistics."""
    return not (finding.kind == "wrong-result" and excuse_for(finding))


def is_valid(job: Job, case: Case) -> bool:
    verdicts = (
        job.run(Trial((case,), detectors, False, _SECONDS_PER_TRIAL)) for detectors in _DETECTORS
    )
    return all(
        v.outcome.ending == "returned" and not any(map(_is_bug, v.findings)) for v in verdicts
    )


def pick_seeds(
    folder: Path, build: Build, device: str, most_per_overload: int, say: Callable[[str], None]
) -> tuple[list[Case], set[str]]:
    """Picks recorded calls that pass every detector, and names the operators that torch lacks."""
    by_operator = defaultdict(list)
    for forms in _recorded_calls(folder):
        by_operator[forms[0].operator].append(forms)
    seeds: list[Case] = []
    recorded = (forms[-1] for calls in by_operator.values() for forms in calls)
    catalog = Catalog(with_examples(build, recorded))
    with lone_job(catalog, device, lambda e: say(f"opfuzz failed: {e.logged()}")) as (job, _):
        for name in sorted(by_operator.keys() & catalog.callable_names):
            valid = (
                next((f for f in forms if suits(f, catalog) and is_valid(job, f)), None)
                for forms in _most_varied_first(by_operator[name])
            )
            picked = list(islice(filter(None, valid), most_per_overload))
            if not picked and catalog.operators[name].function:
                # A target cannot be fuzzed without an example, even if that shows its bug.
                given = (form for call in by_operator[name] for form in reversed(call))
                picked = list(islice((form for form in given if suits(form, catalog)), 1))
            seeds += picked
    return seeds, by_operator.keys() - catalog.operators.keys()
