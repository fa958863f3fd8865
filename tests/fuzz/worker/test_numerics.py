"""When two results count as different. The reference runs are real calls on the CPU."""

import math

import pytest

from helpers import floats
from opfuzz._protocol.device_traits import DeviceTraits
from opfuzz.worker.compare.comparison import Comparison
from opfuzz.worker.execute.cpu import Executor
from opfuzz.worker.execute.run import Run
from opfuzz.worker.process.journal import Journal
from optriage.case.model import Case, Tensor
from optriage.evidence.outcome import NO_DETECTORS, Difference

MIXED = (0.5, -1.25, 2.0, 0.75, -0.3)


def difference(operator, alter, backward=False, **args):
    """What is found when a device gives the CPU's result, altered."""
    case = Case(f"aten::{operator}", args, backward)
    run, executor = Run(case, b"", NO_DETECTORS), Executor(Journal(), DeviceTraits())
    actual, expected = (executor.variant(case, NO_DETECTORS) for _ in range(2))
    run.attempt = actual
    assert expected.error is None
    if backward:
        actual.arguments["self"].grad = alter(actual.arguments["self"].grad)
    else:
        actual.result = alter(actual.result)
    found = Comparison(run, executor.variant).sign(expected)
    return (found.rule, found.product.of) if isinstance(found, Difference) else None


@pytest.mark.parametrize(
    ("operator", "args", "alter", "what"),
    [
        ("exp", {"self": floats(5, values=MIXED)}, lambda t: t * 1.01, "value"),
        ("exp", {"self": floats(5, values=MIXED)}, lambda t: t * 1.00001, None),
        ("exp", {"self": Tensor("bfloat16", (5,), MIXED)}, lambda t: t * 1.02, None),
        ("sqrt", {"self": floats(2, values=(2.0,))}, lambda t: t * 1.01, "value"),
        (
            "topk",
            {"self": floats(5, values=MIXED), "k": 2, "sorted": False},
            lambda pair: tuple(t.flip(0) for t in pair),
            None,
        ),
        ("exp", {"self": floats(2)}, lambda t: t[:1], "shape"),
        ("exp", {"self": floats(2)}, lambda t: t.double(), "dtype"),
        # Copies and clamps are exact.
        ("clone", {"self": floats(5, values=MIXED)}, lambda t: t * 1.000001, "value"),
        ("clamp", {"self": floats(5, values=MIXED), "min": 0}, lambda t: t * 1.000001, "value"),
        ("sum", {"self": Tensor("int64", (3,), (1, 2))}, lambda t: t + 1, "value"),
        # NaN counts where it is part of the definition.
        ("tanh", {"self": floats(2, values=(math.nan, 1))}, lambda t: t.nan_to_num(), "nan"),
        ("amax", {"self": floats(2, values=(math.nan, 1))}, lambda t: t.nan_to_num(), "nan"),
        (
            "cumsum",
            {"self": floats(2, values=(math.nan, 1)), "dim": 0},
            lambda t: t.nan_to_num(),
            None,
        ),
        # Chance, ties, steps, overflow and ill-conditioned input prove nothing.
        ("rand_like", {"self": floats(3)}, lambda t: t + 1, None),
        ("empty_like", {"self": floats(3)}, lambda t: t.fill_(7), None),
        ("argmax", {"self": floats(3)}, lambda t: t + 1, None),
        ("floor", {"self": floats(1, values=(2.0,))}, lambda t: t - 1, None),
        ("floor", {"self": floats(1, values=(2.5,))}, lambda t: t - 1, "value"),
        ("var", {"self": Tensor("float16", (2,), (-200.0, 100.0))}, lambda t: t * math.inf, None),
        ("inverse", {"self": floats(2, 2, values=(1, 1, 1, 1.000001))}, lambda t: t * 1.2, None),
        ("inverse", {"self": floats(2, 2, values=(2, 1, 1, 2))}, lambda t: t * 1.2, "value"),
    ],
)
def test_only_what_rounding_cannot_explain_differs(operator, args, alter, what):
    assert difference(operator, alter, **args) == (what and (what, "result"))


def test_gradients_are_compared():
    found = difference("exp", lambda gradient: gradient * 2, True, self=floats(5, values=MIXED))
    assert found == ("value", "gradient")
