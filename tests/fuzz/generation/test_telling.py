import math
from functools import cache

from opfuzz._generation.rng import Rng
from opfuzz._generation.telling import Teller
from optriage.case.dtypes import DTYPES
from optriage.case.model import Alias, Case, Tensor
from optriage.case.schema import Operator, Parameter, Type
from optriage.case.validity import problem_with

OPERATOR = Operator(
    "a::pick.out",
    "",
    (
        Parameter("self", Type("tensor")),
        Parameter("index", Type("tensor")),
        Parameter("out", Type("tensor"), keyword_only=True, written=True),
    ),
)
DATA = Tensor("float32", (3, 4), (0.5, 1.5))
CASE = Case(OPERATOR.name, {"self": DATA, "index": Tensor("int64", (2,), (0, 2)), "out": DATA})


@cache
def offspring():
    teller = Teller(Rng(1, tuple(DTYPES)), OPERATOR)
    return [teller.vary(CASE) for _ in range(3000)]


def test_every_case_can_be_built():
    assert [*filter(None, map(problem_with, offspring()))] == []


def test_it_makes_each_sort_of_telling_input():
    data = [t for case in offspring() if type(t := case.args["self"]) is Tensor]
    real = [t for t in data if t.dtype == "float32"]
    assert any(0 in t.values and max(map(abs, t.values)) > 1e20 for t in real)
    assert any("-0.0" in map(repr, t.values) for t in real)
    assert any(math.inf in t.values for t in real)
    assert any({-50, 50} <= {*t.values} for t in real)
    assert any(t.dtype == "int8" and -128 in t.values for t in data)
    assert any(t.dtype == "float16" and t.numel > 4096 for t in data)
    assert any(t.numel > 2**16 for t in data)


def test_indices_mostly_stay_in_range():
    indices = [t for case in offspring() if type(t := case.args["index"]) is Tensor]
    assert sum({*t.values} <= {-1, 0, 1, 2} for t in indices) > 0.9 * len(indices)


def test_an_accepted_call_is_followed_by_outputs_that_are_strided_or_the_input_itself():
    teller = Teller(Rng(1, tuple(DTYPES)), OPERATOR)
    forms = {"out": ("float32", (3, 4))}
    outs = [case.args["out"] for _ in range(20) for case in teller.sequels(CASE, forms)]
    assert Alias("self") in outs
    assert any(type(out) is Tensor and out.strides and out.shape == (3, 4) for out in outs)
