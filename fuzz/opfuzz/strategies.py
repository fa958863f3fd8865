"""Hypothesis strategies for the calls of any operator.

    from hypothesis import given
    from opfuzz.strategies import calls

    @given(calls("aten::cat"))
    def test_cat(call):
        with contextlib.suppress(RuntimeError, ValueError, IndexError):
            call()

The calls run in your process, so a crash takes it down. `opfuzz run` is for finding those.
"""

from typing import Any

from hypothesis import reject
from hypothesis import strategies as st

from opfuzz._generation.generator import generate
from opfuzz._generation.mutator import Mutator
from opfuzz._generation.rng import Rng
from opfuzz.worker.api.call import Call, live_catalog, seeds_of
from optriage.case.workload import large_values

__all__ = ["Call", "calls"]

_STEPS = 1 << 12
_MOST_MOVES = 3


class _DrawnRng(Rng):
    """Takes its luck from Hypothesis, which can then shrink and replay it."""

    def __init__(self, draw: st.DrawFn, dtypes: tuple[str, ...]) -> None:
        super().__init__(0, dtypes)
        self.random = lambda: draw(st.integers(0, _STEPS - 1)) / _STEPS

    def sample(self, count: int, limit: int) -> list[int]:
        chosen: list[int] = []
        for _ in range(count):
            number = self.below(limit)
            while number in chosen:
                number = (number + 1) % limit
            chosen.append(number)
        return chosen


def calls(operator: Any, *, mutate: bool = True, large: bool = False) -> st.SearchStrategy[Call]:
    """Calls of `operator`: a pattern as for `opfuzz run --ops`, or an operator of `torch.ops`.

    A call starts as one of opfuzz's valid seeds, or is drawn from the schema where there is none,
    and is then broken by up to three of the fuzzer's moves. With `mutate=False` it is left whole.
    With `large=True`, moves may bring in sizes and numbers that take very long to compute with.
    Raises ValueError if no operator that can be called matches.
    """
    catalog, operators = live_catalog(operator)
    seeds = {one.name: seeds_of(one, catalog) for one in operators}
    mutators = {one.name: Mutator(one) for one in operators}
    if not mutate:
        operators = [one for one in operators if seeds[one.name]] or operators

    @st.composite
    def drawn(draw: st.DrawFn) -> Call:
        rng = _DrawnRng(draw, catalog.build.dtypes)
        chosen = rng.pick(operators)
        known = seeds[chosen.name]
        case = rng.pick(known) if known else generate(rng, chosen)
        for _ in range(draw(st.integers(0, _MOST_MOVES * mutate))):
            changed, _ = mutators[chosen.name].mutate(rng, case, {}) or (case, 0)
            affordable = large or large_values(changed) <= large_values(case)
            case = changed if affordable else case
        return Call._of_case(case) or reject()

    return drawn()
